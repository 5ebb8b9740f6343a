"""How many broken machines `verify` catches, at its default bounds and with no configuration.

pip install mutmut==3.10.0
python -m tests.benchmarks.mutation [FILE]

With the output of an earlier run as FILE, it tries only those that `verify` did not catch then.
It prints a line for each mutant, and then the counts. The mutants come in a seeded random order, so
a run that is interrupted has measured a sample. The real machine is explored once, and a mutant
takes again only the steps that consult a changed row or run the changed function.
"""

import ast
import contextlib
import difflib
import gc
import inspect
import os
import random
import re
import signal
import sys
import tempfile
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

from fsm_agent.core import actions, batch, budgets, control, events, guards, policies, tallies
from fsm_agent.core.machine import Machine, load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.verification import Bounds, play, searches, table_checks
from fsm_agent.verification.enforcement import mismatched
from fsm_agent.verification.explorer import Exploration
from fsm_agent.verification.joins import joins
from fsm_agent.verification.properties import Broken
from fsm_agent.verification.system import take
from tests.scenarios.files import FILES
from tests.verification import mutants

MAX_SECONDS = 20  # of CPU, for one mutant
REAL = load_machine()
SCENARIOS = [x for file in FILES if "\nset spec(" not in (x := file.read_text(encoding="utf-8"))]
FUNCTIONS = [
    *(
        each
        for module in (guards, actions, batch)
        for each in vars(module).values()
        if inspect.isfunction(each) and each.__module__ == module.__name__
        if each.__name__ not in ("hold_calls", "deny_waiting", "has_runnable_calls")  # in no row
    ),
    *(vars(kind)["note"] for kind in (events.Event, events.LastReport, events.Next)),
    *(kind.note for kind in (events.Received, events.Counted, events.Recovered)),
    *(events.Recovered._renewed, events.Report.is_late, Machine.step, Machine.fire),
    *(budgets.Budget.is_spent, budgets.Budget.is_spent_in_stay),
    *(control.Slot.answered.fget, control.Slot.may_have_run.fget),
    *(getattr(kind, name) for kind in policies.KINDS.values() for name in ("forbids", "after")),
    *(policies.Patterns.rejects, policies.rejected_by, policies._meets),
    *(tallies.Succeeded.holds, tallies.Succeeded.after, tallies.Fewer.holds, tallies.Fewer.after),
    tallies.Never.after,
]
CALLED = set()


class TooSlow(BaseException):
    pass


def give_up(*_):
    raise TooSlow


def code_mutants():
    """What mutmut makes of each function. It gets them bare, because it skips decorated ones."""
    from mutmut.mutation.file_mutation import mutate_file_contents

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.mkdir("src")  # it reads its configuration once, and needs a project for that
        mutate_file_contents("core.py", "")
    for function in FUNCTIONS:
        source = ast.unparse(ast.parse(mutants.source_of(function)))
        for node in ast.parse(mutate_file_contents("core.py", source).code).body:
            if isinstance(node, ast.FunctionDef) and re.search(r"__mutmut_\d+$", node.name):
                node.name = function.__name__
                changed = ast.unparse(node)
                lines = difflib.ndiff(source.splitlines(), changed.splitlines())
                change = " => ".join(each[1:].strip() for each in lines if each[0] in "+-")
                yield f"{function.__qualname__}: {change}", (function, changed)


def result_of(machine, settings, system, event):
    """What a step gives, and the rows that it takes."""
    try:
        step = take(machine, settings, system.control, event)
    except Broken:
        return None, ()
    return (step.control, step.effects), step.rows


class Baseline:
    """The real machine's steps in one search, by the functions and rows that each depends on."""

    def __init__(self, search):
        real = Exploration(REAL, search)
        assert not list(real.findings())
        self.search, self.outcomes, self.steps = real.search, {}, defaultdict(list)
        self.rows, self.longest = real.rows_taken(), real.path(len(real.systems) - 1)
        for system in real.systems:
            self.outcomes[system] = []
            for outcome in real.outcomes(system):
                CALLED.clear()
                event = outcome[0]
                result, rows = result_of(REAL, search.settings, system, event)
                keys = {(system.control.state, event.name), (result[0].state, "next"), *CALLED}
                keys |= {(row.source, row.event) for row in rows}
                self.outcomes[system].append((outcome, result, keys))
                for key in keys:
                    self.steps[key].append((system, event, result))

    def rows_if_unchanged(self, machine, key):
        """The rows that the mutant takes, or None if one of its steps has another result."""
        taken = {}
        for system, event, real in self.steps[key]:
            result, rows = result_of(machine, self.search.settings, system, event)
            if result != real:
                return None
            taken |= {id(row): row for row in rows}
        return {*taken.values(), *(row for row in self.rows if (row.source, row.event) != key)}


