import functools
import itertools

import pytest

from fsm_agent import Agent, LoopDetection, events, replay, tool
from fsm_agent.errors import ConfigError, JournalError
from fsm_agent.runtime import builder
from fsm_agent.testing import ScriptedModel, call
from tests.runtime.props import of_kind, results, said


async def climb(agent):
    run = agent.start("Go")
    rungs = of_kind(await run.events(), events.LoopDetected)
    return await run.result(), [(each.rung, each.count, each.strong) for each in rungs]


@pytest.mark.parametrize("match", ["outcome", "arguments"])
async def test_two_nudges_a_reprompt_and_a_stop_at_the_sixth(bench, match):
    detection = LoopDetection(match=match)
    result, rungs = await climb(
        bench.agent(call("note", text="a"), repeat=True, loop_detection=detection)
    )
    assert rungs == [
        ("nudge", 3, False),
        ("nudge", 4, True),
        ("reprompt", 5, False),
        ("stop", 6, False),
    ]
    assert (result.stop_reason, results(result)) == ("tool_loop_terminated", ["noted a"] * 6)
    assert (result.path.count("Nudged"), result.path.count("Reprompting")) == (2, 1)

    _, _, third, fourth, fifth, sixth = [request.messages for request in bench.model.requests]
    assert third[-1].content == "noted a"
    assert fourth[-1].role == "tool"
    assert all(part in fourth[-1].content[7:] for part in ('note({"text": "a"})', "noted a"))
    assert "4 times" in fifth[-1].content
    assert fifth[: len(fourth)] == fourth
    assert [each.role for each in sixth] == ["user", "assistant", "tool", "user"]
    assert all(part in sixth[-1].content for part in ("noted a", "What happened?"))


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("answer", ["Paged.", "The pager is busy."])
async def test_every_rung_says_whether_the_work_is_done(answer, once):
    def page() -> str:
        return answer

    model = ScriptedModel([call("page")], repeat=True)
    result, rungs = await climb(Agent(model, tools=[tool(page, once=once)]))
    assert ([count for _, count, _ in rungs], result.iterations) == ([3, 4, 5, 6], 6)
    told = ["work is done" in request.messages[-1].content for request in model.requests[3:]]
    assert told == [once or answer == "Paged."] * 3


async def test_a_run_keeps_the_detector_that_it_began_with(bench, tmp_path, monkeypatch):
    script = [x for n in range(20) for x in (call("note", text=f"{n}"), call("note", text="ok"))]
    ran = {}
    for version in (1, 2, 3):
        with monkeypatch.context() as patch:
            patch.setattr(builder, "Opening", functools.partial(builder.Opening, detector=version))
            ran[version] = await bench.agent(*script, "Done").run(
                "Go", journal=tmp_path / f"{version}.jsonl"
            )
    assert (ran[1].iterations, ran[2].iterations) == (24, 41)
    for version in (1, 2):
        assert replay(tmp_path / f"{version}.jsonl").result.messages == ran[version].messages
    with pytest.raises(JournalError, match="version 3 of the loop detector"):
        await bench.agent().resume(tmp_path / "3.jsonl")


async def test_a_threshold_of_one_nudges_on_the_second_call(bench):
    detection = LoopDetection(max_repeats_before_nudge=1)
    _, rungs = await climb(
        bench.agent(call("note"), call("note"), "Done", loop_detection=detection)
    )
    assert rungs == [("nudge", 2, False)]


async def test_collapsing_keeps_the_other_calls_of_a_reply(bench):
    turns = [
        [call("note", text="same"), call("note", text="once")],
        *[call("note", text="same")] * 5,
    ]
    await bench.agent(*turns, "Done", loop_detection=LoopDetection(match="arguments")).run("Go")
    seen = bench.model.requests[5].messages
    assert [each.content for each in seen if each.role == "tool"] == ["noted once", "noted same"]
    assert [each.id for message in seen for each in message.tool_calls] == ["call_2", "call_6"]


@pytest.mark.parametrize(
    ("match", "reason"), [("outcome", "completed"), ("arguments", "tool_loop_terminated")]
)
async def test_progress_is_punished_only_by_arguments(match, reason):
    pages = itertools.count()

    def read() -> str:
        return f"page {next(pages)}"

    model = ScriptedModel([*[call("read")] * 10, "Done"])
    result = await Agent(model, tools=[read], loop_detection=LoopDetection(match=match)).run("Go")
    assert result.stop_reason == reason


@pytest.mark.parametrize(
    ("options", "detection"),
    [
        ({}, LoopDetection(enabled=False)),
        ({}, LoopDetection(exempt_tools=["note"])),
        ({"exempt": True}, None),
        ({"waits": True}, None),
    ],
)
async def test_what_the_ladder_leaves_alone(bench, options, detection):
    tools = [tool(bench.note, **options)]
    result, rungs = await climb(
        bench.agent(*[call("note")] * 9, "Done", tools=tools, loop_detection=detection)
    )
    assert (result.text, rungs) == ("Done", [])


async def test_a_persons_message_starts_the_ladder_again(bench):
    def steering():
        return "Keep trying" if len(bench.ran) == 4 else None

    result = await bench.agent(call("note"), repeat=True).run("Go", steering_source=steering)
    assert (result.stop_reason, result.iterations) == ("tool_loop_terminated", 10)


async def test_a_refused_call_climbs_too(bench):
    agent = bench.agent(call("note"), repeat=True, policies=[{"tool": "note", "at_most": 0}])
    result = await agent.run("Go")
    assert (result.stop_reason, result.iterations, bench.ran) == ("tool_loop_terminated", 6, [])


@pytest.mark.parametrize(
    ("idempotent", "match", "ran"),
    [(False, "outcome", "aaba"), (True, "outcome", "aba"), (False, "arguments", "ab")],
)
async def test_identical_calls_of_one_reply_share_a_result(bench, idempotent, match, ran):
    agent = bench.agent(
        [call("note", text=text) for text in "aaba"],
        "Done",
        tools=[tool(bench.note, idempotent=idempotent)],
        loop_detection=LoopDetection(match=match),
    )
    result = await agent.run("Go")
    assert sorted(bench.ran) == sorted(f"note {text}" for text in ran)
    assert said(bench.model.requests[1])[2:] == [f"noted {text}" for text in "aaba"]
    assert [each.tool_call_id for each in result.messages[2:6]] == [
        f"call_{n}" for n in (1, 2, 3, 4)
    ]


@pytest.mark.parametrize(
    "values",
    [
        {"max_repeats_before_nudge": 4},
        {"max_repeats_before_stop": 3},
        {"max_repeats_before_nudge": 0},
    ],
)
def test_thresholds_out_of_order(values):
    with pytest.raises(ConfigError, match="out of order"):
        LoopDetection(**values)
