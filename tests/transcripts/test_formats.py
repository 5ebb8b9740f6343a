import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.formats import FORMATS
from fsm_agent.transcripts.sources import read_transcripts
from fsm_agent.transcripts.transcript import Unreadable, is_unrecorded
from tests import needs
from tests.transcripts import examples as ex
from tests.transcripts.examples import EXAMPLES, assistant, jsonl, text, user
from tests.transcripts.reading import assert_normal, calls, noted, one, outcomes, people, results


def test_every_format_has_an_example():
    assert {name.split("/")[0] for name in EXAMPLES} == {format.name for format in FORMATS}


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_dialect_tells_the_same_story(name):
    example = EXAMPLES[name]
    layouts = [json.dumps(example), json.dumps(example, indent=2)]
    for layout in layouts + ([jsonl(example)] if isinstance(example, list) else []):
        transcript = one(layout)
        assert transcript.format == name.split("/")[0]
        assert transcript.warnings == transcript.blind_spots == ()
        assert people(transcript) == ["go"]
        assert [json.loads(call.arguments) for call in calls(transcript)] == [
            {"command": "a"},
            {"command": "b"},
        ]
        assert results(transcript) == [("one", False), ("two", False)]
        assert (len(transcript.usage), transcript.messages[-1].content) == (3, "done")


@pytest.mark.parametrize("format", [format.name for format in FORMATS])
def test_real_samples_give_their_expected_counts(format):
    needs.shared("transcripts/more-formats")
    (folder,) = needs.shared("transcripts").glob(f"*formats/{format}")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        transcripts = list(read_transcripts(folder / name))
        for transcript, counts in zip(
            transcripts, expected.get("records", [expected]), strict=True
        ):
            assert transcript.format == format
            assert len(transcript.usage) == counts["assistant_turns"]
            assert [call.name for call in calls(transcript)] == counts["tool_names"]
            assert bool(transcript.warnings) == name.startswith("terminus")
            if "input_tokens" in counts:
                used = sum(filter(None, transcript.usage), Usage())
                assert (used.input_tokens, used.output_tokens) == (
                    counts["input_tokens"],
                    counts["output_tokens"],
                )
            assert_normal(transcript)


def test_results_are_paired_by_id_and_put_in_call_order():
    made = [ex.chat_call(id, id) for id in ("x", "y", "y", "z")]
    answers = [("y", "first y"), ("x", "x"), ("y", "second y"), ("w", "stray")]
    later = [user("hurry"), *(ex.chat_result(*answer) for answer in answers)]
    transcript = one([assistant("", tool_calls=made), *later])
    assert [content for content, _ in results(transcript)] == ["x", "first y", "second y", ""]
    assert [is_unrecorded(each) for each in transcript.messages[1:5]] == [False] * 3 + [True]
    assert noted(transcript, "without a call") == noted(transcript, "without a recorded") == ["1"]


def test_a_repeated_id_goes_to_the_nearest_open_call():
    transcript = one([ex.chat_step("a", "")[0], *ex.chat_step("b", "two")])
    assert results(transcript) == [("", False), ("two", False)]


def test_chat_keeps_the_harness_errors_labels_and_old_function_calls():
    messages = [
        user("note", name="harness"),
        assistant(None, function_call={"name": "f", "arguments": "{"}),
        {"role": "function", "name": "f", "content": "no \ud800", "is_error": True},
    ]
    transcript = one({"id": 7, "success": False, "messages": messages})
    assert (transcript.id, transcript.success, people(transcript)) == ("7", False, [])
    assert (calls(transcript)[0].arguments, results(transcript)) == ("{", [("no ?", True)])


def test_anthropic_text_beside_a_result_is_no_person_and_images_stay_distinct():
    def turn(data):
        image = [{"type": "image", "source": {"data": data}}]
        result = {"type": "tool_result", "tool_use_id": "a", "content": image, "is_error": True}
        return [ex.anthropic_step("a", "")[0], user([result, *text("be brief")])]

    transcript = one({"system": "s", "messages": turn("AA") + turn("BB")})
    first, second = results(transcript)
    assert (transcript.messages[0].role, people(transcript)) == ("system", [])
    assert first != second and first[1]


