"""Decides whether an agent can reach a goal, with as few of its gates as will do.

A world that lacks gates can do all that the agent can. If it cannot reach the goal, nor can the
agent. If it can, its path is tried on all the gates, and those that stop it join the next search.
So a path is given only once the whole agent has taken it.
"""

import operator
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from attrs import frozen

from fsm_agent.verification.agent.gates import Call, Gate, Row, Side
from fsm_agent.verification.agent.guesses import TooLarge
from fsm_agent.verification.agent.world import Move, State, World

MAX_MOVES = 200_000  # in one search
MAX_MOVES_IN_ALL = 2_000_000
_RIVALS = 24  # the number of recent states that a state is compared with

Path = list[tuple[Move, State]]
Test = Callable[[World, Move, State], bool]


@frozen(kw_only=True)
class Goal:
    """`test` is asked about each move, and needs `gates` and the calls of `tools`.

    A goal `is_monotone` if a state that allows more is never further from it.
    """

    test: Test
    watcher: Gate | None = None
    tools: Sequence[str] = ()
    gates: Sequence[Gate] = ()
    is_monotone: bool = True
    wants_shortest: bool = True


class Answer(NamedTuple):
    path: Path | None
    gates: list[Gate]  # that were needed
    is_shortest: bool = True


class Searcher:
    """Its methods raise `TooLarge` where they cannot decide."""

    def __init__(self) -> None:
        self.states = self._moves = 0

    def decide(self, sides: Sequence[Side], goal: Goal) -> Answer:
        every, gates, exact = sides[0].gates, list(goal.gates), False
        while True:
            world = World(sides, gates, goal.watcher, goal.tools, exact=exact)
            path, is_shortest = self.find(world, world.start, goal)
            if path is None:
                return Answer(None, gates)
            calls = {move.action for move, _ in path if isinstance(move.action, Call)}
            others = [x for x in every if x not in gates and any(map(x.judges, calls))]
            if real := self._follow(world, path, [*gates, *others], goal):
                return Answer(real, gates, is_shortest)
            if not exact and world.pers and not self._follow(world, path, gates, goal):
                exact = True
            elif not others:
                raise TooLarge
            else:
                stopping = [x for x in others if not self._follow(world, path, [*gates, x], goal)]
                more = stopping or others
                more = more if goal.wants_shortest else _with_prerequisites(sides[0], more)
                gates, exact = [*dict.fromkeys((*gates, *more))], False

    def find(self, world: World, start: State, goal: Goal) -> tuple[Path | None, bool]:
        """A path to the goal if there is one, and whether it is known to be a shortest."""
        if goal.wants_shortest or (world.exact and world.pers):
            try:
                return self._explore(world, start, goal, deep=False), True
            except TooLarge:
                pass
        return self._explore(world, start, goal, deep=True), False

    def _explore(self, world: World, start: State, goal: Goal, *, deep: bool) -> Path | None:
        sources: dict[Hashable, tuple[State, Move] | None] = {world.key(start): None}
        waiting, best, work = deque([start]), dict[Hashable, list[Row]](), 0
        while waiting:
            state = waiting.pop() if deep else waiting.popleft()
            if goal.is_monotone and _is_outdone(best, *world.rank(state)):
                continue
            self.states += 1
            found = []
            for move, after in world.moves(state):
                work += self._spend(after, work)
                if goal.test(world, move, after):
                    path = [(move, after)]
                    while source := sources[world.key(state)]:
                        path.append((source[1], state))
                        state = source[0]
                    return path[::-1]
                if (key := world.key(after)) not in sources:
                    sources[key] = state, move
                    found.append(after)
            waiting.extend(reversed(found) if deep else found)
        return None

    def _spend(self, state: State, work: int) -> int:
        """A move to a state with many values counts as several."""
        cost = 1 + sum(len(pool) - 2 for pool in state.pools)
        self._moves += cost
        if work >= MAX_MOVES or self._moves > MAX_MOVES_IN_ALL:
            raise TooLarge
        return cost

    def _follow(self, rough: World, path: Path, gates: list[Gate], goal: Goal) -> Path | None:
        """The same moves in the exact world of these gates, if they still reach the goal."""
        tools = [move.action.tool for move, _ in path if isinstance(move.action, Call)]
        world = World(rough.sides, gates, goal.watcher, tools, exact=True)
        places = [world.plain.index(each) for each in rough.plain]
        watched = goal.watcher.per if goal.watcher and not rough.exact else ""

        def alike(at: int, state: State) -> Iterator[tuple[Move, State]]:
            wanted, target = path[at]
            found = [
                (move, after)
                for move, after in world.moves(state, wanted.action)
                if tuple(after.rows[x] for x in places) == target.rows
                and (move.values.get(watched) == 1) == (wanted.values.get(watched) == 1)
            ]
            return iter(sorted(found, key=lambda each: _distance(each[0], wanted, rough.exact)))

        taken: Path = []
        stack, seen = [alike(0, world.start)], set[Hashable]()
        while stack and len(seen) < 10 * len(path) + 1_000:
            if (step := next(stack[-1], None)) is None:
                del stack[-1], taken[-1:]
            elif len(stack) == len(path):
                if goal.test(world, *step):
                    return [*taken, step]
            elif (key := (len(stack), step[1])) not in seen:
                seen.add(key)
                taken.append(step)
                stack.append(alike(len(taken), step[1]))
        return None


def _with_prerequisites(side: Side, gates: list[Gate]) -> list[Gate]:
    """To meet a long chain of requirements, one search is quicker than one for each link."""
    found = list(gates)
    for gate in found:  # the list grows as it is walked
        calls = [Call(name) for name in side.names if gate.helped_by(name)]
        found += [
            x for x in side.gates if 1 in x.signs and any(map(x.judges, calls)) and x not in found
        ]
    return found


def _distance(move: Move, wanted: Move, same_values: bool) -> tuple[bool, ...]:
    """What a rough path did is tried first, and what rests on a faulty condition last."""
    values = same_values and any(move.values.get(k, x) != x for k, x in wanted.values.items())
    given = any(move.given.get(k, x) is not x for k, x in wanted.given.items())
    faults = None in (*move.given.values(), *move.values.values())
    return move.outcome != wanted.outcome, values, given, faults


def _is_outdone(best: dict[Hashable, list[Row]], kind: Hashable, numbers: Row) -> bool:
    """Whether a state that was expanded can do all that this one can. If not, this one is noted."""
    rivals = best.get(kind, [])
    if any(all(map(operator.ge, each, numbers)) for each in rivals):
        return True
    kept = [each for each in rivals if not all(map(operator.le, each, numbers))]
    best[kind] = [numbers, *kept[:_RIVALS]]
    return False
