"""What rules, memories and phases mean, one call at a time. It imports nothing of the package.

It keeps every call that has run, and looks through them all for each verdict. Where a crash or a
cancel hides whether a call started, it follows each possibility, and one of them must fit.
"""

import json
import re
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import product
from types import SimpleNamespace

# Each condition that the tests use, in CEL and in Python.
MEANINGS = {
    r'text.matches(r"\b[1-9][0-9]* failed")': lambda c: bool(
        re.search(r"\b[1-9]\d* failed", c.text)
    ),
    'args.target == "production"': lambda c: c.args["target"] == "production",
    'args.target == "staging"': lambda c: c.args["target"] == "staging",
    "args.path": lambda c: c.args["path"],
    'args.path == "a"': lambda c: c.args["path"] == "a",
    "args.n": lambda c: c.args["n"],
    "args.n > 0": lambda c: c.args["n"] > 0,
    "2 / args.n": lambda c: 2 // c.args["n"],
    "2 / args.n == 1": lambda c: 2 // c.args["n"] == 1,
    'said == "Yes"': lambda c: c.said == "Yes",
    'phase == "p"': lambda c: c.phase == "p",
    "last == 1": lambda c: c.last == 1,
    "args.path in seen": lambda c: c.args["path"] in c.seen,
    "seen[args.path] >= args.n": lambda c: c.seen[c.args["path"]] >= c.args["n"],
    'result.says == "12 passed"': lambda c: json.loads(c.text)["says"] == "12 passed",
}
UNKNOWN = object()


class Mismatch(AssertionError):
    pass


@dataclass
class Seen:
    """What the tools, the person and the model saw of one call."""

    id: str
    tool: str
    args: dict
    approves: bool  # what the person says, if asked
    idempotent: bool = False
    asked: bool = False
    starts: int = 0
    crashes: int = 0  # while it was open
    text: str | None = None  # what the tool gave or raised
    raised: bool = False
    end: str | None = None  # as told: result, shared, refused, denied, unknown or unstarted
    broke: set = field(default_factory=set)
    below: list = field(default_factory=list)  # the calls of its sub-agent


@dataclass
class Turn:
    offered: set
    calls: list


@dataclass
class Run:
    said: str
    turns: list
    stop_reason: str
    phase: str | None
    text: str


@dataclass(frozen=True)
class World:
    phase: str | None
    memories: dict
    past: tuple = ()  # the names that conditions see, of each call that has run
    run_began: int = 0
    said: str = ""
    replies: int = 0  # of this stay
    finished: str | None = None  # the text of the call that led to $finish


def value(condition, names):
    meaning = MEANINGS[condition] if condition else lambda _: True
    try:
        return meaning(SimpleNamespace(**names))
    except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError):
        return UNKNOWN


def several(given):
    return [] if given is None else given if isinstance(given, list) else [given]


def named(tools, tool):
    return any(fnmatchcase(tool, each) for each in several(tools))


def is_among(calls, names, in_doubt):
    for each in several(calls):
        tools, when = (each, None) if isinstance(each, str) else (each["tool"], each.get("when"))
        holds = named(tools, names["tool"]) and value(when, names)
        if in_doubt if holds is UNKNOWN else holds:
            return True
    return False


def is_broken(rule, world, names):
    own = {"tool": rule["tool"], "when": rule.get("when")}
    if not is_among(own, names, in_doubt=True):
        return False
    if not rule.keys() & {"check", "requires", "requires_any", "never_after", "at_most"}:
        return True
    past = world.past[world.run_began :] if rule.get("scope") == "run" else world.past
    subject, subjects = value(rule.get("per"), names), [value(rule.get("per"), x) for x in past]

    def earlier(calls, subject, in_favour):
        found = 0
        for each, its in zip(past, subjects, strict=True):
            if its is UNKNOWN or its == subject:
                found *= not is_among(rule.get("reset_by"), each, in_doubt=in_favour)
                if not in_favour or (each["ok"] and its is not UNKNOWN):
                    found += is_among(calls, each, in_doubt=not in_favour)
        return found

    needed = several(rule.get("requires")) + [rule.get("requires_any")] * ("requires_any" in rule)
    return (
        value(rule.get("check"), names) is not True
        or not all(earlier(each, subject, True) for each in needed)
        or any(
            earlier(rule.get("never_after"), each, False)
            or earlier(own, each, False) >= rule.get("at_most", len(past) + 1)
            for each in ([UNKNOWN, *subjects] if subject is UNKNOWN else [subject])
        )
    )


