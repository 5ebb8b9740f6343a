"""Splits an agent into gates: its phases, each rule, each policy, and its list of tools.

A gate keeps a row of numbers. To judge and count a call, it runs the code that live runs use.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from attrs import evolve

from fsm_agent.core.phases import FINISHED
from fsm_agent.core.policies import AtMost, NeverAfter, OtherCalls, Patterns, Policy, Requires
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import Action, Earlier, Rule, matches
from fsm_agent.rules import engine
from fsm_agent.rules.ledger import OTHERS, Ledger
from fsm_agent.verification.agent.guesses import Conditions, Guess, Guessed
from fsm_agent.verification.agent.outline import Outline, ToolFacts

Row = tuple[int, ...]

_ALONE = OtherCalls((), ())
_MATCH_ALL = {".*", "^.*$", "^.*", ".*$", "(.*)", "(?s).*", ".*?", r"[\s\S]*"}
_SPECIAL = set(".^$*+?{}[]\\|()")


class Call(NamedTuple):
    """A sub-agent's calls come between the `start` and the `end` of the call that runs it."""

    tool: str
    part: Literal["whole", "start", "end"] = "whole"
    by_child: bool = False


class Situation(NamedTuple):
    call: Call
    phase: int
    ok: bool
    has_value: bool  # the gate's `per` can be worked out


class Side:
    """The gates of one agent. A second side is the agent that the first is compared with."""

    def __init__(self, outline: Outline, *compared: Outline, first: "Side | None" = None) -> None:
        self.outline: Outline = outline
        self.book: Rulebook = outline.book
        self.place = int(first is not None)
        self.tools: dict[str, ToolFacts] = outline.tools(*compared)
        own = (first or self).tools
        self.names = [*dict.fromkeys((*own, *(x for each in own.values() for x in each.reaches)))]
        # A choice does nothing but move, so an agent that lacks it has no opinion of it.
        self.unseen = first.book.choices.keys() - self.tools.keys() if first else set[str]()
        beside = first.conditions if first else None
        self.conditions: Conditions = Conditions(self.book, self.names, beside)
        self.phases = PhaseGate(self)
        self.gates: list[Gate] = [
            *(gate for x in self.book.rules if x.otherwise != "warn" for gate in self.of_rule(x)),
            *(PolicyGate(self, each) for each in outline.settings.policies),
            *(ToolGate(self, each.name, "ask") for each in self.tools.values() if each.approval),
        ]

    def of_rule(self, rule: Rule) -> list["RuleGate"]:
        """One gate, or one for each value of a `per` that the tool and the phase settle."""
        if rule.per and self.conditions.is_fixed(rule.per):
            places, real = range(len(self.book.phases) or 1), self.conditions.real
            patterns = (*rule.tool, *(name for each in rule.watched for name in each.tool))
            tools = [each for each in self.names if matches(patterns, each)]
            values = dict.fromkeys(real(x, at).digest(rule.per) for x in tools for at in places)
            if None not in values:
                return [RuleGate(self, rule, value) for value in values]
        return [RuleGate(self, rule)]

    @property
    def failures(self) -> object:
        """Equal for two sides that take the same calls for failures."""
        return {(k, self.conditions.label(each)) for k, each in self.book.failed_when.items()}


class Gate(ABC):
    name: str
    action: Action = "refuse"
    per = ""  # the label of the expression for each of whose values it keeps a row
    start: Row = ()
    signs: Row = ()  # for each number: 1 if more of it allows more, -1 if less, 0 if neither
    worst: Row | None = ()  # the row that allows least
    shape: object = None  # equal for gates that differ at most in their `limit`
    limit = 0

    def __init__(self, side: Side) -> None:
        self.side = side
        self.memo: dict[Any, Any] = {}

    @abstractmethod
    def judges(self, call: Call) -> bool: ...

    @abstractmethod
    def objects(self, row: Row, at: Situation, guess: Guess) -> bool: ...

    def counts(self, call: Call) -> bool:
        return False

    def helped_by(self, tool: str) -> bool:
        """Whether a call of the tool may make the gate allow more."""
        return False

    def after(self, row: Row, at: Situation, guess: Guess) -> Row:
        return row

    def next_run(self, row: Row) -> Row:
        return row

    def implies(self, other: "Gate") -> bool:
        """Whether it is plain that this gate stops whatever the other objects to."""
        same = self.shape is not None and self.shape == other.shape and self.limit <= other.limit
        return same and self.action in ("refuse", other.action)


