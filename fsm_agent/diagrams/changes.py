"""Compares two specs, marking the rows that were added, removed, changed or reordered."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from attrs import evolve, frozen

from fsm_agent.spec.table import Row, Spec

# Keys by which a new row is matched with an old one, from the surest to the weakest.
_MATCH_KEYS: tuple[Callable[[Row], Hashable], ...] = (
    lambda row: row,
    lambda row: row.guards,
    lambda row: (row.target, row.actions),
)


@frozen
class ComparedRow:
    """`rank` is a row's place among the rows for its state and event, or 0 if it is alone."""

    row: Row
    rank: int = 0
    marks: tuple[str, ...] = ()  # added, removed, changed, reordered
    was: str = ""  # the old row's parts that differ

    @property
    def without_source(self) -> "ComparedRow":
        """A key that is equal for the same row in different states."""
        return evolve(self, row=evolve(self.row, source=""))


def entries(spec: Spec, before: Spec | None = None) -> list[ComparedRow]:
    """An entry for each row of `spec` in order, then one for each row that only `before` has."""
    new, old = _by_state_and_event(spec.rows), _by_state_and_event((before or spec).rows)
    compared = {pair: iter(_compare(new[pair], old[pair])) for pair in new | old}
    kept = [next(compared[row.source, row.event]) for row in spec.rows]
    return kept + [entry for rest in compared.values() for entry in rest]


def state_mark(state: str, spec: Spec, before: Spec | None) -> str:
    if state not in spec.states:
        return "removed"
    return "added" if before and state not in before.states else ""


def other_changes(spec: Spec, before: Spec) -> list[str]:
    """A sentence for each change to the start, or to the ignored and illegal pairs."""
    found = []
    if spec.initial != before.initial:
        found.append(f"starts in {spec.initial}, was {before.initial}")
    for what, pairs in (
        ("now ignored", spec.ignored - before.ignored),
        ("now illegal", spec.illegal - before.illegal),
        ("no longer ignored", before.ignored - spec.ignored),
        ("no longer illegal", before.illegal - spec.illegal),
    ):
        for state, group in groupby(sorted(pairs), lambda pair: pair[0]):
            found.append(f"{what} in {state}: {', '.join(event for _, event in group)}")
    return found


def _by_state_and_event(rows: Iterable[Row]) -> dict[tuple[str, str], list[Row]]:
    """Order matters only among the rows for one state and event."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.source, row.event].append(row)
    return groups


def _compare(new: Sequence[Row], old: Sequence[Row]) -> list[ComparedRow]:
    origins = _origins(new, old)
    order = [origins[place] for place in sorted(origins)]
    blocks = SequenceMatcher(None, order, sorted(order), autojunk=False).get_matching_blocks()
    in_order = {origin for start, _, size in blocks for origin in order[start : start + size]}
    found = []
    for place, row in enumerate(new):
        marks = {}
        if (origin := origins.get(place)) is None:
            marks["added"] = ""
        else:
            if old[origin] != row:
                marks["changed"] = _difference(old[origin], row)
            if origin not in in_order:
                marks["reordered"] = f"number {origin + 1}"
        rank = place + 1 if len(new) > 1 else 0
        found.append(ComparedRow(row, rank, tuple(marks), ", ".join(marks.values())))
    gone = sorted(set(range(len(old))) - set(order))
    return found + [ComparedRow(old[origin], 0, ("removed",)) for origin in gone]


def _origins(new: Sequence[Row], old: Sequence[Row]) -> dict[int, int]:
    """For each place in `new`, the place in `old` of the matching row, if there is one."""
    origins: dict[int, int] = {}
    for key in _MATCH_KEYS:
        free = defaultdict(list)
        for origin in sorted(set(range(len(old))) - set(origins.values())):
            free[key(old[origin])].append(origin)
        for place, row in enumerate(new):
            if place not in origins and free[key(row)]:
                origins[place] = free[key(row)].pop(0)
    return origins


def _difference(old: Row, new: Row) -> str:
    """The parts of the old row that the new one does not have."""
    parts = []
    if old.guards != new.guards:
        parts.append(f"[{', '.join(old.guards)}]" if old.guards else "unguarded")
    if old.target != new.target:
        parts.append(f"to {old.target}" if old.target else "staying")
    if old.actions != new.actions:
        parts.append(f"doing {', '.join(old.actions) or 'nothing'}")
    return " ".join(parts)
