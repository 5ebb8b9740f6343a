"""Which conversation a span belongs to, and which call a result."""

import json

import pytest

from fsm_agent import Agent, Rule, replay
from fsm_agent.testing import ScriptedModel, call
from tests.transcripts import recordings
from tests.transcripts.examples import chat_span, content, otlp, span
from tests.transcripts.reading import calls, one, outcomes, people, results
from tests.transcripts.test_spans import MODEL, exported  # noqa: F401

RULE = Rule("test first", "deploy", requires="run_tests")


def said(text, role="user"):
    return content(role, {"type": "text", "content": text})


def asks(*made):
    parts = (
        {"type": "tool_call", "id": id, "name": "look", "arguments": {"at": x}} for id, x in made
    )
    return content("assistant", *parts)


def told(id, text):
    return content("tool", {"type": "tool_call_response", "id": id, "response": text})


def ran(at, place, text, id="", **more):
    fields = {"tool.name": "look", "tool.id": id, "output.value": text}
    return span(at, fields | ({"input.value": {"at": place}} if place else {}), **more)


def requests(history, start=1, apart=True, **more):
    """A span for each reply of a history, by default each in a trace of its own."""
    return [
        chat_span(start + at, history[:at], each, trace=str(start + at) if apart else "t", **more)
        for at, each in enumerate(history)
        if each["role"] == "assistant"
    ]


def task(name, id="call_0", prompt=None):
    answer = said(f"done {name}", "assistant")
    return [said(prompt or name), asks((id, name)), told(id, f"saw {name}"), answer]


def stories(*spans):
    found = outcomes(otlp(*spans))
    assert [x.warnings + x.blind_spots for x in found] == [()] * len(found)
    assert len({x.id for x in found}) == len(found)
    return [[each.content for each in x.messages if each.content] for x in found]


@pytest.mark.parametrize("apart", [True, False])
@pytest.mark.parametrize("id", ["call_0", ""])
@pytest.mark.parametrize(("lag", "prompt"), [(0.1, None), (0.1, "go"), (1, None)])
def test_two_users_at_once_keep_their_own_results(apart, id, lag, prompt):
    a, b = task("a", id, prompt), task("b", id, prompt)
    assert stories(*requests(a, 1, apart), *requests(b, 1 + lag, apart)) == [
        [prompt or x, f"saw {x}", f"done {x}"] for x in "ab"
    ]


@pytest.mark.parametrize("id", ["call_0", ""])
def test_a_tool_in_a_trace_of_its_own_finds_its_caller(id):
    asking = [requests(task("a", id))[0], requests(task("b", id), 1.1)[0]]
    tools = [ran(3, "b", "saw b", id, trace="x"), ran(4, "a", "saw a", id, trace="y")]
    assert stories(*asking, *tools) == [["a", "saw a"], ["b", "saw b"]]


def test_tasks_that_follow_each_other_in_a_trace_are_a_doubt_for_an_audit():
    found = one(otlp(*requests(task("a"), 1, False), *requests(task("b"), 9, False)))
    assert people(found) == ["a", "b"]
    assert "other tasks share its conversation" in found.blind_spots[0]


@pytest.mark.parametrize("kept", [(0, 1, 2, 3), (0, 3)])
def test_a_later_task_goes_on_with_its_conversation(kept):
    first = task("a")
    later = requests([*(first[at] for at in kept), *task("b")], 9)[-2:]
    assert stories(*requests(first), *later) == [["a", "saw a", "done a", "b", "saw b", "done b"]]


def test_a_history_that_cannot_be_joined_is_a_blind_spot_though_its_calls_are_in_the_file():
    edited = [said("something else"), *task("a")[1:], *task("b", "call_1")]
    _, later = outcomes(otlp(*requests(task("a")), *requests(edited, 9)[-2:]))
    assert "history before this trace (1)" in later.blind_spots[0]


@pytest.mark.parametrize("traces", ["xyz", "ttt"])
def test_the_id_of_a_conversation_sorts_spans_without_content(traces):
    spans = [
        span(at, MODEL | {"gen_ai.conversation.id": name}, trace=trace)
        for at, name, trace in zip((1, 2, 3), "aba", traces, strict=True)
    ]
    assert [len(each.usage) for each in outcomes(otlp(*spans))] == [2, 1]


