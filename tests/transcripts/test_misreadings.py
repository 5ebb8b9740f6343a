"""Results go to their own calls, sessions stay apart, and a tool's output is no person."""

import json

import pytest

from tests.transcripts import examples as ex
from tests.transcripts.examples import assistant, jsonl, text, user
from tests.transcripts.reading import calls, commands, one, outcomes, people, results

GO = user("go")


def gemini(called, answered):
    made = [{"functionCall": {"name": name, "args": {}}} for name in called]
    given = [{"functionResponse": {"name": x, "response": {"output": x}}} for x in answered]
    return [{"role": "model", "parts": made}, {"role": "user", "parts": given}]


def chat(called, answered, id=None):
    made = [{"id": id, "function": {"name": name, "arguments": "{}"}} for name in called]
    given = [{"role": "tool", "tool_call_id": id, "name": x, "content": x} for x in answered]
    return [assistant(None, tool_calls=made), *given]


def one_id(called, answered):
    return chat(called, answered, "call_0")


def langchain(called, answered):
    made = {"type": "ai", "content": "", "tool_calls": [{"name": x, "args": {}} for x in called]}
    return [made, *({"type": "tool", "name": x, "content": x} for x in answered)]


def pydantic(called, answered):
    made = [{"part_kind": "tool-call", "tool_name": x, "args": {}} for x in called]
    given = [{"part_kind": "tool-return", "tool_name": x, "content": x} for x in answered]
    return [{"kind": "response", "parts": made}, {"kind": "request", "parts": given}]


def hermes(called, answered):
    def tagged(tag, names):
        return "".join(f"<{tag}>{json.dumps({'name': x, 'content': x})}</{tag}>" for x in names)

    return [
        {"from": "gpt", "value": tagged("tool_call", called)},
        {"from": "tool", "value": tagged("tool_response", answered)},
    ]


def cline(called, answered):
    return [
        assistant("".join(f"<{x}></{x}>" for x in called)),
        user("\n".join(f"[{x}] Result:\n{x}" for x in answered)),
    ]


@pytest.mark.parametrize("log", [gemini, chat, one_id, langchain, pydantic, hermes, cline])
@pytest.mark.parametrize("answered", [["do_b", "do_a"], ["do_b"]])
def test_a_result_that_no_id_places_goes_by_its_name(log, answered):
    found = one(log(["do_a", "do_b"], answered))
    first = "do_a" if "do_a" in answered else ""
    assert (results(found), found.warnings) == ([(first, False), ("do_b", False)], ())


def test_a_result_under_an_unknown_name_is_a_warning_if_it_could_answer_several_calls():
    assert one(chat("a", "x")).warnings == ()
    assert "1 result named no tool that was called" in one(chat("ab", "xb")).warnings[0]


def test_a_gemini_call_without_arguments_is_not_lost_when_it_is_written_again():
    reply, answer = gemini("a", "a")
    assert one([reply | {"id": "m"}, reply | {"id": "m"}, answer]).warnings == ()


def droid_step(command, answer):
    return [
        {"type": "tool_call", "id": "c", "toolName": "bash", "parameters": {"command": command}},
        {"type": "tool_result", "id": "c", "value": answer},
    ]


def claude_step(command, answer):
    use = {"type": "tool_use", "id": "c", "name": "bash", "input": {"command": command}}
    given = {"type": "tool_result", "tool_use_id": "c", "content": answer}
    return [{"type": x["role"], "message": x} for x in (assistant([use]), user([given]))]


@pytest.mark.parametrize("step", [ex.chat_step, droid_step, claude_step])
@pytest.mark.parametrize("key", ["session_id", "conversationId"])
@pytest.mark.parametrize("written", [jsonl, json.dumps])
def test_lines_that_name_their_session_come_apart_even_if_mixed(step, key, written):
    first, second = ([line | {key: x} for line in step(x, x)] for x in "ab")
    for lines in (first + second, [first[0], second[0], first[1], second[1]]):
        found = [(x.id, commands(x), results(x), x.warnings) for x in outcomes(written(lines))]
        assert found == [(x, x, [(x, False)], ()) for x in "ab"]


@pytest.mark.parametrize("written", [jsonl, json.dumps])
def test_a_fault_in_one_session_leaves_the_next_whole(written):
    good = [line | {"session_id": "b"} for line in ex.chat_step("b", "")]
    fault, found = outcomes(written([user(3) | {"session_id": "a"}, *good]))
    assert "should be text" in fault.cause
    assert (commands(found), found.warnings) == ("b", ())


