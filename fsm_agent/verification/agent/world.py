"""The states of some of an agent's gates, and the moves between them.

The gates that share a `per` have a pool, with an entry of rows for each value. Entry 0 is that of
any value not yet seen. There is no end to values, so a world is one of two kinds:

- An exact world keeps every value. States that differ only in which value is which are one.
- A coarse world keeps entry 1 exactly, for the value on which the watcher is to be caught. Of the
  other values it keeps the entries that allow most, and lets each be used again and again. It has
  finitely many states, and can do all that the exact world can.
"""

import operator
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from typing import Literal, NamedTuple

from fsm_agent.core.phases import FINISHED
from fsm_agent.rules import engine
from fsm_agent.verification.agent.gates import Call, Gate, Row, RuleGate, Side, Situation, calls_of
from fsm_agent.verification.agent.guesses import (
    MAX_GUESSES,
    Given,
    Guess,
    Guessed,
    TooLarge,
    each_way,
)

Entry = tuple[Row, ...]
Pool = tuple[Entry, ...]
Outcome = Literal["succeeds", "fails", "counts as failed"]


class State(NamedTuple):
    rows: Entry  # of the gates without `per`. Each side's phase comes first
    pools: tuple[Pool, ...]
    inside: str = ""  # the tool whose sub-agent is at work

    @property
    def phase(self) -> int:
        return self.rows[0][0]


class Move(NamedTuple):
    action: Call | Literal["spend", "run"]
    outcome: Outcome = "succeeds"
    given: Mapping[str, bool | None] = {}
    values: Mapping[str, int | None] = {}  # for each `per`, the place of its value in the pool
    asked: bool = False  # a person must approve
    caught: bool = False  # the watcher objects


class _Option(NamedTuple):
    """One way that a gate may take a call. `result` is a place in a list of rows."""

    given: Given
    objects: bool
    result: int


class _Options(NamedTuple):
    shape: str  # equal for the same options, whatever their rows
    each: list[_Option]
    rows: list[Row]


class _Job(NamedTuple):
    """A gate with one of its rows, and where in the state that is."""

    gate: Gate
    row: Row
    call: Call
    place: int
    pool: int | None = None
    entry: int = 0
    has_value: bool = True


class _Concern(NamedTuple):
    """The places of the gates that judge or count a call."""

    call: Call
    rows: list[int]
    pools: list[tuple[int, list[int], bool | None]]  # with whether the call has a value


