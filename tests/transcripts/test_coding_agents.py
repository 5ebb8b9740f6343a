"""What is particular to the logs of each coding agent, and the costs in any log."""

import pytest

from fsm_agent import Usage, replay
from tests.transcripts import examples as ex
from tests.transcripts.examples import EXAMPLES, assistant, jsonl, text, user
from tests.transcripts.reading import calls, commands, noted, one, outcomes, people, results
from tests.transcripts.recordings import log


@pytest.mark.parametrize(
    ("queued", "typed"),
    [
        ({"prompt": "stop", "commandMode": "prompt"}, ["stop"]),
        ({"prompt": text("stop"), "origin": {"kind": "human"}}, ["stop"]),
        ({"prompt": "stop", "commandMode": "task-notification"}, []),
        ({"prompt": "stop", "origin": {"kind": "peer"}}, []),
    ],
)
def test_a_queued_command_is_a_persons_message_if_a_person_queued_it(queued, typed):
    lines = [
        {"type": "queue-operation", "operation": "enqueue", "sessionId": "s1", "content": "stop"},
        {"type": "attachment", "attachment": {"type": "queued_command", **queued}},
    ]
    found = one(jsonl([*ex.CLAUDE[:-1], *lines, ex.CLAUDE[-1]]))
    assert (people(found), found.messages[-2].content) == (["go", *typed], "stop")


def test_gemini_keeps_the_last_form_of_a_message_that_is_written_again():
    (whole,) = ex.gemini_step("a", "no")
    whole["toolCalls"][0]["status"] = "error"
    begun = {"id": "a", "type": "gemini", "tokens": {"input": 9, "output": 2, "thoughts": 3}}
    found = one(jsonl([ex.GEMINI_HEADER, begun, whole]))
    assert (results(found), found.usage) == ([("no", True)], (Usage(9, 5, reasoning_tokens=3),))


def test_a_notification_to_qwen_is_no_person():
    note = ex.qwen_line(ex.content("user", {"text": "a job ended"}), "n", subtype="notification")
    found = one(jsonl([*EXAMPLES["qwen_code"], note]))
    assert (people(found), found.messages[-1].name) == (["go"], "harness")


def test_an_opencode_stream_has_a_turn_for_each_message_and_adds_the_cache():
    tokens = {"input": 1, "output": 2, "cache": {"read": 10, "write": 100}}
    lines = [
        ex.opencode_line("m1", ex.opencode_tool("a", "", "running")),
        ex.opencode_line("m1", ex.opencode_tool("a", "no", "error")),
        ex.opencode_line("m1", {"type": "step-finish", "tokens": tokens}),
        ex.opencode_line("m2", *text("done")),
    ]
    found = one(jsonl(lines))
    assert (found.format, results(found), found.warnings) == ("opencode", [("no", True)], ())
    assert found.usage == (Usage(111, 2, 10, cache_write_tokens=100), None)


def test_copilot_counts_a_call_that_is_only_started_and_leaves_sub_agents_out():
    inner = ex.event("tool.execution_start", toolCallId="x", toolName="f", parentToolCallId="a")
    found = one(jsonl([*ex.copilot_step("a", "one"), inner, *ex.copilot_step("b", "two")[1:]]))
    assert (commands(found), found.warnings, len(found.blind_spots)) == ("ab", (), 1)


def test_a_cursor_stream_has_each_call_once_without_its_id_among_the_arguments():
    def line(subtype, **more):
        call = {"shellToolCall": {"args": {"command": "a", "toolCallId": "c"}, **more}}
        return {"type": "tool_call", "subtype": subtype, "call_id": "c", "tool_call": call}

    found = one(jsonl([line("started"), line("completed", result={"rejected": {}})]))
    assert [(call.name, call.arguments) for call in calls(found)] == [("shell", '{"command": "a"}')]
    assert results(found) == [('{"rejected": {}}', True)]


def test_grok_leaves_out_synthetic_prompts_and_the_providers_calls():
    more = [
        {"type": "user", "content": "carry on", "synthetic_reason": "reminder"},
        {"type": "backend_tool_call", "kind": {"tool_type": "web_search"}},
    ]
    found = one(jsonl(EXAMPLES["grok"] + more))
    assert (people(found), noted(found, "provider's own"), found.warnings) == (["go"], ["1"], ())


def test_feedback_inside_a_result_of_cline_is_a_persons_message():
    found = one(ex.cline_xml_step("a", "The user denied this operation\n<feedback>no</feedback>"))
    assert (people(found), results(found)[0][1]) == (["no"], True)


@pytest.mark.parametrize("name", ["droid", "gemini_cli/lines", "qwen_code"])
def test_sessions_joined_in_one_file_stay_apart(name):
    first = jsonl(EXAMPLES[name])
    second = first.replace('"s1"', '"t"').replace('"s5"', '"t"').replace('"s6"', '"t"')
    assert [commands(each) for each in outcomes(first + second)] == ["ab", "ab"]


def test_a_shell_call_of_the_responses_api_is_a_call():
    call = {"type": "local_shell_call", "call_id": "c", "action": {"command": "a"}}
    found = one([call, {"type": "function_call_output", "call_id": "c", "output": "one"}])
    assert (commands(found), results(found)) == ("a", [("one", False)])


PRICED = assistant("x", usage={"prompt_tokens": 1, "cost": 0.25})
PI = assistant(text("x"), stopReason="stop", usage={"input": 1, "cost": {"total": 0.25}})
CLINE = assistant("x", metrics={"inputTokens": 1, "cost": 0.25})
OPENCODE = ex.opencode_message("assistant", *text("x"), tokens={"input": 1}, cost=0.25)
COSTS = {
    "openai_chat": [{"messages": [PRICED, user("more"), PRICED]}],
    "pi": [PI, PI],
    "cline": [CLINE, CLINE],
    "opencode": [{"messages": [OPENCODE, OPENCODE]}],
    "claude_code": [*ex.CLAUDE, {"type": "result", "total_cost_usd": 0.5}],
    "swe_agent": [EXAMPLES["swe_agent"] | {"info": {"model_stats": {"instance_cost": 0.5}}}],
    "atif": [EXAMPLES["atif"] | {"final_metrics": {"total_cost_usd": 0.5}}],
    "otel_genai": [
        ex.span(at, {"gen_ai.operation.name": "chat", "gen_ai.usage.cost": 0.25}) for at in (1, 2)
    ],
}


@pytest.mark.parametrize("name", COSTS)
def test_a_recorded_cost_is_the_replays(name, tmp_path):
    (found,) = replay(log(tmp_path, *COSTS[name]))
    assert (found.format, found.usage.dollars) == (name, 0.5)


@pytest.mark.parametrize("cost", [-1, "free", True, float("inf"), float("nan"), {}])
def test_a_cost_that_is_no_amount_is_left_out(cost):
    assert one([assistant("x", usage={"prompt_tokens": 1, "cost": cost})]).dollars == 0
