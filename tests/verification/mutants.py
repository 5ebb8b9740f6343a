"""Broken machines: small changes to the table, and bugs seeded in the code of the core."""

import contextlib
import inspect
import re
import textwrap
from itertools import combinations

from attrs import evolve

from fsm_agent.core.machine import VOCABULARY, load_machine
from fsm_agent.verification.joins import TOPICS

SPEC = load_machine().spec


def _with(changes):
    """The spec with the rows at these places replaced."""
    rows = [each for at, row in enumerate(SPEC.rows) for each in changes.get(at, [row])]
    return evolve(SPEC, rows=tuple(rows))


def _name(row):
    return str(evolve(row, target=None, actions=()))


def _tables():
    """The places of the rows of each state and event. Order among other rows decides nothing."""
    found = {}
    for at, row in enumerate(SPEC.rows):
        found.setdefault((row.source, row.event), []).append(at)
    return found.values()


def dropped_guards():
    for at, row in enumerate(SPEC.rows):
        for guard in row.guards:
            rest = tuple(each for each in row.guards if each != guard)
            yield f"{guard} from {_name(row)}", _with({at: [evolve(row, guards=rest)]})


def dropped_actions():
    for at, row in enumerate(SPEC.rows):
        for action in row.actions:
            rest = tuple(each for each in row.actions if each != action)
            yield f"{action} from {_name(row)}", _with({at: [evolve(row, actions=rest)]})


def swapped_rows():
    for places in _tables():
        for first, second in combinations(places, 2):
            one, other = SPEC.rows[first], SPEC.rows[second]
            yield f"{_name(one)} with {list(other.guards)}", _with({first: [other], second: [one]})


def copied_rows(random):
    """Each row that has others before it, put first with one, two and three more guards."""
    for first, *places in _tables():
        for row in (SPEC.rows[at] for at in places):
            fit = [x for x, word in VOCABULARY.guards.items() if word.event in (None, row.event)]
            fit = [each for each in fit if each not in row.guards]
            apart = [each for each in fit if each in TOPICS]
            for more in (random.sample(fit, 1), random.sample(apart, 2), random.sample(apart, 3)):
                copy = evolve(row, guards=(*row.guards, *more))
                yield f"{_name(row)} and {more}", _with({first: [copy, SPEC.rows[first]]})


def source_of(function):
    return re.sub(r"\A@.*\n", "", textwrap.dedent(inspect.getsource(function)))


@contextlib.contextmanager
def rewritten(function, source):
    """The function runs this source instead, wherever it is referred to."""
    scope = {}
    exec(source, function.__globals__, scope)
    original, function.__code__ = function.__code__, scope[function.__name__].__code__
    try:
        yield load_machine()
    finally:
        function.__code__ = original


def seeded(function, old, new):
    """The function has `new` in its source, where it really has `old`."""
    source = source_of(function)
    assert old in source, f"{function.__name__} no longer has {old!r}"
    return rewritten(function, source.replace(old, new, 1))