class PhaseGate(Gate):
    name, start, signs = "the phases", (0,), (0,)

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self._ledger = Ledger(Rulebook(phases=side.book.phases))

    def judges(self, call: Call) -> bool:
        return bool(self.side.book.phases)

    def counts(self, call: Call) -> bool:
        book = self.side.book
        ways = ((at, ok) for at in range(len(book.phases)) for ok in (True, False))
        return any(engine.moves(book, at, call.tool, ok) for at, ok in ways)

    def objects(self, row: Row, at: Situation, guess: Guess) -> bool:
        lists = (each.tools or () for each in self.side.book.phases.values())
        is_own = not at.call.by_child or at.call.tool in self.side.tools
        bound = is_own or any(matches(each, at.call.tool) for each in lists)
        if row[0] == FINISHED:
            return True
        return bool(engine.judge(self._ledger, self._facts(at, guess), row[0] if bound else None))

    def after(self, row: Row, at: Situation, guess: Guess) -> Row:
        if row[0] == FINISHED:
            return row
        facts = self._facts(at, guess)
        facts.changed = engine.concerns(self.side.book, at.call.tool).memories if at.ok else {}
        move = engine.count([self._ledger], [facts], row[0], at.ok).move
        return row if move is None else (move,)

    def next_run(self, row: Row) -> Row:
        return self.start if row[0] == FINISHED else row

    def spent(self, row: Row) -> Row | None:
        """Where `when_spent` leads."""
        book = self.side.book
        target = book.phase(row[0]).when_spent if book.phases and row[0] != FINISHED else None
        return None if target is None else (book.place_of(target),)

    def _facts(self, at: Situation, guess: Guess) -> Guessed:
        return Guessed(self._ledger.book, self.side.conditions, at.call.tool, at.phase, guess)


class RuleGate(Gate):
    def __init__(self, side: Side, rule: Rule, only: str | None = None) -> None:
        super().__init__(side)
        self.rule, self.action, self.name = rule, rule.otherwise, f"the rule {str(rule.name)!r}"
        self._only, self._ledger = only, Ledger(Rulebook(rules=(rule,)))
        label, self.limit = side.conditions.label, rule.at_most or 0
        self.per = "" if only else label(rule.per)
        self.start = (0,) * len(rule.tests)
        self.signs = tuple(1 if test.is_requirement else -1 for test in rule.tests)
        self.worst = tuple(getattr(test.tally, "limit", 0) for test in rule.tests)

        def named(calls: Iterable[Rule | Earlier]) -> object:
            return [(each.tool, label(each.when)) for each in calls]

        tests = [(test.key, named(test.calls)) for test in rule.tests]
        own = named([rule]), label(rule.check), label(rule.per), only, rule.scope
        self.shape = (own, tests, named(rule.reset_by), 1 in self.signs and side.failures)

    def judges(self, call: Call) -> bool:
        return matches(self.rule.tool, call.tool)

    def counts(self, call: Call) -> bool:
        return any(matches(each.tool, call.tool) for each in self.rule.watched)

    def helped_by(self, tool: str) -> bool:
        calls = (*self.rule.requires, *self.rule.requires_any, *self.rule.reset_by)
        return any(matches(each.tool, tool) for each in calls)

    def has_value(self, tool: ToolFacts | None) -> bool | None:
        """Whether `per` can be worked out on the tool's calls, or None if it can on some."""
        argument = re.fullmatch(r"\s*args\.(\w+)\s*", self.rule.per or "")
        return None if argument is None else tool is None or tool.has(argument[1])

    def objects(self, row: Row, at: Situation, guess: Guess) -> bool:
        facts = self._load(row, at, guess)
        return facts is not None and bool(engine.judge(self._ledger, facts, None))

    def after(self, row: Row, at: Situation, guess: Guess) -> Row:
        if (facts := self._load(row, at, guess)) is None:
            return row
        self._ledger.apply(engine.count([self._ledger], [facts], 0, at.ok).marks[0])
        return self._row()

    def next_run(self, row: Row) -> Row:
        self._ledger.counts[self.rule.name] = {OTHERS: list(row)}
        self._ledger.begin_run()
        return self._row()

    def _load(self, row: Row, at: Situation, guess: Guess) -> Guessed | None:
        """The ledger gets the row as that of the call's own value. None if it is another's call."""
        conditions, tool = self.side.conditions, at.call.tool
        if self._only and conditions.real(tool, at.phase).digest(self.rule.per or "") != self._only:
            return None
        self._ledger.counts[self.rule.name] = {OTHERS: list(row)}
        facts = Guessed(self._ledger.book, conditions, tool, at.phase, guess)
        facts.value = OTHERS if at.has_value else None
        return facts

    def _row(self) -> Row:
        """A count that has reached its limit can only be reset, so it need rise no further."""
        pairs = zip(self._ledger.counts[self.rule.name][OTHERS], self.rule.tests, strict=True)
        return tuple(min(count, getattr(test.tally, "limit", 1)) for count, test in pairs)