def test_claude_code_joins_a_replys_lines_and_leaves_side_chains_out():
    usage = {"input_tokens": 1, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 100}
    lines = [ex.claude_line(user("go"), "0", timestamp="1970-01-01T00:01:00Z")]
    for at, command in enumerate("ab", 1):
        call, result = ex.anthropic_step(command, command)
        call |= {"id": "same", "usage": usage | {"output_tokens": at}}
        lines += [ex.claude_line(call, f"c{at}", "0"), ex.claude_line(result, f"r{at}", f"c{at}")]
    lines += [
        lines[1],
        ex.claude_line(user("aside"), "s", isSidechain=True),
        ex.claude_line(user("meta"), "m", "r2", isMeta=True),
        ex.claude_line(user(text("[Request interrupted by user]")), "i", "m"),
        {"type": "system", "subtype": "compact_boundary", "parentUuid": None}
        | {"logicalParentUuid": "i"},
        ex.claude_line(assistant(text("done")), "d", "i"),
    ]
    transcript = one(jsonl(lines))
    assert transcript.usage == (Usage(111, 2, 10), None)
    assert (transcript.id, people(transcript), len(calls(transcript))) == ("s1", ["go"], 2)
    assert (transcript.times[0], transcript.compactions) == (60, (1,))
    assert noted(transcript, "side chains") == noted(transcript, "repeated") == ["1"]


def test_turns_abandoned_by_a_rewind_or_a_branch_are_kept_and_noted():
    again = [ex.claude_line(user(prompt), prompt, "u5") for prompt in ("left", "right")]
    transcript = one(jsonl(ex.CLAUDE + again))
    assert (people(transcript), noted(transcript, "rewinds")) == (["go", "left", "right"], ["1"])
    forks = [{"type": "message", "id": id, "parentId": "p", "message": user(id)} for id in "lr"]
    transcript = one(jsonl(ex.PI + forks))
    assert (people(transcript), noted(transcript, "branches")) == (["go", "l", "r"], ["1"])


def test_codex_counts_a_prompt_once_whichever_streams_have_it():
    def item(message):
        return ex.codex_line("response_item", type="message", **message)

    def shown(message):
        return ex.codex_line("event_msg", type="user_message", message=message)

    usage = {"input_tokens": 9, "cached_input_tokens": 4, "output_tokens": 2}
    lines = [
        *(item(user("<environment_context>")), item(user("both")), shown("both")),
        item(assistant("1")),
        ex.codex_line("event_msg", type="agent_message", message="1"),
        ex.codex_line("event_msg", type="token_count", info={"last_token_usage": usage}),
        shown("display only"),
        ex.codex_line("response_item", type="custom_tool_call", name="patch", input="*** x"),
        ex.codex_line("novelty"),
    ]
    transcript = one(jsonl(lines))
    assert people(transcript) == ["both", "display only"]
    assert (transcript.usage, calls(transcript)[0].arguments) == ((Usage(9, 2, 4), None), "*** x")
    assert noted(transcript, "novelty") == ["1"]


def test_hermes_tags_count_only_where_the_model_meant_them():
    tag = '<tool_call>{"name": "%s", "arguments": {}}</tool_call>'
    broken = "<tool_call>{'name': 'quoted', 'arguments': {}}</tool_call>"
    turns = [
        ex.said("system", tag % "example"),
        ex.said("gpt", f"<think>{tag % 'mused'}</think>{broken}{tag % 'real'}"),
        ex.said("tool", "<tool_response>1</tool_response><tool_response>2</tool_response>"),
    ]
    transcript = one({"conversations": turns})
    assert [call.name for call in calls(transcript)] == ["quoted", "real"]
    assert results(transcript) == [("1", False), ("2", False)]


def test_swe_agent_without_a_history_is_read_from_its_steps():
    steps = [{"action": "open a.py\n", "observation": "1: x", "thought": "look"}]
    transcript = one({"environment": "main", "trajectory": steps})
    assert (calls(transcript)[0].name, results(transcript)) == ("open", [("1: x", False)])


def test_mini_swe_agent_makes_no_call_of_a_format_error():
    block = "```bash\nls\n```\n"
    messages = [user("go"), assistant(block * 2), user("One block, please."), assistant(block)]
    transcript = one([*messages, user("<returncode>0</returncode>")])
    assert transcript.format == "mini_swe_agent"
    assert (len(calls(transcript)), people(transcript)) == (1, ["go"])