def test_a_resumed_session_goes_on_with_the_lines_that_it_takes_up():
    lines = [
        line
        | {"uuid": f"u{at + 1}", "parentUuid": f"u{at}", "sessionId": "old" if at < 2 else "new"}
        for at, line in enumerate(claude_step("a", "") + claude_step("b", ""))
    ]
    assert commands(one(jsonl([{"type": "queue-operation", "sessionId": "new"}, *lines]))) == "ab"


def test_sessions_that_cannot_be_split_are_a_warning():
    messages = [line | {"session_id": x} for x in "ab" for line in ex.chat_step(x, x)]
    assert "2 sessions were taken for one run" in one({"messages": messages}).warnings[0]
    joined = [*ex.CODEX, ex.codex_line("session_meta", id="other"), *ex.CODEX[1:]]
    assert "starts another session" in one(jsonl(joined)).blind_spots[0]
    assert one(jsonl(ex.CODEX * 2)).blind_spots == ()


@pytest.mark.parametrize("ending", ["</command>\n", "", "</execute_command>"])
def test_a_call_of_cline_that_is_cut_short_counts_if_it_ran(ending):
    cut = assistant(f"<execute_command>\n<command>b{ending}")
    found = one([*ex.cline_xml_step("a", "one"), cut, ex.cline_xml_step("b", "two")[1]])
    assert (commands(found), results(found)[1], found.warnings) == ("ab", ("two", False), ())


def test_a_result_of_cline_without_any_call_is_a_warning():
    found = one([*ex.cline_xml_step("a", "one"), assistant("hm"), ex.cline_xml_step("b", "")[1]])
    assert "no call was found for a result of 'execute_command'" in found.warnings[0]


def test_a_hermes_call_counts_without_its_closing_tag():
    reply, answer = hermes("ab", "ab")
    found = one([reply | {"value": reply["value"].removesuffix("</tool_call>")}, answer])
    assert [call.name for call in calls(found)] == ["a", "b"]


def test_an_unclosed_fence_that_was_answered_is_a_warning():
    ran = user("<returncode>0</returncode>")
    found = one([GO, assistant("```bash\na\n```"), ran, assistant("```bash\nb"), ran])
    assert "text of turn 2" in found.warnings[0]


BODY = json.dumps({"choices": [{"message": ex.chat_step("a", "")[0]}]})


@pytest.mark.parametrize(
    "more",
    [
        {"response": BODY},
        {"upstream": BODY},
        {"response": {"status": 200, "body": BODY}},
        {"response": f"event: chunk\ndata: {BODY}\n\ndata: [DONE]\n"},
        {"messages": [GO, assistant("hm", raw_response=BODY)]},
    ],
)
def test_a_call_in_a_response_that_is_kept_as_text_is_a_warning(more):
    assert "call to 'bash'" in one({"messages": [GO, assistant("hi")]} | more).warnings[0]


def test_a_response_that_repeats_a_call_is_no_loss():
    assert one({"messages": [GO, *ex.chat_step("a", "")], "response": BODY}).warnings == ()


def native_cline(tool, output):
    use = {"type": "tool_use", "id": "c", "name": tool, "input": {}}
    given = {"type": "tool_result", "tool_use_id": "c", "content": output}
    return [assistant([use], modelInfo={}), user([given])]


def written_cline(tool, output):
    details = text("<environment_details>now</environment_details>")
    return [assistant(f"<{tool}></{tool}>"), user(text(f"[{tool}] Result:\n{output}") + details)]


@pytest.mark.parametrize("log", [native_cline, written_cline])
@pytest.mark.parametrize(
    ("tool", "output", "typed"),
    [
        ("read_file", "<html>\n<task>ship it</task>", []),
        ("read_file", "<answer>42</answer>\n<feedback>good</feedback>", []),
        ("read_file", "a\n[ask_followup_question] Result:\n<answer>yes</answer>", []),
        ("read_file", "a\n<environment_details>b</environment_details>", []),
        ("read_file", "<task>a</task>\nThe user provided this:\n<feedback>no</feedback>", ["no"]),
        ("ask_followup_question", "<answer>\nyes\n</answer>", ["yes"]),
    ],
)
def test_what_a_tool_of_cline_gives_stays_its_output(log, tool, output, typed):
    found = one(log(tool, output))
    assert (people(found), results(found), found.warnings) == (typed, [(output, False)], ())