class PolicyGate(Gate):
    """A batch is judged at once, and so is allowed no more than its calls would be one by one."""

    start = (0,)

    def __init__(self, side: Side, policy: Policy) -> None:
        super().__init__(side)
        self.policy, self.name = policy, f"the policy that {policy}"
        self.shape, self.signs, self.worst = (policy, side.failures), (0,), None
        if type(policy) is AtMost:
            self.shape, self.limit = evolve(policy, at_most=0), policy.at_most
        if type(policy) in (Requires, NeverAfter, AtMost, Patterns):
            self.signs = (1 if isinstance(policy, Requires) else -1,)
            self.worst = (int(isinstance(policy, NeverAfter)) or self.limit,)
        self._is_closed = isinstance(policy, Patterns) and _is_closed(policy, side)

    def judges(self, call: Call) -> bool:
        return call.tool == self.policy.tool and not call.by_child

    def counts(self, call: Call) -> bool:
        return call.tool in self.policy.tools and not call.by_child

    def helped_by(self, tool: str) -> bool:
        return self.signs != (-1,) and tool in self.policy.tools

    def objects(self, row: Row, at: Situation, guess: Guess) -> bool:
        policy = self.policy
        if self._is_closed or policy.forbids(row[0], _ALONE):
            return True
        if type(policy) is Patterns:
            matcher: Any = _Matcher(policy.argument, guess)
            return policy.rejects({policy.argument: ""}, matcher)
        return bool(policy.arguments) and not guess(f"it holds that {policy}", (True, False))

    def after(self, row: Row, at: Situation, guess: Guess) -> Row:
        state = self.policy.after(row[0], at.call.tool, at.ok, _ALONE)
        return (min(state, self.limit) if type(self.policy) is AtMost else state,)

    def next_run(self, row: Row) -> Row:
        return self.start


class ToolGate(Gate):
    """A tool that needs approval, or that the agent lacks."""

    def __init__(self, side: Side, tool: str, action: Action, by_child: bool = False) -> None:
        super().__init__(side)
        self.action, self._call = action, (tool, by_child)
        self.name = "the tool's need of approval" if action == "ask" else "its list of tools"

    def judges(self, call: Call) -> bool:
        return (call.tool, call.by_child) == self._call

    def objects(self, row: Row, at: Situation, guess: Guess) -> bool:
        return True


class OnceGate(Gate):
    """A tool that repeats no success. Other arguments get past it, so it only ever looks on."""

    name, start, signs = "the tool's option once", (0,), (-1,)

    def __init__(self, side: Side, tool: str) -> None:
        super().__init__(side)
        self._tool = tool

    def judges(self, call: Call) -> bool:
        return call.tool == self._tool and not call.by_child

    counts = judges

    def objects(self, row: Row, at: Situation, guess: Guess) -> bool:
        return bool(row[0])

    def after(self, row: Row, at: Situation, guess: Guess) -> Row:
        return (1,) if at.ok else row

    def next_run(self, row: Row) -> Row:
        return self.start


class _Matcher(NamedTuple):
    """In place of a timer for patterns. Each pattern may match or not."""

    argument: str
    guess: Guess

    def matches(self, patterns: Sequence[str], value: object, flags: int = 0) -> bool:
        kind = "denied" if flags else "allowed"
        labels = (f"{self.argument} matches the {kind} pattern {each}" for each in patterns)
        return any(self.guess(label, (False, True)) for label in labels)


def calls_of(side: Side) -> Iterator[tuple[str, Call]]:
    """Each call that can be made, after the sub-agent's tool that it is made within, if any."""
    for name, tool in side.tools.items():
        yield "", Call(name, "start" if tool.reaches else "whole")
        yield from ((name, Call(each, by_child=True)) for each in tool.reaches)
        if tool.reaches:
            yield name, Call(name, "end")


def _is_closed(rule: Patterns, side: Side) -> bool:
    """Whether the policy plainly rejects every value. Patterns in general are not compared."""
    peers = [
        each
        for each in side.outline.settings.policies
        if isinstance(each, Patterns) and (each.tool, each.argument) == (rule.tool, rule.argument)
    ]
    denied = {pattern for each in peers for pattern in each.deny}
    if rule.allow is None:
        required = side.tools[rule.tool].required if rule.tool in side.tools else ()
        return rule.argument in required and bool(denied & _MATCH_ALL)
    return bool(denied & _MATCH_ALL) or all(
        pattern in denied
        or (_SPECIAL.isdisjoint(pattern) and any(x.rejects({x.argument: pattern}) for x in peers))
        for pattern in rule.allow
    )