class Reference:
    def __init__(self, book, tools):
        self.book, self.tools, self.phases = book, tools, book.get("phases", {})

    def check(self, runs):
        """Raise `Mismatch` unless this is what the runs of one conversation should have done."""
        first = next(iter(self.phases), None)
        memories = {k: {} if "key" in x else None for k, x in self.book.get("remember", {}).items()}
        worlds = [World(first, memories)]
        for run in runs:
            self.run = run
            worlds = [
                replace(
                    each,
                    phase=each.phase if each.finished is None else first,
                    run_began=len(each.past),
                    said=run.said,
                    replies=0,
                    finished=None,
                )
                for each in worlds
            ]
            for turn in run.turns:
                self.is_cut = turn is run.turns[-1] and run.stop_reason in ("cancelled", "paused")
                worlds = self.batch(fitting(self.reply, worlds, turn), turn.calls)
            worlds = fitting(self.ending, worlds)

    def phase(self, world):
        return self.phases.get(world.phase, {})

    def offered(self, world):
        phase = self.phase(world)
        choices = {f"go_to_{x['to']}" for x in phase.get("next", ()) if "choice" in x}
        return choices | {each for each in self.tools if named(phase.get("tools", "*"), each)}

    def is_spent(self, world):
        return 0 < self.phase(world).get("limits", {}).get("iterations", 0) <= world.replies

    def after_spent(self, world):
        target = self.phase(world).get("when_spent")
        return replace(world, phase=target, replies=0) if target and self.is_spent(world) else world

    def reply(self, world, turn):
        world = self.after_spent(world)
        need(world.finished is None and not self.is_spent(world), "the run should have ended")
        need(turn.offered == self.offered(world), f"{turn.offered} on offer in {world.phase}")
        if not (turn.calls or self.is_cut):
            taken = turn is self.run.turns[-1] and self.run.stop_reason == "completed"
            may = self.phase(world).get("may_finish", True)
            need(
                taken == may, f"an answer in {world.phase} was {'taken' if taken else 'sent back'}"
            )
        return [replace(world, replies=world.replies + 1)]

    def ending(self, world):
        run = self.run
        if world.finished is not None:
            need((run.stop_reason, run.text) == ("completed", world.finished), "it did not finish")
        elif run.stop_reason == "completed":
            need(not run.turns[-1].calls, "it finished too early")
        elif run.stop_reason == "max_iterations":
            need(self.is_spent(self.after_spent(world)), "no budget was spent")
        elif run.stop_reason == "error" or run.phase != world.phase:
            world = self.after_spent(world) if run.phase == self.after_spent(world).phase else world
        # The move of a call that the ending cut short is taken by the next run.
        ends = [each.end for turn in run.turns[-1:] for each in turn.calls]
        need(run.phase == world.phase or "unknown" in ends, f"it should end in {world.phase}")
        return [world]

    def batch(self, worlds, calls, above=None):
        """A repeat of an idempotent call may share its result, if running it would do the same."""
        twins = []
        for call in calls:
            twins = [x for x in twins if (x.tool, x.args) == (call.tool, call.args)]
            shared = [x for x in twins if call.end in ("shared", x.end) and not call.starts]
            options = list(product(worlds, [call, *shared]))
            worlds = fitting(lambda each: self.call(*each, above), options)
            twins += [call] * call.idempotent
        return worlds

    def call(self, world, call, above):
        is_hidden = above is not None and above.end != "result"  # nobody heard how it ended
        ends = ["result"] * (call.text is not None) + ["unknown", "unstarted"]
        options = [
            (end, lost)
            for end in (ends if is_hidden else [call.end])
            for lost in range(call.crashes * call.idempotent + 1 + (end == "unknown"))
            if call.starts <= lost + (end == "result") and (end != "unknown" or lost)
        ]
        need(options, f"{call} started too often")
        return fitting(lambda each: self.attempts(world, call, above, *each), options)

    def attempts(self, world, call, above, end, lost):
        """The call loses its result `lost` times, and then comes to this end."""
        worlds = [world]
        for _ in range(lost):
            worlds = fitting(self.execute, worlds, call, above, None)
        if end == "result":
            need(call.text is not None, f"{call} has a result, and its tool gave none")
            worlds = fitting(self.execute, worlds, call, above, call.text)
        elif above is None or above.end == "result":
            worlds = fitting(self.hold_back, worlds, call, above, end)
        if end == call.end and end in ("result", "refused", "denied") and not call.crashes:
            broke = self.breaches(world, call, above)
            need(call.broke == broke, f"{call} should be reported for {broke}")
            need(
                call.asked == (verdict(broke) == "ask"), f"{call}: the verdict is {verdict(broke)}"
            )
        return worlds

    def hold_back(self, world, call, above, end):
        found = verdict(self.breaches(world, call, above))
        is_denied = found == "ask" and call.asked and not call.approves
        has_ended = self.is_cut or world.finished is not None
        reasons = {
            "refused": found == "refuse",
            "denied": is_denied,
            "unstarted": has_ended,
            "unknown": has_ended
            or (call.crashes and (not call.idempotent or found == "refuse" or is_denied)),
        }
        need(reasons.get(end), f"held back, though the verdict is {found}: {call}")
        return [world]

    def names(self, world, call):
        known = {"tool": call.tool, "args": call.args, "said": world.said, "phase": world.phase}
        return known | world.memories

    def breaches(self, world, call, above):
        names = self.names(world, call)
        found = {
            (rule["name"], rule.get("otherwise", "refuse"))
            for rule in self.book.get("rules", ())
            if is_broken(rule, world, names)
        }
        is_refused = call.tool not in self.offered(world)
        if above and call.tool not in self.tools:  # a tool of its own is free, unless it is listed
            is_listed = any(named(each.get("tools"), call.tool) for each in self.phases.values())
            is_refused = is_listed and not named(self.phase(world).get("tools", "*"), call.tool)
        return found | ({("phase", "refuse")} if is_refused else set())

    def execute(self, world, call, above, text):
        """The call runs, and gives this text. With none, its result is lost."""
        broke, names = self.breaches(world, call, above), self.names(world, call)
        is_approved = call.asked and call.approves
        need(world.finished is None, f"ran after the finish: {call}")
        need(verdict(broke) != "refuse", f"ran against {broke}: {call}")
        need(verdict(broke) != "ask" or is_approved, f"ran without approval: {call}")
        names |= {} if text is None else {"text": text}
        failures = {} if call.tool.startswith("go_to_") else self.book.get("failed_when", {})
        failed = [value(x, names) for tool, x in failures.items() if named(tool, call.tool)]
        names["ok"] = text is not None and not call.raised and not any(failed)
        return [self.counted(each, names) for each in self.batch([world], call.below, call)]

    def counted(self, world, names):
        memories, tool = dict(world.memories), names["tool"]
        for name, memory in self.book.get("remember", {}).items():
            key, kept = value(memory.get("key"), names), value(memory["value"], names)
            if not (names["ok"] and named(memory["from"], tool)) or key is UNKNOWN:
                continue
            if "key" in memory:
                entries = memories[name] | {key: kept}
                memories[name] = {k: each for k, each in entries.items() if each is not UNKNOWN}
            else:
                memories[name] = None if kept is UNKNOWN else kept
        world = replace(world, past=(*world.past, names), memories=memories)
        for move in self.phase(world).get("next", ()) if world.finished is None else ():
            after = f"go_to_{move['to']}" if "choice" in move else move.get("after")
            if named(after if names["ok"] else move.get("after_failure"), tool):
                holds = value(move.get("when"), names | memories)
                if holds is True and move["to"] == "$finish":
                    return replace(world, finished=names.get("text"))
                if holds is True:
                    return replace(world, phase=move["to"], replies=0)
                if holds is UNKNOWN:
                    break
        return world


def verdict(breaches):
    actions = {action for _, action in breaches}
    return next((each for each in ("refuse", "ask") if each in actions), "allow")


def need(condition, complaint):
    if not condition:
        raise Mismatch(complaint)


def fitting(step, options, *arguments):
    """The worlds that `step` leads to from any option. If there are none, the first complaint."""
    worlds, complaints = [], []
    for each in options:
        try:
            worlds += [x for x in step(each, *arguments) if x not in worlds]
        except Mismatch as error:
            complaints.append(error)
    if not worlds:
        raise complaints[0]
    return worlds