def test_openhands_pairs_text_mode_by_cause_and_groups_by_response():
    seen = {"source": "agent", "observation": "run", "cause": 4, "content": "no"}
    transcript = one([ex.action(4, "run", command="x"), seen | {"extras": {"exit_code": 2}}])
    assert (calls(transcript)[0].name, results(transcript)) == ("run", [("no", True)])
    both = [ex.sdk_step(command, "")[0] | {"llm_response_id": "r"} for command in "ab"]
    error = {"kind": "AgentErrorEvent", "source": "agent", "tool_call_id": "b", "error": "bad"}
    transcript = one([*both, error])
    assert (len(transcript.usage), results(transcript)) == (1, [("", False), ("bad", True)])


def test_atif_shares_one_observation_and_notes_a_continuation():
    seen = {"results": [{"content": "screen"}]}
    steps = [
        ex.atif_step("agent", tool_calls=[ex.atif_call(id) for id in "ab"], observation=seen),
        ex.atif_step("agent", "{}", observation=seen),
    ]
    transcript = one({"agent": {}, "steps": steps, "continued_trajectory_ref": "next.json"})
    assert (results(transcript), people(transcript)) == ([("screen", False)] * 2, [])
    assert noted(transcript, "next.json") == ["1"]


def test_a_pydantic_ai_retry_is_a_failed_result_only_if_it_names_a_tool():
    named = ex.parts("request", "retry-prompt", content=[1], tool_name="bash", tool_call_id="a")
    unnamed = ex.parts("request", "retry-prompt", content="again", tool_call_id="made up")
    transcript = one([ex.pydantic_step("a", "")[0], named, unnamed])
    assert (results(transcript), transcript.messages[-1].name) == ([("[1]", True)], "harness")


def test_langchain_keeps_invalid_calls():
    reply = {"type": "ai", "content": "", "invalid_tool_calls": [{"name": "f", "args": "{x"}]}
    transcript = one([reply, {"type": "tool", "content": "bad", "status": "error"}])
    assert (calls(transcript)[0].arguments, results(transcript)) == ("{x", [("bad", True)])


def test_the_case_of_a_role_does_not_matter():
    assert people(one([{"role": "USER", "content": "go"}])) == ["go"]
    assert people(one([ex.said("Human ", "go")])) == ["go"]


def test_a_wrong_type_is_named_with_its_path():
    (outcome,) = outcomes({"messages": [user("go"), assistant("", tool_calls=[{"function": 3}])]})
    cause = "messages[1].tool_calls[0].function should be an object, not a number."
    assert str(outcome) == f"f, line 1: read as openai_chat, {cause}"


def test_messages_of_a_format_that_is_not_known_are_refused_and_not_read_as_empty():
    (outcome,) = outcomes({"history": [{"role": "user", "parts": [{"text": "go"}]}]})
    assert "unknown format" in outcome.cause


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def assert_read_or_refused(content):
    found = outcomes(content)
    assert found
    for outcome in found:
        if isinstance(outcome, Unreadable):
            assert outcome.cause.encode()
        else:
            assert_normal(outcome)


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_field_may_have_each_wrong_type(name):
    example = copy.deepcopy(EXAMPLES[name])
    for holder, key in list(places(example)):
        original = holder[key]
        for holder[key] in (None, True, -1, "", [[]], {"": {}}):
            assert_read_or_refused(example)
        holder[key] = original


KEYS = {key for _, key in places(EXAMPLES) if isinstance(key, str)}
MORE = {"timestamp", "usage", "input_tokens", "extra", "metrics", "tool", "system", "reward"}
WORDS = st.sampled_from(sorted(KEYS | MORE))
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=6,
)


@settings(max_examples=300)
@given(st.sampled_from(sorted(EXAMPLES)), st.booleans(), st.data())
def test_junk_anywhere_is_read_or_refused(name, by_line, data):
    example = copy.deepcopy(EXAMPLES[name])
    for _ in range(3):
        spots = list(places(example))
        holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        holder[data.draw(WORDS | st.just(key)) if isinstance(holder, dict) else key] = data.draw(
            JUNK
        )
    assert_read_or_refused(jsonl(example) if by_line and isinstance(example, list) else example)
