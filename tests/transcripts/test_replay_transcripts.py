"""Other agents' transcripts through the machine."""

import gc
import json
import sys
import tracemalloc

import pytest

from fsm_agent import replay
from fsm_agent.errors import InputError, SpecError, TranscriptError
from fsm_agent.spec.reader import bundled_path
from fsm_agent.transcripts.replay.api import play
from fsm_agent.transcripts.replay.overrides import Overrides
from tests import needs
from tests.transcripts.examples import assistant, user
from tests.transcripts.recordings import ANSWER, SAME, chat, configuration, log, turn

GATE = {"tool": "deploy", "requires": "test", "reset_by": ["edit"]}
TEST, EDIT, DEPLOY = ("test", "2 passed"), ("edit", "saved"), ("deploy", "live")

pytestmark = pytest.mark.filterwarnings("ignore:a policy names")


@pytest.fixture
def replayed(tmp_path):
    def replayed(*parts, policies=None, **options):
        config = policies and configuration(tmp_path, policies=policies)
        (found,) = replay(log(tmp_path, chat(*parts)), config=config, **options)
        return found

    return replayed


def rungs(found):
    return [(each.turn, each.rung) for each in found.interventions]


def broken(found):
    return [(each.turn, each.tool) for each in found.violations]


def fresh(count, **more):
    return [turn(("read", f"page {at}"), **more) for at in range(count)]


def test_every_real_sample_gives_its_expected_counts():
    listings = sorted(needs.shared("transcripts/formats").glob("*/expected.json"))
    assert len(listings) == 13
    for listing in listings:
        for name, expected in json.loads(listing.read_text()).items():
            replays = replay(listing.parent / name)
            for found, record in zip(replays, expected.get("records", [expected]), strict=True):
                assert (found.format, found.turns) == (
                    listing.parent.name,
                    record["assistant_turns"],
                )
                assert list(found.tool_calls) == record["tool_names"]
                assert found.stop_reason in ("completed", "tool_loop_terminated")


def test_reading_goes_on_after_a_stop(replayed):
    found = replayed("go", *[SAME] * 8, ANSWER, "again", *[SAME] * 3, ANSWER)
    assert rungs(found) == [(3, "nudge"), (4, "nudge"), (5, "reprompt"), (6, "stop"), (12, "nudge")]
    assert (found.stop_reason, found.stopped_at) == ("tool_loop_terminated", 6)
    assert (found.turns, len(found.tool_calls)) == (13, 11)


def test_the_stop_reason_is_that_of_the_first_run_stopped(replayed):
    found = replayed("a", ANSWER, "b", *fresh(8), "c", *[SAME] * 6, iterations=7)
    assert (found.stop_reason, found.stopped_at) == ("max_iterations", 8)
    assert rungs(found)[-1] == (15, "stop")


def test_only_a_person_starts_a_new_run(replayed):
    assert not rungs(replayed("go", SAME, SAME, "on", SAME, SAME))
    harness = user("go on", name="harness")
    assert rungs(replayed("go", SAME, SAME, ANSWER, harness, SAME)) == [(4, "nudge")]


def test_a_compaction_clears_the_detector(tmp_path):
    def item(**payload):
        return {"type": "response_item", "payload": payload}

    step = [
        item(type="function_call", name="read", arguments="{}", call_id="c"),
        item(type="function_call_output", call_id="c", output="locked"),
    ]
    compacted = {"type": "compacted", "payload": {"message": ""}}
    assert rungs(replay(log(tmp_path, *step * 4))[0])
    (found,) = replay(log(tmp_path, *step * 2, compacted, *step * 2))
    assert (found.turns, rungs(found), found.stop_reason) == (4, [], "completed")


@pytest.mark.parametrize(
    "parts",
    [
        ["go"],
        [ANSWER],
        ["go", SAME],
        ["go", SAME[0]],
        ["go", assistant(""), assistant(""), assistant("")],
        ["go", ANSWER, "anyone?"],
        ["go", *fresh(60)],
    ],
)
def test_what_nothing_stopped_has_completed(replayed, parts):
    found = replayed(*parts)
    assert (found.stop_reason, found.stopped_at, found.tokens_saved) == ("completed", None, 0)


def test_tokens_are_recorded_or_marked_as_estimates(replayed):
    found = replayed(
        "go", *fresh(5, usage={"prompt_tokens": 90, "completion_tokens": 10}), tokens=250
    )
    assert (found.stop_reason, found.stopped_at) == ("token_budget_exceeded", 3)
    assert (found.usage.total_tokens, found.usage.estimated, found.tokens_saved) == (
        500,
        False,
        200,
    )
    assert replayed("go", *fresh(5)).usage.estimated
    assert replayed("go", assistant("word " * 99), tokens=50).stop_reason == "token_budget_exceeded"


