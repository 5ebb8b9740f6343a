"""The label of a row in a diagram: `event¹ [guards] / actions`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from attrs import frozen

from fsm_agent.diagrams.changes import ComparedRow
from fsm_agent.diagrams.values import Values
from fsm_agent.spec.table import TERMINATED, Row
from fsm_agent.support.text import printable

LEGEND = "event¹ [guards] / actions. Rows for one state and event are tried in the order ¹ ² ³."

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_ELSE = "[else]"
_NARROW = 20  # characters
_BREAK = re.compile(r" (?=[\[(/])|(?<=,) |(?<=[A-Z]) |(?<=\]) | (?=doing )")


@frozen
class Line:
    """One row, or the same row of several states. Any part but `event` may be empty."""

    rows: tuple[Row, ...]
    marks: tuple[str, ...]
    main: bool
    off: bool  # the settings keep it from ever being taken
    event: str
    rank: str
    condition: str
    actions: str
    aside: str  # which states share it, and what it was before a change

    @property
    def mark(self) -> str:
        return self.marks[0] if self.marks else ""

    @property
    def trigger(self) -> str:
        return _join(" and ".join(self.marks).upper(), self.event + self.rank, self.condition)

    @property
    def detail(self) -> str:
        return _join(self.actions, self.aside)

    @property
    def brief(self) -> str:
        """The label, with actions only if the row is marked or is an `else` off the main cycle."""
        with_actions = self.marks or (self.condition == _ELSE and not self.main)
        return _join(self.trigger, self.actions if with_actions else "", self.aside)

    def __str__(self) -> str:
        return _join(self.trigger, self.detail)


def line_of(group: Sequence[ComparedRow], values: Values, scope: str, main: bool) -> Line:
    entry = group[0]
    row = entry.row
    value = values.label(row.event).removeprefix(row.event).strip()
    guards = f"[{', '.join(map(values.label, row.guards))}]" if row.guards else ""
    # Elsewhere the target says enough, and the actions would crowd the picture.
    with_actions = main or entry.marks or row.target in (None, row.source, TERMINATED)
    return Line(
        rows=tuple(each.row for each in group),
        marks=entry.marks,
        main=main,
        off=values.is_off((row.event, *row.guards)),
        event=row.event,
        rank=superscript(entry.rank),
        condition=_join(value, guards or (_ELSE if entry.rank > 1 else "")),
        actions=f"/ {', '.join(row.actions)}" if with_actions and row.actions else "",
        aside=_join(scope, entry.was and f"(was {entry.was})"),
    )


def superscript(rank: int) -> str:
    return str(rank).translate(_SUPERSCRIPTS) if rank else ""


def legible(text: str) -> str:
    """A user's text without control characters, or the characters that XML forbids."""
    return printable(text).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")


def narrow(lines: Iterable[Line], indent: str = "") -> Iterator[tuple[str, Line | None]]:
    """An edge's label as short texts, each with its line. A heading names an event once.

    Mermaid and Graphviz set labels side by side, so the width of these is that of the picture.
    """
    for (event, marks), found in groupby(lines, lambda line: (line.event, line.marks)):
        group = list(found)
        if headed := len(group) > 1 and not marks:
            yield event, None
        for line in group:
            text = line.brief.removeprefix(event) if headed else line.brief
            # The main cycle runs through the crowded middle, so its labels are the narrowest.
            width = 0 if line.main else _NARROW + 6 * headed
            for place, part in enumerate(_wrap(text, width)):
                yield indent * (headed + (place > 0)) + part, line


def _wrap(text: str, width: int) -> list[str]:
    first, *rest = _BREAK.split(text)
    parts = [first]
    for word in rest:
        if len(parts[-1]) + len(word) < width or len(parts[-1]) < 4:
            parts[-1] += f" {word}"
        else:
            parts.append(word)
    return parts


def _join(*parts: str) -> str:
    return " ".join(filter(None, parts))