@pytest.mark.parametrize("lost", [(), (2,), (2, 3)])
@pytest.mark.parametrize("id", ["call_0", ""])
def test_a_loop_without_useful_ids_counts_each_call_once(id, lost):
    steps = [each for at in range(6) for each in (asks((id, "a")), told(id, str(at)))]
    spans = requests([said("go"), *steps, said("done", "assistant")])
    kept = (each for at, each in enumerate(spans) if at not in lost)
    assert stories(*kept) == [["go", *"012345", "done"]]


def test_a_file_that_begins_in_the_middle_of_a_task_is_a_warning():
    assert "calls count twice" in one(otlp(requests(task("a"))[1])).warnings[0]


BOTH = [said("go"), asks(("1", "a"), ("2", "b")), told("1", "saw a"), told("2", "saw b")]


@pytest.mark.parametrize("places", ["ba", ("", "")])
def test_parallel_spans_without_ids_get_their_own_results(places):
    spans = requests([*BOTH, said("done", "assistant")], apart=False)
    tools = [ran(3, places[0], "saw b"), ran(3.1, places[1], "saw a")]
    assert stories(*spans, *tools) == [["go", "saw a", "saw b", "done"]]
    assert bool(one(otlp(spans[0], *tools)).warnings) == (not places[0])


@pytest.mark.parametrize("ids", [("", ""), ("own 1", "own 2"), ("2", "1")])
def test_a_reply_that_is_not_recorded_is_paired_with_its_spans(ids):
    first = span(1, MODEL | {"gen_ai.input.messages": BOTH[:1]})
    tools = [ran(2, "b", "saw b", ids[0]), ran(2.1, "a", "saw a", ids[1])]
    found = one(otlp(first, *tools, chat_span(3, BOTH, said("done", "assistant"))))
    assert [json.loads(each.arguments)["at"] for each in calls(found)] == ["b", "a"]
    assert [text for text, _ in results(found)] == ["saw b", "saw a"]


@pytest.mark.parametrize("failed", [True, False])
@pytest.mark.parametrize("has_span", [True, False])
@pytest.mark.parametrize("shape", range(6))
def test_a_result_keeps_its_error_flag(shape, has_span, failed):
    status, kind = ("error", "error-text") if failed else ("success", "text")
    result = [
        content("user", {"type": "tool_result", "id": "1", "content": "x", "is_error": failed}),
        content("tool", {"type": "tool-result", "id": "1", "output": {"type": kind, "value": "x"}}),
        content("user", {"toolResult": {"toolUseId": "1", "content": "x", "status": status}}),
        content("user", {"functionResponse": {"response": {status: "x"}}}),
        {"role": "tool", "tool_call_id": "1", "content": "x", "status": status},
        told("1", json.dumps({"content": [], "isError": failed})),
    ][shape]
    spans = requests([said("go"), asks(("1", "a")), result, said("no", "assistant")], apart=False)
    found = one(otlp(*spans, *[ran(3, "a", "x", "1")] * has_span))
    assert [flag for _, flag in results(found)] == [failed]


def two_tasks(exported, content):  # noqa: F811
    script = [call("deploy"), call("run_tests", passing=True), "tested", call("deploy"), "done"]
    agent = exported(Agent(ScriptedModel(script), tools=recordings.TOOLS, rules=[RULE]), content)
    agent.run_sync("ship", history=agent.run_sync("go").messages)
    return exported.path


def test_our_own_conversation_is_audited_as_it_ran(exported, tmp_path):  # noqa: F811
    path, config = two_tasks(exported, True), tmp_path / "rules.yaml"

    def audited(tool):
        config.write_text(f"agent: {{rules: [{{name: first, tool: deploy, requires: {tool}}}]}}")
        return replay(path, config=config)

    (found,) = audited("run_tests")
    assert (found.tool_calls, found.violations) == (("deploy", "run_tests", "deploy"), ())
    with pytest.warns(UserWarning, match="which no recording calls"):
        (found,) = audited("read")
    assert [each.turn for each in found.violations] == [4]


def test_our_own_later_task_without_content_says_that_it_had_a_history(exported):  # noqa: F811
    _, later = outcomes(two_tasks(exported, False).read_text())
    assert "history before this trace (2)" in later.blind_spots[-1]
