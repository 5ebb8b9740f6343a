"""A spec as data."""

import functools
from collections.abc import Collection, Mapping

from attrs import field, frozen

TERMINATED = "Terminated"


@frozen
class Row:
    """One decision. A row of the file that lists several states gives one of these for each."""

    source: str
    event: str
    guards: tuple[str, ...] = ()
    target: str | None = None
    actions: tuple[str, ...] = ()
    line: int = field(default=0, eq=False)

    def __str__(self) -> str:
        return (
            f"{self.source}: {self.event}"
            + (f" [{', '.join(self.guards)}]" if self.guards else "")
            + (f" -> {self.target}" if self.target else "")
            + (f" / {', '.join(self.actions)}" if self.actions else "")
        )


@frozen
class Spec:
    """The whole table. `ignored` and `illegal` hold pairs of state and event."""

    initial: str
    states: tuple[str, ...]
    rows: tuple[Row, ...]
    ignored: frozenset[tuple[str, str]]
    illegal: frozenset[tuple[str, str]]
    place: str = field(default="spec", eq=False)
    text: str = field(default="", eq=False, repr=False)

    @functools.cached_property
    def events(self) -> frozenset[str]:
        """The events that it names. A host raises no optional event that is not among them."""
        declared = (event for _, event in self.ignored | self.illegal)
        return frozenset((*declared, *(row.event for row in self.rows)))

    def asks(self, guard: str) -> bool:
        """Whether a row has this guard."""
        return any(guard in row.guards for row in self.rows)

    def does(self, action: str) -> bool:
        """Whether a row has this action."""
        return any(action in row.actions for row in self.rows)


@frozen
class Word:
    """Describes a guard or an action. `event` is set if it reads that event's fields."""

    meaning: str
    event: str | None = None


@frozen
class Vocabulary:
    """The closed set of names that a spec may use."""

    events: Collection[str]
    guards: Mapping[str, Word]
    actions: Mapping[str, Word]
