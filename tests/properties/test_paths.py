"""The explorer's paths, through the real runtime."""

import contextlib
from itertools import cycle

import pytest

from fsm_agent.verification.notation import write
from tests.properties.director import follow
from tests.properties.journals import checked_rows
from tests.properties.payloads import payloads
from tests.properties.routes import MACHINE, PLAN, live_routes
from tests.properties.stage import OffPath
from tests.properties.unreachable import LISTED, named, taken_by
from tests.verification.paths import complete_paths, covering_paths, small_search

(WAITS,) = (row for row in MACHINE.spec.rows if row.event == "call_waits")


def without_waits(rows):
    """Every call here waits for a hook, also on a path that does not say so."""
    return tuple(row for row in rows if row != WAITS)


@pytest.fixture
def rows_along(tmp_path):
    turns = cycle(payloads())

    def drive(path):
        payload = next(turns)
        try:
            rows = checked_rows(follow(path, payload, tmp_path / "run.jsonl"))
        except Exception as error:
            error.add_note(f"{'; '.join(write(e.name, e) for e in path.events)}\n{payload}")
            raise
        assert WAITS in rows or not any(row.event == "tool_done" for row in rows)
        return rows

    return drive


@pytest.mark.parametrize(
    ("turns", "inputs", "count"),
    [(2, 0, 127), (1, 1, 247), pytest.param(2, 1, 3_397, marks=pytest.mark.slow)],
)
@pytest.mark.timeout(600)
def test_every_path_to_the_end_takes_exactly_its_rows(rows_along, turns, inputs, count):
    paths = list(complete_paths(MACHINE, small_search(turns), inputs))
    assert len(paths) == count
    for path in paths:
        assert without_waits(rows_along(path)) == path.rows


@pytest.mark.timeout(600)
def test_every_row_and_every_reachable_pair_is_taken_but_for_those_listed(rows_along):
    explored = covering_paths(MACHINE, PLAN)
    reachable = set(map(named, explored))
    assert len(reachable) == len(explored)
    assert {target for target in explored if len(target) == 1} == set(zip(MACHINE.spec.rows))

    taken = set()
    for path in dict.fromkeys(r for t, r in live_routes().items() if named(t) not in LISTED):
        rows = rows_along(path)
        planned = without_waits(path.rows)
        assert without_waits(rows)[: len(planned)] == planned
        taken |= taken_by(rows) | taken_by(without_waits(rows))
    for target, path in explored.items():
        if named(target) not in taken:
            with contextlib.suppress(OffPath):
                rows = rows_along(path)
                taken |= taken_by(rows) | taken_by(without_waits(rows))

    assert reachable - taken == LISTED
    assert not taken - reachable, "the searches miss a pair that a live run takes"