class Reusing(Exploration):
    def __init__(self, machine, baseline, key):
        super().__init__(machine, baseline.search)
        self.known, self.key = baseline.outcomes, key

    def outcomes(self, system):
        if (steps := self.known.get(system)) is None:
            return super().outcomes(system)
        return [self.again(system, *each) for each in steps]

    def again(self, system, outcome, real, keys):
        if self.key not in keys:
            return outcome
        event, awaited, _, after = outcome
        result, rows = result_of(self.machine, self.search.settings, system, event)
        if result == real:
            return event, awaited, rows, after
        return self.outcome(system, event, awaited)


def verdict(machine, key, baselines):
    """The property that `verify` finds broken, or else what tells the mutant from the real one."""
    if any(table_checks.cut_off(machine.spec)):
        return "verify: unreachable"
    if any(mismatched()):
        return "verify: policy"
    taken, differs = set(), False
    for search in (*baselines, *map(searches.joined, joins(machine.spec))):
        base, search = (search, search.search) if isinstance(search, Baseline) else (None, search)
        if (fitted := search.fitted(machine)) is None:
            continue
        base = base if fitted == search else None
        if base and (rows := base.rows_if_unchanged(machine, key)) is not None:
            if finding := next(Exploration(machine, search).replayed(base.longest), None):
                return f"verify: {finding.property}"
            taken |= rows
            continue
        exploration = Reusing(machine, base, key) if base else Exploration(machine, search)
        if finding := next(exploration.findings(), None):
            return f"verify: {finding.property}"
        taken, differs = taken | exploration.rows_taken(), differs or bool(base)
    if any(table_checks.not_taken(machine.spec, taken)):
        return "verify: unreachable"
    if any(behaviour(text, machine) != _without_rows(text) for text in SCENARIOS):
        return "scenarios"
    return "differs" if differs else "same"


def behaviour(text, machine):
    with contextlib.suppress(Exception):
        return _without_rows(play(text, machine))


def _without_rows(scenario):
    """Events, states entered and effects. A row's own text would give any mutant away."""
    row = r"(?m)^  \w+: \w+(?: \[.*?\])?( -> \w+)?.*\n"
    return re.sub(row, lambda found: f"{found[1]}\n" if found[1] else "", scenario).strip()


def explored():
    """The baselines, smallest first, with each function noting its calls meanwhile."""
    with contextlib.ExitStack() as stack:
        for function in FUNCTIONS:
            tree = ast.parse(mutants.source_of(function))
            tree.body[0].body[:0] = ast.parse(f"_note({function.__qualname__!r})").body
            function.__globals__["_note"] = CALLED.add
            stack.enter_context(mutants.rewritten(function, ast.unparse(tree)))
        found = [Baseline(each) for each in searches.plan(Settings(), (), Bounds())]
    return sorted(found, key=lambda each: len(each.outcomes))


def measured(mutant, baselines):
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SECONDS)
    try:
        if isinstance(mutant, tuple):
            with mutants.rewritten(*mutant):
                return verdict(REAL, mutant[0].__qualname__, baselines)
        pairs = zip(mutant.rows, (*REAL.spec.rows, None), strict=False)
        row = next((x if len(mutant.rows) > len(REAL.spec.rows) else y) for x, y in pairs if x != y)
        return verdict(Machine(mutant), (row.source, row.event), baselines)
    except TooSlow:
        return "too slow"
    except Exception:
        return "verify: an error"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


KINDS = {
    "drop a guard": mutants.dropped_guards,
    "drop an action": mutants.dropped_actions,
    "swap two rows": mutants.swapped_rows,
    "copy a row": partial(mutants.copied_rows, random.Random(0)),
    "code": code_mutants,
}


def main(earlier=None):
    signal.signal(signal.SIGVTALRM, give_up)
    every = [(kind, *each) for kind, made in KINDS.items() for each in made()]
    if earlier:
        lines = [each.split("\t") for each in Path(earlier).read_text("utf-8").splitlines()]
        left = {(x[0], x[2]) for x in lines if len(x) == 3 and not x[1].startswith("verify")}
        every = [each for each in every if each[:2] in left]
    random.Random(0).shuffle(every)
    baselines, counts = explored(), defaultdict(Counter)
    gc.freeze()  # or each collection would walk all the baselines
    with contextlib.suppress(KeyboardInterrupt):
        for kind, name, mutant in every:
            found = measured(mutant, baselines)
            counts[kind][found.split(":")[0]] += 1
            print(kind, found, name, sep="\t", flush=True)
    for kind, total in Counter(each[0] for each in every).items():
        print(f"{kind}: {counts[kind].total()} of {total}: {dict(counts[kind])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
