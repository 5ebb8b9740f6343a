"""The explorer's graph, narrowed to what the live host can raise, and a route to each target."""

from collections import deque
from functools import partial
from itertools import pairwise

from attrs import evolve

from fsm_agent.core import events
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import Call
from fsm_agent.core.machine import load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.verification import Bounds, searches
from fsm_agent.verification.explorer import Search
from fsm_agent.verification.host_model import INPUTS, Choices
from tests.verification import paths
from tests.verification.paths import played

MACHINE = load_machine()

_TURN = events.Received(calls=(Call("tool"),))

# The searches of `verify` take the ladder and the budgets apart, and miss pairs that join them.
# The rows that need more than the default settings are left to written plans: see `test_paths.py`.
PLAN = [
    *(
        evolve(each, settings=evolve(each.settings, limits=evolve(each.settings.limits, dollars=0)))
        for each in searches.plan(Settings(), (), Bounds())
        if not (each.choices.waits or each.choices.pauses)
        and not (each.settings.rulebooks or each.settings.fallback or each.settings.compaction)
    ),
    Search(
        "waits",
        "calls that wait, with every outside input",
        Settings(limits=Limits(iterations=1)),
        Choices(
            replies=(
                _TURN,
                events.Received(calls=(Call("tool"), Call("agent", spends=True))),
                events.Received(calls=(Call("tool", approval=True),)),
            ),
            amendments=(None,),
            inputs=INPUTS,
            rare_events=True,
            waits=True,
        ),
        disturbances=1,
    ),
    *(
        Search(
            "ladder under budgets",
            "every rung up to the re-prompt, then every budget",
            Settings(limits=Limits(iterations=turns)),
            Choices(
                replies=(_TURN,),
                scores=(0, 3, 4, 5),
                inputs=(events.WindDown(),),
                usage=True,
            ),
            disturbances=2,
        )
        for turns in (3, 4)
    ),
]


def routes():
    """For each row and pair of rows, the shortest path to it, and the shortest that is live."""
    graphs = [paths._explored(MACHINE, each) for each in PLAN]
    explored = _best(graphs, lambda graph: paths._shortest(graph).items(), partial(played, MACHINE))
    return explored, _best(graphs, _shortest, _warmed_up)


def _best(graphs, ways, play):
    best = {}
    for graph in graphs:
        for target, path in ways(graph):
            if target not in best or len(path) < len(best[target][1]):
                best[target] = graph.search.settings, path
    return {target: play(*each) for target, each in best.items()}


def _shortest(graph):
    found, reached, queue = set(), set(), deque([(0, (), ())])
    while queue:
        number, last, path = queue.popleft()
        system = graph.systems[number]
        for edge in graph.edges[number]:
            if not edge.rows or not _is_live(system, path, edge):
                continue
            names = tuple(map(id, (*last, *edge.rows)))  # a row is slow to hash
            if names not in found:
                found.add(names)
                for target in (*zip(edge.rows), *pairwise((*last, *edge.rows))):
                    yield target, (*path, edge.event)
            if (edge.target, names[-1]) not in reached and _can_go_on(system, edge):
                reached.add((edge.target, names[-1]))
                queue.append((edge.target, edge.rows[-1:], (*path, edge.event)))


def _is_live(system, path, edge):
    event, host, before = edge.event, system.host, path[-1] if path else None
    costs = isinstance(event, events.Received | events.Failed | events.Overspent)
    if event.tokens and not costs and (event.name, host.stage) != ("recovered", "stream"):
        return False
    if isinstance(before, events.Unattended):  # the run has been handed back, and needs a resume
        return isinstance(event, events.Recovered)
    match event:
        case events.CallWaits():  # the explorer's own paths serve for the other pairs
            return isinstance(before, events.Amended) and before.slot != event.slot
        case events.HookFailed() if host.running:
            return isinstance(before, events.ToolDone)
        case events.Received():  # it takes the rows of an invalid call
            return not any(each.repeats_success for each in event.calls)
        case events.Decided():
            return bool(event.approved or event.denied)
        case events.RetryDue() if event.elapsed:
            return isinstance(before, events.Failed)
        case events.Amended(rejected_by=0):
            return system.control.slots[event.slot].call.tool == "plain"
        case events.Scored(score=score) if score:  # the detector counts up, turn by turn
            scores = [each.score for each in path if isinstance(each, events.Scored)]
            return scores == list(range(3, score))
    return True


def _can_go_on(system, edge):
    """Not past the deadline, a wait, or a decision that leaves a call waiting."""
    event = edge.event
    if isinstance(event, events.Decided):
        return len(event.approved + event.denied) == len(system.host.asked)
    return not (event.elapsed or isinstance(event, events.CallWaits))


def _warmed_up(settings, path):
    """A first score of 3 takes two turns before it, which the explorer has no need of."""
    if not any(isinstance(each, events.Scored) and each.score for each in path):
        return played(MACHINE, settings, path)
    turn = (events.FirstChunk(), _TURN, events.Replied(), events.ToolDone())
    start = path.index(events.Next()) + 1
    warm_up = (*turn, events.Scored(score=1), *turn, events.Scored(score=2))
    turns = settings.limits.iterations
    longer = evolve(settings, limits=evolve(settings.limits, iterations=turns and turns + 2))
    return played(MACHINE, longer, (*path[:start], *warm_up, *path[start:]))
