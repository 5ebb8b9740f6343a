from itertools import pairwise

import pytest

from fsm_agent.core import events
from fsm_agent.core.machine import load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.verification import Bounds, searches
from tests.verification.paths import complete_paths, covering_paths, small_search
from tests.verification.specs import NO_ITERATION_GATE, edited

MACHINE = load_machine()


def last_control(path):
    control = MACHINE.start(path.settings)
    for event in path.events:
        step = MACHINE.step(path.settings, control, event)
        assert step.rows
        control = step.control
    return control


def test_there_is_a_path_to_every_row_and_to_every_pair_on_any_path():
    plan = [
        searches.turns(Settings(), Bounds()),
        searches.ladder(Settings(), Bounds()),
    ]
    plan += [searches.last_turn(Settings(), Bounds()), searches.waiting_calls(Settings())]
    plan += [searches.phases(Settings()), searches.stays(), searches.summaries()]
    plan += [searches.fallback(), searches.sub_agents(Settings())]
    paths = covering_paths(MACHINE, plan)
    assert {target[0] for target in paths if len(target) == 1} == set(MACHINE.spec.rows)
    for target, path in paths.items():
        assert target in (*pairwise(path.rows), *zip(path.rows))
        assert set(pairwise(path.rows)) <= paths.keys()
        last_control(path)
    (first_chunk,) = [row for row in MACHINE.spec.rows if row.event == "first_chunk"]
    assert paths[first_chunk,].events == (events.Next(), events.FirstChunk())


def test_complete_paths_are_all_there_distinct_and_end_the_run():
    # One attempt has 2 fatal failures, 2 that may be retried and 3 replies: 2 + 3 + 2 * (4 + 3).
    assert len(list(complete_paths(MACHINE, small_search(turns=1), inputs=0))) == 19
    paths = list(complete_paths(MACHINE, small_search(turns=1)))
    assert len({path.events for path in paths}) == len(paths) > 19
    assert all(last_control(path).stop_reason for path in paths)


def test_a_broken_machine_has_no_paths():
    with pytest.raises(ValueError, match="budgets"):
        complete_paths(edited(NO_ITERATION_GATE), small_search(turns=2))
