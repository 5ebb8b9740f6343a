"""`Rulebook`: the rules, memories and phases of one agent, checked against each other."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

from attrs import evolve, field, frozen

from fsm_agent.core import checks
from fsm_agent.core.declarations import (
    Code,
    Condition,
    build,
    condition,
    fail,
    listed,
    located,
    name,
    placed,
    plain,
)
from fsm_agent.core.phases import FINISH, FINISHED, Phase
from fsm_agent.core.rules import Memory, Rule, matches
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import preview, suggestion

KEYS = ("rules", "remember", "failed_when", "phases", "assertions")

Record = TypeVar("Record")


class Use(NamedTuple):
    """A condition in its place."""

    owner: str  # such as "the check of the rule 'x'"
    condition: str
    tools: tuple[str, ...]  # on whose calls it is worked out
    after_call: bool  # it may read `text` and `result`


def _rules(given: Any) -> tuple[Rule, ...]:
    if isinstance(given, str | Mapping | Rule):
        raise ConfigError("this must be a list of rules, each with a name.")
    rules: dict[str, Rule] = {}
    for each in listed(given):
        if (rule := build(Rule, each)).name in rules:
            fail(each, f"two rules are named {preview(rule.name)!r}.")
        rules[rule.name] = rule
    return tuple(rules.values())


def _by_name(kind: type[Record], given: Any) -> dict[str, Record]:
    if not isinstance(given, Mapping):
        raise ConfigError(f"this must map the name of each {kind.__name__.lower()} to its keys.")
    found = {}
    for key in listed(list(given)):
        with placed(key):
            found[name(key)] = build(kind, {} if given[key] is None else given[key])
    return found


def _memories(given: Any) -> dict[str, Memory]:
    return _by_name(Memory, given)


def _phases(given: Any) -> dict[str, Phase]:
    return _by_name(Phase, given)


def _failures(given: Condition | Mapping[str, Condition]) -> dict[str, str]:
    found = {}
    for key, value in (given if isinstance(given, Mapping) else {"*": given}).items():
        with placed(key):
            if (found_value := condition(value)) is None:
                raise checks.refuse(key, "a condition", value)
            found[name(key)] = found_value
    return found


@frozen(slots=False, kw_only=True)
class Rulebook:
    """Assertions are only verified. The rest is enforced."""

    rules: tuple[Rule, ...] = field(default=(), converter=_rules)
    remember: dict[str, Memory] = field(default={}, converter=_memories, hash=False)
    failed_when: dict[str, str] = field(default={}, converter=_failures, hash=False)
    phases: dict[str, Phase] = field(default={}, converter=_phases, hash=False)
    assertions: tuple[Rule, ...] = field(default=(), converter=_rules)

    def __attrs_post_init__(self) -> None:
        choices: dict[str, str] = {}
        for key, phase in self.phases.items():
            if key.startswith("$"):
                fail(key, "the name of a phase cannot start with $.")
            for move in phase.next:
                self._check_phase(move.to, FINISH)
                if move.choice and choices.setdefault(move.tool, move.to) != move.to:
                    fail(move.to, f"two choices would both be the tool {move.tool}. Rename one.")
            if phase.when_spent is not None:
                self._check_phase(phase.when_spent)

    def _check_phase(self, target: str, *more: str) -> None:
        if target not in (known := (*self.phases, *more)):
            fail(target, f"there is no phase {preview(target)!r}.{suggestion(target, known)}")

    @classmethod
    def read(cls, given: Mapping[Any, Any]) -> tuple[Self, ...]:
        """The rulebook with these of `KEYS`, or none if they are all empty."""
        parts = {
            located(key, str(key)): located(value, str(key))
            for key, value in given.items()
            if value not in (None, (), [], {})
        }
        return (build(cls, parts),) if parts else ()

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(self))

    @property
    def judges(self) -> bool:
        """Whether calls need a verdict, and an order."""
        return bool(self.rules or self.phases or self.remember)

    @cached_property
    def phase_names(self) -> tuple[str, ...]:
        return tuple(map(str, self.phases))

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        """The tools that choices offer, each with its descriptions."""
        found: dict[str, list[str]] = {}
        for move in (move for each in self.phases.values() for move in each.next if move.choice):
            found[move.tool] = [*dict.fromkeys((*found.get(move.tool, ()), move.choice))]
        return found

    @cached_property
    def code(self) -> dict[str, Code]:
        """The functions and model objects, by their places."""
        found = {use.owner: use.condition for use in self.conditions()}
        found |= {f"the model of {key!r}": each.model or "" for key, each in self.phases.items()}
        return {owner: each for owner, each in found.items() if isinstance(each, Code)}

    @cached_property
    def has_functions(self) -> bool:
        return any(isinstance(use.condition, Code) for use in self.conditions(assertions=False))

    @cached_property
    def cache(self) -> dict[Any, Any]:
        """For what the engine works out from the rulebook alone."""
        return {}

    def phase(self, place: int) -> Phase:
        return self.phases[self.phase_names[place]]

    def place_of(self, phase: str) -> int:
        return FINISHED if phase == FINISH else self.phase_names.index(phase)

    def offers(self, place: int, tool: str) -> bool:
        phase = self.phase(place)
        if tool in self.choices:
            return any(move.choice and move.tool == tool for move in phase.next)
        return phase.tools is None or matches(phase.tools, tool)

    def without_phases(self) -> Self:
        return evolve(self, phases={}, assertions=())

    def outline(self) -> list[tuple[str, Phase]]:
        """The phases in their order, with only what decides which calls may run."""
        return [(k, evolve(each, instructions="", model=None)) for k, each in self.phases.items()]

    def conditions(self, *, assertions: bool = True) -> Iterator[Use]:
        for kind, rule in self._all_rules()[: None if assertions else len(self.rules)]:
            of = f"of the {kind} {rule.name!r}"
            both = (*rule.tool, *(tool for call in rule.watched for tool in call.tool))
            for key, tools in (("when", rule.tool), ("check", rule.tool), ("per", both)):
                if found := getattr(rule, key):
                    yield Use(f"the {key} {of}", found, tools, False)
            for at, call in enumerate(rule.watched, 1):
                if call.when:
                    yield Use(f"earlier call {at} {of}", call.when, call.tool, True)
        for key, memory in self.remember.items():
            for part, found in (("key", memory.key), ("value", memory.value)):
                if found:
                    yield Use(f"the {part} of the memory {key!r}", found, memory.source, True)
        for tool, found in self.failed_when.items():
            yield Use(f"failed_when of {tool!r}", found, (tool,), True)
        for key, phase in self.phases.items():
            for at, move in enumerate(phase.next, 1):
                if move.when:
                    tools = (*move.after, *move.after_failure)
                    yield Use(f"move {at} of the phase {key!r}", move.when, tools, True)

    def named_tools(self) -> Iterator[tuple[str, str]]:
        """Each name or glob of a tool, with what names it."""
        owners: list[tuple[str, tuple[str, ...]]] = [("failed_when", tuple(self.failed_when))]
        for kind, rule in self._all_rules():
            watched = (tool for call in rule.watched for tool in call.tool)
            owners.append((f"the {kind} {rule.name!r}", (*rule.tool, *watched)))
        owners += [(f"the memory {key!r}", each.source) for key, each in self.remember.items()]
        for key, phase in self.phases.items():
            moves = (tool for move in phase.next for tool in (*move.after, *move.after_failure))
            owners.append((f"the phase {key!r}", (*(phase.tools or ()), *moves)))
        return ((owner, tool) for owner, tools in owners for tool in tools if tool != "*")

    def _all_rules(self) -> list[tuple[str, Rule]]:
        return [("rule", x) for x in self.rules] + [("assertion", x) for x in self.assertions]
