"""Gives the engine each value that a condition might have, in place of a call's real data."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

from fsm_agent.core.declarations import Code
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import matches
from fsm_agent.rules.conditions import key_of, programs
from fsm_agent.rules.engine import concerns
from fsm_agent.rules.facts import Facts

MAX_GUESSES = 20_000  # for one rule on one call
REMEMBERED = ", once the call is remembered"
_OLD = ", as the other agent has it"

Value = TypeVar("Value")
Given = dict[str, bool | None]  # by a condition's label. None: it cannot be worked out
Guess = Callable[..., bool | None]  # from a label, and optionally the values to try


class TooLarge(Exception):
    """A search has reached its limit."""


def each_way(work: Callable[[Guess], Value]) -> Iterator[tuple[Given, Value]]:
    """Run `work` for every combination of the values that it asks for."""
    waiting: list[Given] = [{}]
    given: Given = {}

    def guess(label: str, values: tuple[bool | None, ...] = (False, True, None)) -> bool | None:
        if label not in given:
            waiting.extend(given | {label: other} for other in reversed(values[1:]))
            given[label] = values[0]
        return given[label]

    for _ in range(MAX_GUESSES):
        if not waiting:
            return
        given = waiting.pop()
        value = work(guess)
        yield given, value
    raise TooLarge


class Conditions:
    """The conditions of one agent. Two with the same label have the same value on one call.

    A condition shares its label with that of an agent `beside` it only if all it reads is the same.
    """

    def __init__(
        self, book: Rulebook, tools: Iterable[str] = (), beside: "Conditions | None" = None
    ) -> None:
        self.book, self._tools = book, list(tools)
        self._labels: dict[object, str] = {}
        for use in book.conditions():
            label = use.owner if isinstance(use.condition, Code) else str(use.condition)
            if beside and (key := key_of(use.condition)) not in self._labels:
                label += _OLD if label in beside._labels.values() else ""
                if key in beside._labels and self._inputs(key, beside) == beside._inputs(key, self):
                    label = beside._labels[key]
            self._labels.setdefault(key_of(use.condition), label)

    def label(self, condition: str | None) -> str:
        return "" if condition is None else self._labels[key_of(condition)]

    def is_fixed(self, condition: str) -> bool:
        """Whether the tool and the phase settle its value."""
        program = programs(self.book)[key_of(condition)]
        return not program.is_python and program.reads <= {"tool", "phase"}

    def real(self, tool: str, phase: int) -> Facts:
        name = self.book.phase_names[phase] if self.book.phases else None
        return Facts(self.book, {}, tool, phase=name)

    def _inputs(self, key: object, other: "Conditions") -> set[object]:
        """The declarations that the value of a condition depends on."""
        book, found, keys = self.book, set[object](), [key]
        for each in keys:  # the list grows as it is walked
            reads, more = programs(book)[each].reads, list[str | None]()
            for name in reads & book.remember.keys():
                memory = book.remember[name]
                parts = (memory.key, memory.value)
                tools = [x for x in {*self._tools, *other._tools} if matches(memory.source, x)]
                failures = [(x, test) for x in tools for test in concerns(book, x).failed_when]
                found.add((name, frozenset(tools), *(x and key_of(x) for x in parts)))
                found.update((tool, key_of(test)) for tool, test in failures)
                more += [*parts, *(test for _, test in failures)]
            if "phase" in reads:
                found.add(tuple((k, x.next, x.limits, x.when_spent) for k, x in book.outline()))
                found.add(tuple(book.failed_when.items()))
                more += [move.when for x in book.phases.values() for move in x.next]
                more += book.failed_when.values()
            keys += {key_of(x) for x in more if x}.difference(keys)
        return found | {*keys}


class Guessed(Facts):
    """One call, as the engine sees it. `book` is the part of the rulebook to apply."""

    def __init__(
        self, book: Rulebook, conditions: Conditions, tool: str, phase: int, guess: Guess
    ) -> None:
        super().__init__(book, {}, tool)
        self.value: str | None = ""  # of `per`
        self.changed: Mapping[str, object] = {}  # the memories that the call has changed
        self._conditions, self._phase, self._guess = conditions, phase, guess

    def holds(self, condition: str | None) -> bool | None:
        if condition is None or self._conditions.is_fixed(condition):
            return self._conditions.real(self.tool, self._phase).holds(condition)
        reads = programs(self._conditions.book)[key_of(condition)].reads
        later = "" if reads.isdisjoint(self.changed) else REMEMBERED
        return self._guess(self._conditions.label(condition) + later)

    def digest(self, expression: str) -> str | None:
        return self.value
