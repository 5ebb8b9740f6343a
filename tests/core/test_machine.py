import json

import pytest

from fsm_agent.core import events
from fsm_agent.core.budgets import Limits
from fsm_agent.core.machine import Step, load_machine
from fsm_agent.core.policies import AtMost, NeverAfter, Patterns, Requires
from fsm_agent.core.settings import LoopDetection, Settings
from fsm_agent.errors import ConfigError, IllegalEventError

MACHINE, SETTINGS = load_machine(), Settings()
START = MACHINE.start(SETTINGS)


def test_an_illegal_event_is_an_error_that_names_the_event_and_the_state():
    with pytest.raises(IllegalEventError, match="the event replied in the state Ready"):
        MACHINE.step(SETTINGS, START, events.Replied())


@pytest.mark.parametrize(
    "kind", [kind for kind in events.EVENTS.values() if issubclass(kind, events.Report)]
)
def test_a_late_result_changes_nothing(kind):
    assert MACHINE.step(SETTINGS, START, kind(operation=5, tokens=9)) == Step(START)


def test_time_never_runs_backwards():
    control = MACHINE.step(SETTINGS, START, events.Next(elapsed=5)).control
    assert MACHINE.step(SETTINGS, control, events.FirstChunk(elapsed=1)).control.elapsed == 5


def test_settings_survive_json():
    settings = Settings(
        limits=Limits(seconds=0.5),
        loop_detection=LoopDetection(match="arguments", exempt_tools="poll"),
        parallel_tool_calls=False,
        policies=[
            Requires("a", "b"),
            NeverAfter("a", "c"),
            AtMost("a", 0),
            Patterns("a", "x", allow=[]),
            Patterns("a", "x", deny="y"),
        ],
    )
    assert Settings.from_dict(json.loads(json.dumps(settings.to_dict()))) == settings


@pytest.mark.parametrize(
    ("kind", "given", "message"),
    [
        (Limits, {"iterations": 1.5}, "iterations must be a whole number"),
        (Limits, {"tokens": 10**30}, "tokens must be at most 9,223"),
        (Limits, {"seconds": float("nan")}, "seconds must be a number"),
        (LoopDetection, {"max_repeats_before_nudge": 4}, "out of order"),
        (LoopDetection, {"max_repeats_before_nudge": 0}, "out of order"),
        (LoopDetection, {"match": "result"}, "'outcome' or 'arguments'"),
        (Settings, {"limits": 5}, "limits must be a Limits"),
        (Settings, {"policies": AtMost("a", 1)}, "policies must be a list"),
    ],
)
def test_bad_settings_are_refused(kind, given, message):
    with pytest.raises(ConfigError, match=message):
        kind(**given)
