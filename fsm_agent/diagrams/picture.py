"""Turns a spec into the nodes, edges and notes that every output format draws.

Each row is on exactly one line. The lines between two states share an edge, a row that stays is
listed inside its state, and a row that many states share is drawn once, from a node of its own.
"""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from attrs import frozen

from fsm_agent.diagrams.changes import ComparedRow, entries, other_changes, state_mark
from fsm_agent.diagrams.labels import Line, legible, line_of
from fsm_agent.diagrams.values import Values
from fsm_agent.spec.table import TERMINATED, Row, Spec
from fsm_agent.support.text import counted

ANY = "Any waiting state"  # no state's name has a space
SHARED_BY = 4  # a row that this many states have is drawn once


@frozen
class Node:
    name: str
    kind: str  # main, side, end or any
    lines: tuple[Line, ...]
    mark: str = ""
    caption: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.name} ({self.mark})" if self.mark else self.name


@frozen
class Edge:
    source: str
    target: str
    lines: tuple[Line, ...]
    main: bool

    @property
    def mark(self) -> str:
        marks = {line.mark for line in self.lines}
        return marks.pop() if len(marks) == 1 else "changed"

    @property
    def off(self) -> bool:
        return all(line.off for line in self.lines)


@frozen
class Note:
    title: str
    items: tuple[str, ...]

    @property
    def lines(self) -> list[str]:
        """The items as a list, for a format that does not wrap text itself."""
        texts = (f"• {legible(item)}" for item in self.items)
        return [line for text in texts for line in textwrap.wrap(text, 56, break_on_hyphens=False)]


@frozen
class Picture:
    """`cycle` is the main cycle, from the state that calls the model. It is never empty."""

    initial: str
    cycle: tuple[str, ...]
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    notes: tuple[Note, ...]


def picture_of(spec: Spec, values: Values, before: Spec | None = None) -> Picture:
    """The picture of a spec, with what has changed since `before` marked."""
    table = entries(spec, before)
    states = tuple(dict.fromkeys(spec.states + (before or spec).states))
    with_events = {entry.row.source for entry in table if entry.row.event != "next"}
    waiting = [state for state in states if state in with_events]
    cycle = main_cycle(spec)
    steps = list(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    lines: dict[tuple[str, str], tuple[Line, ...]] = defaultdict(tuple)
    for source, group in _groups(table):
        scope = _scope(group, waiting) if source == ANY else ""
        pair = source, group[0].row.target or source
        lines[pair] += (line_of(group, values, scope, pair in steps),)

    kinds = dict.fromkeys(cycle, "main") | {TERMINATED: "end"}
    nodes = [
        Node(name, kinds.get(name, "side"), lines[name, name], state_mark(name, spec, before))
        for name in states
    ]
    if any(source == ANY for source, _ in lines):
        caption = textwrap.wrap(", ".join(waiting), 36, break_long_words=False)
        nodes.append(Node(ANY, "any", lines[ANY, ANY], caption=tuple(caption)))
    pairs = [pair for pair in dict.fromkeys([*steps, *lines]) if pair[0] != pair[1]]
    edges = (Edge(*pair, lines[pair], pair in steps) for pair in pairs)
    notes = [change_note(spec, before)] if before else []
    notes += [Note("Policies", values.policies)] if values.policies else []
    return Picture(spec.initial, cycle, tuple(nodes), tuple(edges), tuple(notes))


def change_note(spec: Spec, before: Spec) -> Note:
    """Which specs are compared, how many rows differ, and the changes that no edge shows."""
    old, new = PurePath(before.place).name, PurePath(spec.place).name
    if old == new:
        old, new = before.place, spec.place
    items = []
    marks = [mark for entry in entries(spec, before) for mark in entry.marks]
    for mark in ("added", "removed", "changed", "reordered"):
        if count := marks.count(mark):
            items.append(f"{counted(count, 'row')} {mark}")
    for state in sorted(set(spec.states) ^ set(before.states)):
        items.append(f"the state {state} {state_mark(state, spec, before)}")
    items += other_changes(spec, before)
    return Note(f"Changes from {old} to {new}", tuple(items) or ("none",))


def _groups(table: Sequence[ComparedRow]) -> Iterator[tuple[str, list[ComparedRow]]]:
    """The entries that share a line, with the node that they are drawn from."""
    alike = defaultdict(list)
    for entry in table:
        alike[entry.without_source].append(entry)
    for entry in table:
        group = alike[entry.without_source]
        if len(group) < SHARED_BY or entry.row.event == "next":
            yield entry.row.source, [entry]
        elif entry is group[0]:
            yield ANY, group


def _scope(group: Sequence[ComparedRow], waiting: Sequence[str]) -> str:
    """Which waiting states have a shared row, unless all do."""
    sources = list(dict.fromkeys(entry.row.source for entry in group))
    others = [state for state in waiting if state not in sources]
    if len(others) > len(sources):
        return f"(only in {', '.join(sources)})"
    return f"(not in {', '.join(others)})" if others else ""


def main_cycle(spec: Spec) -> tuple[str, ...]:
    """The shortest cycle that calls the model and runs tools, or failing that does less."""
    moves = [row for row in spec.rows if row.target not in (None, row.source, TERMINATED)]
    moves = [row for row in moves if row.source != TERMINATED]
    start = next((row.source for row in moves if "call_model" in row.actions), spec.initial)
    for wanted in (("call_model", "run_tools"), ("call_model",), ()):
        if cycle := _shortest_cycle(moves, start, frozenset(wanted)):
            return cycle
    return (start,)


def _shortest_cycle(moves: Sequence[Row], start: str, wanted: frozenset[str]) -> tuple[str, ...]:
    queue: list[tuple[tuple[str, ...], frozenset[str]]] = [((start,), wanted)]
    seen = set()
    for path, missing in queue:
        for row in moves:
            if row.source != path[-1] or row.target is None:
                continue
            left = missing.difference(row.actions)
            if row.target == start and not left:
                return path
            if row.target not in path and (row.target, left) not in seen:
                seen.add((row.target, left))
                queue.append(((*path, row.target), left))
    return ()
