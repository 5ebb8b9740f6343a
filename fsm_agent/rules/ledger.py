"""`Ledger`: what the rules have seen and the memories hold. It works out no condition."""

import hashlib
from collections.abc import Mapping
from typing import Any, Self

import msgspec

from fsm_agent.core.declarations import plain
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import Memory, Rule

MAX_MEMORY_BYTES = 16_000_000  # of one memory, as JSON
MAX_KEYS = 100_000  # of one memory

FULL: Any = object()  # in place of a memory that has passed a limit
OTHERS = ""  # stands for each value of `per` that has no counts of its own

Key = str | int


class Count(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a call does to a rule's tests, by their places: first `reset`, then `add`."""

    rule: str
    per: str | None  # a digest, `OTHERS` for a rule without `per`, or None if it is not known
    reset: tuple[int, ...] = ()
    add: tuple[int, ...] = ()


class Note(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a call does to a memory. A value of no `size` is unknown, and forgets the old one."""

    memory: str
    key: Key | None
    value: Any = None
    size: int = 0


class Marks(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that a call changes in a ledger. Journals store it."""

    counts: tuple[Count, ...] = ()
    notes: tuple[Note, ...] = ()


class Saved(msgspec.Struct, omit_defaults=True):
    """Ledgers as a history or a journal carries them, under the `label` of each rule and memory."""

    phase: str | None = None
    counts: dict[str, dict[str, list[int]]] = {}
    memories: dict[str, list[tuple[Key | None, Any]] | None] = {}  # None if it is full
    unseen: bool = False  # its run's messages do not tell all that it counts


class Ledger:
    def __init__(self, book: Rulebook) -> None:
        self.book = book
        self.rules = {rule.name: rule for rule in book.rules if rule.tests}
        self.counts: dict[str, dict[str, list[int]]] = {}  # by rule, value of `per`, and test
        self.memories: dict[str, Any] = {}
        self._sizes: dict[str, dict[Key | None, int]] = {}
        self._totals: dict[str, int] = {}
        for name in self.rules:
            self.forget(name)
        for name in book.remember:
            self._empty(name)

    def forget(self, rule: str) -> None:
        self.counts[rule] = {OTHERS: [0] * len(self.rules[rule].tests)}

    def begin_run(self) -> None:
        for rule in self.rules.values():
            if rule.scope == "run":
                self.forget(rule.name)

    def counts_for(self, rule: str, per: str | None) -> list[list[int]]:
        """The counts for this value of `per`, or all of them if it is not known."""
        counts = self.counts[rule]
        return [*counts.values()] if per is None else [counts.get(per) or counts[OTHERS]]

    def apply(self, marks: Marks) -> None:
        for count in marks.counts:
            self._count(count)
        for note in marks.notes:
            self._keep(note)

    def memories_after(self, marks: Marks) -> dict[str, Any]:
        """What the memories will be. The ledger does not change."""
        other = Ledger(self.book)
        other.memories, other._totals = dict(self.memories), dict(self._totals)
        for note in marks.notes:
            other._sizes[note.memory] = dict(self._sizes[note.memory])
            if note.key is not None and self.memories[note.memory] is not FULL:
                other.memories[note.memory] = dict(self.memories[note.memory])
            other._keep(note)
        return other.memories

    def save_to(self, saved: Saved) -> None:
        for name, counts in self.counts.items():
            saved.counts[self.label(name, self.rules[name])] = {
                k: [*each] for k, each in counts.items()
            }
        for name, memory in self.book.remember.items():
            value, kept = self.memories[name], None
            if value is not FULL:
                kept = [*value.items()] if memory.key else [(None, value)]
            saved.memories[self.label(name, memory)] = kept

    def is_covered_by(self, saved: Saved) -> bool:
        return self.labels() <= {*saved.counts, *saved.memories}

    def labels(self) -> set[str]:
        named: list[tuple[str, Rule | Memory]] = [*self.rules.items(), *self.book.remember.items()]
        return {self.label(*each) for each in named}

    def label(self, name: str, declared: Rule | Memory) -> str:
        if (key := (_label, name, type(declared))) not in self.book.cache:
            self.book.cache[key] = _label(name, declared, self.book.failed_when)
        return str(self.book.cache[key])

    def restore(self, saved: Saved) -> Self:
        """Take over what `saved` has of these rules and memories."""
        for name, rule in self.rules.items():
            if counts := saved.counts.get(self.label(name, rule)):
                if OTHERS not in counts or {*map(len, counts.values())} != {len(rule.tests)}:
                    raise ValueError(f"the counts of the rule {name!r} do not fit it")
                self.counts[name] = {per: list(each) for per, each in counts.items()}
        for name, memory in self.book.remember.items():
            if (kept := saved.memories.get(self.label(name, memory), ())) is None:
                self.memories[name] = FULL
            elif kept != ():
                self._empty(name)
                for key, value in kept:
                    if (key is None) != (memory.key is None):
                        raise ValueError(f"the keys of the memory {name!r} do not fit it")
                    self._keep(Note(name, key, value, size_of(value)))
        return self

    def _count(self, count: Count) -> None:
        counts, tests = self.counts[count.rule], self.rules[count.rule].tests
        if count.per is None and len(count.reset) == len(tests):
            self.forget(count.rule)
        elif count.per is not None and count.per not in counts:
            counts[count.per] = list(counts[OTHERS])
        for each in self.counts_for(count.rule, count.per):
            for at in count.reset:
                each[at] = 0
            for at in count.add:
                each[at] = tests[at].tally.after(each[at])

    def _empty(self, name: str) -> None:
        self.memories[name] = {} if self.book.remember[name].key else None
        self._sizes[name], self._totals[name] = {}, 0

    def _keep(self, note: Note) -> None:
        name, sizes = note.memory, self._sizes[note.memory]
        if note.key is None:
            self.memories[name] = FULL if note.size > MAX_MEMORY_BYTES else note.value
        elif self.memories[name] is not FULL:
            self._totals[name] += note.size - sizes.pop(note.key, 0)
            if note.size:
                self.memories[name][note.key], sizes[note.key] = note.value, note.size
            else:
                self.memories[name].pop(note.key, None)
            # Dropping some keys would let a rule with `when: key in memory` pass in silence.
            if self._totals[name] > MAX_MEMORY_BYTES or len(sizes) > MAX_KEYS:
                self.memories[name] = FULL


def size_of(value: Any) -> int:
    return len(msgspec.json.encode(value))


def _label(name: str, declared: Rule | Memory, failed_when: Mapping[str, str]) -> str:
    """The name, with a digest of what is counted or kept. What an edit outdates is not restored."""
    shape: Any = declared
    if isinstance(declared, Rule):
        shape = (*((test.key, test.calls) for test in declared.tests), declared.reset_by)
        shape = (shape, declared.per)
    if isinstance(declared, Memory) or any(test.is_requirement for test in declared.tests):
        shape = (shape, dict(failed_when))
    return f"{name} {hashlib.sha256(msgspec.json.encode(plain(shape))).hexdigest()[:12]}"


def read_saved(data: Mapping[str, Any]) -> Saved:
    return msgspec.convert(data, Saved)
