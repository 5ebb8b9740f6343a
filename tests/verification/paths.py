"""Paths through the machine, for tests that drive a whole runtime along them.

Each path begins at the start of a run, and its events carry their real operation ids. An event's
`tokens` and `elapsed` are those that the path needs; where they are 0, any small amount will do.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from attrs import frozen

from fsm_agent.core import events
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import Call
from fsm_agent.core.events import Event
from fsm_agent.core.machine import Machine
from fsm_agent.core.settings import Retry, Settings
from fsm_agent.spec.table import Row
from fsm_agent.verification.explorer import Exploration, Search
from fsm_agent.verification.host_model import FAILURES, Choices
from fsm_agent.verification.system import numbered

Target = tuple[Row, ...]  # one row, or two that are taken one straight after the other


@frozen
class Path:
    settings: Settings
    events: tuple[Event, ...]
    rows: tuple[Row, ...]


def covering_paths(machine: Machine, plan: Sequence[Search]) -> dict[Target, Path]:
    """The shortest path whose last step takes each row, and each pair of consecutive rows.

    The keys are `(row,)` and `(first, second)`. A pair may lie within a step or span two.
    """
    best: dict[Target, tuple[Settings, tuple[Event, ...]]] = {}
    for search in plan:
        for target, path in _shortest(_explored(machine, search)).items():
            if target not in best or len(path) < len(best[target][1]):
                best[target] = search.settings, path
    return {target: played(machine, *each) for target, each in best.items()}


def complete_paths(machine: Machine, search: Search, inputs: int = 1) -> Iterator[Path]:
    """Every path from the start to Terminated that has at most `inputs` unprompted events.

    The search's iterations must be limited. Ignored events are left out.
    """
    exploration = _explored(machine, search)

    def onward(number: int, path: tuple[Event, ...], left: int) -> Iterator[tuple[Event, ...]]:
        if exploration.systems[number].control.stop_reason:
            yield path
        for edge in exploration.edges[number]:
            if edge.rows and (edge.awaited or left):
                yield from onward(edge.target, (*path, edge.event), left - (not edge.awaited))

    return (played(machine, search.settings, each) for each in onward(0, (), inputs))


def small_search(turns: int) -> Search:
    """A space whose paths are few enough to be driven one by one."""
    return Search(
        "small",
        f"{turns} turns and 1 retry; an answer, an unusable reply or one call; a retried or fatal "
        "failure; steering, a follow-up or a cancel",
        Settings(limits=Limits(iterations=turns, tokens=0), retry=Retry(retries=1)),
        Choices(
            replies=(
                events.Received(),
                events.Received(unusable=True),
                events.Received(calls=(Call("tool"),)),
            ),
            failures=FAILURES[:2],
            inputs=(events.Steer(), events.FollowUp(), events.Cancel()),
        ),
        disturbances=9,
    )


def played(machine: Machine, settings: Settings, path: Sequence[Event]) -> Path:
    """The path with its real operation ids, and the rows that the real core takes along it."""
    control, real, rows = machine.start(settings), list[Event](), list[Row]()
    for event in path:
        real.append(numbered(event, control))
        step = machine.step(settings, control, real[-1])
        control = step.control
        rows += step.rows
    return Path(settings, tuple(real), tuple(rows))


def _explored(machine: Machine, search: Search) -> Exploration:
    exploration = Exploration(machine, search)
    for finding in exploration.findings():
        raise ValueError(f"the machine fails verification: {finding.property}: {finding.message}")
    return exploration


def _shortest(exploration: Exploration) -> dict[Target, tuple[Event, ...]]:
    # For each state, the shortest way to it that ends in each row.
    arrivals: list[dict[Target, tuple[Event, ...]]] = [{} for _ in exploration.systems]
    arrivals[0][()] = ()
    for number, edges in enumerate(exploration.edges):
        path = exploration.path(number)
        for edge in edges:
            if edge.rows:
                arrivals[edge.target].setdefault(edge.rows[-1:], (*path, edge.event))
    best: dict[Target, tuple[Event, ...]] = {}
    for edges, ways in zip(exploration.edges, arrivals, strict=True):
        steps = {edge.rows: edge.event for edge in reversed(edges) if edge.rows}
        for rows, event in steps.items():
            for last, way in ways.items():
                for target in (*((row,) for row in rows), *pairwise((*last, *rows))):
                    if target not in best or len(way) + 1 < len(best[target]):
                        best[target] = (*way, event)
    return best
