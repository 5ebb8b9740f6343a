"""Finds the calls of a batch that must wait for each other to act as if run one by one."""

from collections.abc import Collection, Iterable, Sequence

from fsm_agent.core.phases import FINISHED
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import matches
from fsm_agent.rules.conditions import key_of, programs
from fsm_agent.rules.engine import concerns, moves

ANY_TOOL = "*"

# What a call touches, and how. Two calls commute where both read, both add or both reset.
Touch = tuple[str, str]
Footprint = frozenset[Touch]

_BARRIER: Footprint = frozenset({("order", "write")})


def earlier_related(
    books: Iterable[tuple[Rulebook, int]], batch: Sequence[Collection[str]]
) -> list[tuple[int, ...]]:
    """For each call, the earlier ones that it waits for.

    `books` has each rulebook with its phase. `batch` has the tools that each call may run: its own,
    and those of its sub-agent.
    """
    waits = [set[int]() for _ in batch]
    for book, phase in books if len(batch) > 1 else ():
        seen: dict[Footprint, list[int]] = {}
        phases = {phase}  # those that the batch may have reached
        for at, tools in enumerate(batch):
            own = frozenset[Touch]().union(*(_footprint(book, tool) for tool in tools))
            if _may_move(book, phases, tools):
                own |= _BARRIER
            for other, places in seen.items():
                if _conflict(own, other):
                    waits[at].update(places)
            seen.setdefault(own, []).append(at)
    return [tuple(sorted(each)) for each in waits]


def _may_move(book: Rulebook, phases: set[int], tools: Collection[str]) -> bool:
    """Whether these tools can change the phase. Where they may lead is added to `phases`."""
    found = False
    for _ in range(len(book.phases) if len(tools) > 1 else 1):
        targets = {
            book.place_of(move.to)
            for phase in phases
            for tool in tools
            for move in (*moves(book, phase, tool, True), *moves(book, phase, tool, False))
        }
        found, new = found or bool(targets), targets - phases - {FINISHED}
        phases |= new
        if not new:
            break
    if ANY_TOOL in tools:
        phases.update(range(len(book.phases)))
    return found


def _conflict(one: Footprint, other: Footprint) -> bool:
    return any(a == b and (how != way or how == "write") for a, how in one for b, way in other)


def _footprint(book: Rulebook, tool: str) -> Footprint:
    if tool == ANY_TOOL:
        return _BARRIER
    found: Footprint | None = book.cache.get((_footprint, tool))
    if found is not None:
        return found
    about, touched = concerns(book, tool), {("order", "read")}
    touched |= {(f"rule {rule.name}", "read") for rule in about.judged_by if rule.tests}
    touched |= {(f"memory {name}", "write") for name in about.memories}
    for rule in about.counted_by:
        if any(matches(each.tool, tool) for each in rule.reset_by):
            touched.add((f"rule {rule.name}", "reset"))
        if any(matches(each.tool, tool) for test in rule.tests for each in test.calls):
            touched.add((f"rule {rule.name}", "add"))
    for use in book.conditions(assertions=False):
        if matches(use.tools, tool):
            reads = programs(book)[key_of(use.condition)].reads
            touched |= {(f"memory {name}", "read") for name in reads if name in book.remember}
            touched.update(_BARRIER if "state" in reads else ())  # any tool may change it
    book.cache[_footprint, tool] = frozenset(touched)
    return frozenset(touched)
