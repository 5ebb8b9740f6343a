"""Whether a run can still complete from a state. A later run is no way out."""

from collections.abc import Iterator

from fsm_agent.verification.agent.gates import Gate, Side, calls_of
from fsm_agent.verification.agent.search import Goal, Searcher
from fsm_agent.verification.agent.world import Move, State, World, can_complete


class _OneRun(World):
    """Only the calls of `useful` tools, since the others can only close ways."""

    useful: set[str]

    def moves(self, state: State, only: object = None) -> Iterator[tuple[Move, State]]:
        calls = [call for _, call in calls_of(self.sides[0]) if call.tool in self.useful]
        for action in (*dict.fromkeys(calls), "spend"):
            yield from super().moves(state, action)


class WaysOut:
    """`gates` are those that can stand between the agent and a move to another phase."""

    def __init__(self, side: Side, searcher: Searcher) -> None:
        self._side, self._searcher = side, searcher
        calls = [call for _, call in calls_of(side)]
        useful = {call.tool for call in calls if call.part != "whole" or side.phases.counts(call)}
        self.gates: list[Gate] = []
        while more := [
            gate
            for gate in side.gates
            if gate.action == "refuse" and gate not in self.gates
            if any(gate.judges(call) for call in calls if call.tool in useful)
        ]:
            self.gates += more
            useful |= {call.tool for call in calls if any(x.helped_by(call.tool) for x in more)}
        self._exact, self._coarse = (_OneRun([side], self.gates, exact=x) for x in (True, False))
        self._exact.useful = self._coarse.useful = useful
        self._known: dict[object, bool] = {}
        self._goal = Goal(test=self._is_out, wants_shortest=False)

    def are_always_open(self) -> bool:
        """Whether each phase has a way out even with every gate at its worst."""
        world, places = self._exact, range(len(self._side.book.phases))
        if any(each.worst is None for each in self.gates):
            return False
        rows = [each.worst or () for each in world.plain[1:]]
        pools = tuple((tuple(each.worst or () for each in pool),) * 2 for pool in world.pooled)
        insides = {inside for inside, _ in calls_of(self._side)} | {""}
        return all(self._is_open(State(((at,), *rows), pools, x)) for at in places for x in insides)

    def is_stuck(self, world: World, state: State) -> bool:
        """A coarse world's values cannot be relied on, so there a way out must do without them."""
        if self._is_open(self._exact.seen_from(world, state, with_values=False)):
            return False
        return not (world.exact and self._is_open(self._exact.seen_from(world, state)))

    def _is_open(self, state: State) -> bool:
        if can_complete(self._side, state):
            return True
        if (key := self._exact.key(state)) not in self._known:
            path, _ = self._searcher.find(
                self._coarse, self._coarse.seen_from(self._exact, state), self._goal
            )
            if path and self._exact.pers:
                path, _ = self._searcher.find(self._exact, state, self._goal)
            self._known[key] = path is not None
            self._known |= {self._exact.key(each): True for _, each in path or ()}
        return self._known[key]

    def _is_out(self, world: World, move: Move, state: State) -> bool:
        is_exact = world.exact or not world.pers
        return can_complete(self._side, state) or (
            is_exact and self._known.get(self._exact.key(state), False)
        )