def test_time_counts_from_each_message_of_a_person(replayed):
    def at(second, message):
        return message | {"timestamp": 1_700_000_000 + second}

    parts = at(0, user("go")), at(50, ANSWER), at(900, user("more")), at(970, ANSWER)
    assert replayed(*parts, seconds=80).stop_reason == "completed"
    late = replayed(*parts, seconds=60)
    assert (late.stop_reason, late.stopped_at) == ("max_duration_exceeded", 2)
    assert "without recorded times" in replayed("go", ANSWER, seconds=60).notes[0]


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([[TEST], [DEPLOY]], []),
        ([[DEPLOY], [DEPLOY]], [1, 2]),
        ([[TEST], [EDIT], [DEPLOY], [TEST], [DEPLOY]], [3]),
        ([[TEST, DEPLOY]], [1]),
        ([[TEST], [EDIT, DEPLOY]], [2]),
        ([[("test", "1 failed, 3 passed")], [DEPLOY]], [2]),
        ([[("test", "x" * 900 + "\nexit code 1")], [DEPLOY]], [2]),
        ([[("test", "3 passed, 0 failed")], [DEPLOY]], []),
        ([[("test", "no conflicts found")], [DEPLOY]], []),
    ],
)
def test_deploys_without_passing_tests_are_found(replayed, turns, expected):
    found = replayed("go", *(turn(*calls) for calls in turns), policies=[GATE])
    assert broken(found) == [(number, "deploy") for number in expected]


def test_the_audit_is_not_misled_by_a_refusal_or_a_stop(replayed):
    policies = [
        GATE,
        {"tool": "deploy", "at_most": 1},
        {"tool": "edit", "never_after": "deploy"},
        {"tool": "deploy", "argument": "to", "deny": ["prod"]},
    ]
    last = turn(("deploy", "live", {"to": "prod"}))
    found = replayed("go", turn(DEPLOY), turn(EDIT), *[SAME] * 7, last, policies=policies)
    assert broken(found) == [(1, "deploy"), (2, "edit"), *[(10, "deploy")] * 3]
    assert found.stopped_at == 8


def test_the_detector_sees_the_recorded_results_of_forbidden_calls(replayed):
    found = replayed("go", *fresh(7), policies=[{"tool": "read", "at_most": 0}])
    assert (len(found.violations), rungs(found)) == (7, [])


def test_a_misspelt_tool_in_a_policy_is_a_warning(replayed):
    with pytest.warns(UserWarning, match="'raed', which no recording calls. Did you mean 'read'"):
        replayed("go", SAME, policies=[{"tool": "raed", "at_most": 0}])


def test_a_huge_batch_is_counted_and_audited_whole(replayed):
    batch = turn(*[EDIT] * 299, DEPLOY)
    found = replayed("go", batch, ANSWER, policies=[GATE])
    assert (len(found.tool_calls), broken(found)) == (300, [(1, "deploy")])
    assert found.notes[0].endswith("the detector did not see: 44")


def spec_with(folder, old, new):
    text = bundled_path().read_text(encoding="utf-8")
    assert old in text
    (folder / "spec.yaml").write_text(text.replace(old, new), encoding="utf-8")
    return folder / "spec.yaml"


def test_the_spec_decides(replayed, tmp_path):
    harsh = spec_with(tmp_path, "to: Nudged, do: [nudge]", "to: Terminated, do: [finish_tool_loop]")
    assert rungs(replayed("go", *[SAME] * 9, spec=harsh)) == [(3, "stop")]
    asking = replayed(
        "go", SAME, ANSWER, spec=needs.ROOT / "docs/examples/approve_every_batch.yaml"
    )
    assert (asking.stop_reason, asking.notes) == ("completed", ("pauses, taken as approved: 1",))
    hasty = spec_with(
        tmp_path,
        "[asked_to_continue], to: Ready",
        "[asked_to_continue], to: Terminated, do: [finish_completed]",
    )
    assert rungs(replayed("go", ANSWER, *[SAME] * 3, spec=hasty)) == [(4, "nudge")]


@pytest.mark.parametrize(
    ("new", "complaint"), [("", "waits for nothing"), (", do: [review_reply]", "without end")]
)
def test_a_spec_that_hangs_is_an_error(replayed, tmp_path, new, complaint):
    spec = spec_with(tmp_path, ", to: ExecutingTools, do: [judge_calls, run_tools]", new)
    with pytest.raises(SpecError, match=complaint):
        replayed("go", SAME, ANSWER, spec=spec)


def test_an_unreadable_record_is_a_warning_unless_it_is_all_there_is(tmp_path):
    with pytest.warns(UserWarning, match="line 1: unknown format"):
        replays = replay(log(tmp_path, {"odd": 1}, chat("go", ANSWER, id="r")))
    assert ([each.id for each in replays], len(replays.unreadable)) == (["r"], 1)
    with pytest.raises(InputError, match="Only a journal has one"):
        _ = replays.result
    with pytest.raises(TranscriptError, match="cannot be read"):
        replay(tmp_path / "absent")


def test_work_grows_in_proportion_to_a_run_that_is_re_prompted_often(tmp_path):
    def function_calls(rounds):
        turns = [turn(("read", "same", {"page": at // 5})) for at in range(5 * rounds)]
        path, calls = log(tmp_path, chat("go", *turns)), [0]
        sys.setprofile(lambda *_: calls.__setitem__(0, calls[0] + 1))
        try:
            (found,) = replay(path)
        finally:
            sys.setprofile(None)
        assert sum(each.rung == "reprompt" for each in found.interventions) == rounds
        return calls[0]

    assert function_calls(80) < 4.2 * function_calls(20)


def test_memory_follows_the_largest_run_and_not_the_file(tmp_path):
    def peak(runs):
        path = log(tmp_path, *[chat("go", turn(("read", "x" * 50_000)), ANSWER)] * runs)
        tracemalloc.start()
        try:
            for _ in play(path, Overrides()):
                pass
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    gc.disable()  # nothing may depend on when cycles are collected
    try:
        assert peak(20) * 1.5 > peak(100)
    finally:
        gc.enable()