class World:
    """The `gates` are enforced. The `watcher` only looks on, as do the phases of a second side.

    Calls that change no gate are left out, unless their tool is `wanted`.
    """

    def __init__(
        self,
        sides: Sequence[Side],
        gates: Iterable[Gate],
        watcher: Gate | None = None,
        wanted: Iterable[str] = (),
        *,
        exact: bool,
    ) -> None:
        self.sides, self.watcher, self.exact = sides, watcher, exact
        every = dict.fromkeys((*(x.phases for x in sides), *gates, *filter(None, [watcher])))
        self.plain = [each for each in every if not each.per]
        self.pers = [*dict.fromkeys(each.per for each in every if each.per)]
        self.pooled = [[each for each in every if each.per == per] for per in self.pers]
        empty = (tuple(each.start for each in pool) for pool in self.pooled)
        self.start = State(tuple(x.start for x in self.plain), tuple((x, x) for x in empty))
        signed = chain(self.plain, *(pool * 2 for pool in self.pooled if not exact))
        self._signs = [-x if gate is watcher else x for gate in signed for x in gate.signs]
        self._memo: dict[Hashable, list[tuple[Given, tuple[tuple[bool, int], ...]]]] = {}
        self._outcomes: dict[Hashable, list[tuple[Given, Outcome, tuple[bool, ...]]]] = {}
        self._concerns: dict[str, list[_Concern]] = {}
        wanted = set(wanted)
        for inside, call in calls_of(sides[0]):
            if call.tool in wanted or call.part != "whole" or any(x.counts(call) for x in every):
                self._concerns.setdefault(inside, []).append(self._concern(call))

    def key(self, state: State) -> Hashable:
        """Equal for states that differ only in which value is which."""
        return (state.rows, self._values(state), state.inside) if state.pools else state

    def rank(self, state: State) -> tuple[Hashable, Row]:
        """Of two states of one kind, that with no lower number can do all that the other can."""
        entries = () if self.exact else (entry for pool in state.pools for entry in pool[:2])
        numbers = list(chain(*state.rows, *chain(*entries)))
        kind = tuple(x for x, sign in zip(numbers, self._signs, strict=True) if not sign)
        rest = self._values(state) if self.exact else tuple(pool[2:] for pool in state.pools)
        return (kind, rest, state.inside), tuple(map(operator.mul, numbers, self._signs))

    def seen_from(self, other: "World", state: State, *, with_values: bool = True) -> State:
        """The state of a world with more gates, as one of this world."""
        rows, pools = dict(zip(other.plain, state.rows, strict=True)), []
        for at, (per, gates) in enumerate(zip(self.pers, self.pooled, strict=True)):
            theirs = other.pers.index(per)
            places = [other.pooled[theirs].index(each) for each in gates]
            fresh, *seen = (tuple(entry[x] for x in places) for entry in state.pools[theirs])
            pool = (fresh, fresh, *(seen if with_values else ()))
            pools.append(pool if self.exact else self._tidy(at, pool))
        return State(tuple(rows[each] for each in self.plain), tuple(pools), state.inside)

    def moves(self, state: State, only: object = None) -> Iterator[tuple[Move, State]]:
        """Each move from the state, or each with the action `only`."""
        for concern in self._concerns.get(state.inside, ()):
            if only in (None, concern.call):
                yield from self._call(state, concern)
        if state.inside:
            return
        spent = [side.phases.spent(row) for side, row in zip(self.sides, state.rows, strict=False)]
        if spent[0] and only in (None, "spend"):
            rows = (new or old for new, old in zip(spent, state.rows, strict=False))
            yield Move("spend"), state._replace(rows=(*rows, *state.rows[len(spent) :]))
        if only in (None, "run"):
            pools = (
                self._tidy(at, tuple(_next_run(gates, entry) for entry in pool))
                for at, (gates, pool) in enumerate(zip(self.pooled, state.pools, strict=True))
            )
            yield Move("run"), State(_next_run(self.plain, state.rows), tuple(pools))

    def _values(self, state: State) -> Hashable:
        if not self.exact:
            return state.pools
        counts = (Counter(x for x in pool if x != pool[0]).items() for pool in state.pools)
        return tuple(zip((x[0] for x in state.pools), map(frozenset, counts), strict=True))

    def _concern(self, call: Call) -> _Concern:
        def among(gates: list[Gate]) -> list[int]:
            seeing = ((at, x) for at, x in enumerate(gates) if call.tool not in x.side.unseen)
            return [at for at, each in seeing if each.judges(call) or each.counts(call)]

        pools, tool = [], None if call.by_child else self.sides[0].tools[call.tool]
        for at, gates in enumerate(self.pooled):
            if (places := among(gates)) and isinstance(first := gates[0], RuleGate):
                pools.append((at, places, first.has_value(tool)))
        return _Concern(call, among(self.plain), pools)

    def _call(self, state: State, concern: _Concern) -> Iterator[tuple[Move, State]]:
        call, phases = concern.call, state.rows[: len(self.sides)]
        inside = {"start": call.tool, "end": "", "whole": state.inside}[call.part]
        choices = [self._choices(at, state.pools[at], known) for at, _, known in concern.pools]
        for chosen in product(*choices):
            jobs = list(self._jobs(state, concern, chosen))
            values = {self.pers[x[0]]: v for x, v in zip(concern.pools, chosen, strict=True)}
            for fixed, outcome, oks in self._ends(call, phases):
                options = [_options(job, phases, oks) for job in jobs]
                for given, picks in self._join(fixed, [job.gate for job in jobs], options):
                    asked = caught = False
                    for job, (objects, _) in zip(jobs, picks, strict=True):
                        if job.gate is self.watcher:
                            caught |= objects and (self.exact or job.entry < 2)
                        elif job.gate.side.place == 0:
                            asked |= objects
                    rows = (x.rows[result] for x, (_, result) in zip(options, picks, strict=True))
                    after = self._after(state, zip(jobs, rows, strict=True), values)
                    said = given if all(oks) else fixed | given
                    yield Move(call, outcome, said, values, asked, caught), State(*after, inside)

    def _jobs(
        self, state: State, concern: _Concern, chosen: Sequence[int | None]
    ) -> Iterator[_Job]:
        call = concern.call
        yield from (_Job(self.plain[at], state.rows[at], call, at) for at in concern.rows)
        for (at, places, _), value in zip(concern.pools, chosen, strict=True):
            gates, pool = self.pooled[at], state.pools[at]
            for entry in range(len(pool)) if value is None else (value,):
                # An entry that is kept for what it allows may be out of date, so it bars nothing.
                is_stale = value is None and entry > 1 and not self.exact
                part = call._replace(part="end") if is_stale else call
                for x in () if is_stale and call.part == "start" else places:
                    yield _Job(gates[x], pool[entry][x], part, x, at, entry, value is not None)

    def _after(
        self, state: State, results: Iterable[tuple[_Job, Row]], values: Mapping[str, int | None]
    ) -> tuple[Entry, tuple[Pool, ...]]:
        rows, pools = list(state.rows), list(state.pools)
        changed: dict[int, dict[int, list[Row]]] = {}
        for job, row in results:
            if job.pool is None:
                rows[job.place] = row
            else:
                entries = changed.setdefault(job.pool, {})
                entries.setdefault(job.entry, list(pools[job.pool][job.entry]))[job.place] = row
        for at, entries in changed.items():
            pools[at] = self._updated(at, pools[at], entries, values[self.pers[at]])
        return tuple(rows), tuple(pools)

    def _choices(self, at: int, pool: Pool, has_value: bool | None) -> list[int | None]:
        """The entries that a call may have, of which no two others are alike."""
        others = {pool[x]: x for x in (0, *range(len(pool) - 1, 1, -1))}
        first = [1] if self.exact or self.watcher in self.pooled[at] else []
        values = [*first, *sorted(others.values(), reverse=True)]
        return [*(values if has_value is not False else ()), *([] if has_value else [None])]

    def _updated(self, at: int, pool: Pool, new: dict[int, list[Row]], value: int | None) -> Pool:
        if value is not None and (value == 0 or (value > 1 and not self.exact)):
            return self._tidy(at, (*pool, tuple(new[value])))
        found = list(pool)
        for entry, rows in new.items():
            found[entry] = tuple(rows)
        return self._tidy(at, tuple(found))

    def _tidy(self, at: int, pool: Pool) -> Pool:
        """In a coarse world, drop each entry that allows no more than another."""
        if self.exact or len(pool) == 2:
            return pool
        gates = self.pooled[at]

        def allows(entry: Entry) -> list[int]:
            pairs = (x for x in zip(gates, entry, strict=True) if x[0] is not self.watcher)
            return [x for gate, row in pairs for x in map(operator.mul, row, gate.signs)]

        kept = [pool[0]]
        for entry in sorted(pool[2:], key=allows, reverse=True):
            if not any(all(map(operator.ge, allows(each), allows(entry))) for each in kept):
                pairs = zip(gates, entry, strict=True)
                kept.append(tuple(x.start if x is self.watcher else row for x, row in pairs))
        return (*pool[:2], *kept[1:])

    def _ends(self, call: Call, phases: Entry) -> list[tuple[Given, Outcome, tuple[bool, ...]]]:
        """How the call may end, with whether that is a success for each side."""

        def succeeds(guess: Guess) -> tuple[bool, ...]:
            facts = (
                Guessed(side.book, side.conditions, call.tool, row[0], guess)
                for side, row in zip(self.sides, phases, strict=True)
            )
            return tuple(not engine.has_failed(each) for each in facts)

        if (found := self._outcomes.get((call, phases))) is None:
            count = len(self.sides)
            found = [({}, "succeeds", (True,) * count)]
            if call.part != "start" and call.tool not in self.sides[0].book.choices:
                ways = each_way(succeeds)
                found = [(x, "succeeds" if oks[0] else "counts as failed", oks) for x, oks in ways]
                found.append(({}, "fails", (False,) * count))
                found.sort(key=lambda each: ("succeeds", "fails", each[1]).index(each[1]))
            self._outcomes[call, phases] = found
        return found

    def _join(
        self, fixed: Given, gates: list[Gate], options: list[_Options]
    ) -> list[tuple[Given, tuple[tuple[bool, int], ...]]]:
        """The ways that the gates can take one call together, each with different results."""
        key = (*fixed.items(), *gates, *(each.shape for each in options))
        if (found := self._memo.get(key)) is not None:
            return found
        last = {x: at for at, each in enumerate(options) for one in each.each for x in one.given}
        found = [({}, ())]
        for at, (gate, offered) in enumerate(zip(gates, options, strict=True)):
            bars = gate.action == "refuse" and gate is not self.watcher and gate.side.place == 0
            longer: dict[Hashable, tuple[Given, tuple[tuple[bool, int], ...]]] = {}
            for (given, picks), option in product(found, offered.each):
                known = fixed | given
                agrees = all(known.get(k, value) is value for k, value in option.given.items())
                if agrees and not (bars and option.objects):
                    both, picked = given | option.given, (*picks, option[1:])
                    needed = frozenset(item for item in both.items() if last[item[0]] > at)
                    longer.setdefault((needed, picked), (both, picked))
            if len(found := list(longer.values())) > MAX_GUESSES:
                raise TooLarge
        found.sort(key=lambda each: (None in each[0].values(), sum(x[0] for x in each[1])))
        self._memo[key] = found
        return found


def _options(job: _Job, phases: Entry, oks: Sequence[bool]) -> _Options:
    gate, row, side = job.gate, job.row, job.gate.side.place
    situation = job.call, phases[side][0], oks[side], job.has_value
    found: _Options | None = gate.memo.get((row, situation))
    if found is not None:
        return found
    at = Situation(*situation)

    def work(guess: Guess) -> tuple[bool, Row]:
        objects = at.call.part != "end" and gate.judges(at.call) and gate.objects(row, at, guess)
        counts = at.call.part != "start" and gate.counts(at.call)
        return objects, gate.after(row, at, guess) if counts else row

    ways = list(each_way(work))
    rows = [*dict.fromkeys(after for _, (_, after) in ways)]
    each = [_Option(given, objects, rows.index(after)) for given, (objects, after) in ways]
    found = gate.memo[row, situation] = _Options(repr(each), each, rows)
    return found


def _next_run(gates: list[Gate], rows: Entry) -> Entry:
    pairs = zip(gates, rows, strict=True)
    return tuple(gate.next_run(row) if row else row for gate, row in pairs)


def can_complete(side: Side, state: State) -> bool:
    return not state.inside and (state.phase == FINISHED or side.book.phase(state.phase).may_finish)
