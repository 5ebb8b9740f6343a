"""`ScriptedModel.from_recording`."""

import json

import pytest
from attrs import evolve

from fsm_agent import Agent, Limits, Message, Rule, ToolCall, Usage, events, replay
from fsm_agent.conversation.messages import Native
from fsm_agent.errors import InputError, JournalError, TranscriptError
from fsm_agent.providers import ModelError, Reply
from fsm_agent.testing import ScriptedModel, call, run_virtual
from fsm_agent.transcripts import recording
from tests.release import observations
from tests.transcripts import examples
from tests.transcripts.examples import assistant, jsonl
from tests.transcripts.recordings import (
    TOOLS,
    agent,
    chat,
    journal,
    lines_of,
    log,
    rewrite,
    turn,
)

from_recording = ScriptedModel.from_recording
READ, DEPLOY = turn(("read", "locked")), turn(("deploy", "done"))


def played(model, tools=TOOLS, on_event=None, **options):
    """The result of each prompt."""
    today, history, results = Agent(model, tools=tools, **options), model.history, []
    for prompt in model.prompts:
        run = today.run(prompt, history=history, steering_source=model.steering, on_event=on_event)
        results.append(run_virtual(run))
        history = results[-1].messages
    return results


def replies(messages):
    return [each for each in messages if each.role == "assistant"]


def told(messages):
    return [x.content or x.tool_calls[0].name for x in messages if x.role != "tool"]


def test_a_new_rule_is_tried_on_the_recorded_calls(tmp_path):
    before = journal(tmp_path, [call("deploy"), "done"])
    rule = Rule("tested", "deploy", requires="run_tests")
    (after,) = played(from_recording(before.journal), rules=[rule])
    assert (before.violations, [each.rule for each in after.violations]) == ([], ["tested"])


def test_a_reply_is_played_as_the_model_gave_it(tmp_path):
    calls = [ToolCall("a", "read", '{ "name":"é" }'), ToolCall("b", "functions.read", "{}")]
    usage = Usage(100, 20, 10, reasoning_tokens=5)
    script = [
        Reply(Message("assistant", "Look.", tool_calls=calls), usage=usage),
        Reply(Message("assistant", "Half"), "length", usage),
    ]
    before, heard = journal(tmp_path, script), []
    (after,) = played(from_recording(before.journal), on_event=heard.append)
    assert (after.messages, after.usage) == (before.messages, usage + usage)
    assert after.stop_reason == before.stop_reason != "completed"
    repaired = [each.written for each in heard if isinstance(each, events.CallRepaired)]
    assert repaired == calls[1:]


@pytest.mark.parametrize(
    "data",
    [
        [{"type": "thinking", "thinking": "Hm.", "signature": "x"}, {"type": "text", "text": "a"}],
        [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "id": "x"},
            {"type": "message", "content": [{"text": "a"}]},
        ],
        {"reasoning_content": "Hm.", "calls": [None]},
        {"thinking": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Hm."}, {"data": "x"}]},
    ],
)
def test_reasoning_streams_again(tmp_path, data):
    reply, heard = Message("assistant", "a", native=Native("some/model", data)), []
    path = journal(tmp_path, [Reply(reply)]).journal
    (after,) = played(from_recording(path), on_event=heard.append)
    assert [each.text for each in heard if isinstance(each, events.ReasoningDelta)] == ["Hm."]
    assert after.messages[-1] == reply


@pytest.mark.parametrize("name", examples.EXAMPLES)
def test_each_format_plays(tmp_path, name):
    (transcript,) = examples.read(tmp_path, examples.EXAMPLES[name])
    model = from_recording(tmp_path / "run.json", then="The end.")
    (result,) = played(model)
    wanted = [  # today's agent takes reasoning out of a reply's text
        evolve(each, content=each.content.removeprefix("<thinking>hm</thinking>"))
        for each in replies(transcript.messages)
    ]
    assert (model.prompt, replies(result.messages)[: len(wanted)]) == ("go", wanted)


RELEASED = sorted(observations.SAVED.glob("journals/*.jsonl"))


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_each_released_journal_plays(path):
    if path.stem == "overspent":  # its only reply was cut off
        with pytest.raises(InputError, match="has no reply"):
            from_recording(path)
        return
    output = observations.Verdict if path.stem == "typed" else None
    results = played(
        from_recording(path), observations.tools(), approve=lambda _: True, output=output
    )

    def gist(messages):
        people = [each.content for each in messages if each.from_person]
        written = [(x.content, [y.arguments for y in x.tool_calls]) for x in replies(messages)]
        return people, written

    assert gist(results[-1].messages) == gist(replay(path).result.messages)


@pytest.mark.parametrize(("failures", "seconds"), [(True, 30), (False, 0)])
def test_failures_are_played_unless_left_out(tmp_path, failures, seconds):
    script = [ModelError("Busy", "retry", retry_after=30), "done"]
    run_virtual(agent(script).run("go", journal=tmp_path / "run"))
    (after,) = played(from_recording(tmp_path / "run", failures=failures))
    assert (after.text, round(after.seconds)) == ("done", seconds)


def test_a_fatal_failure_ends_the_run_again(tmp_path):
    before = journal(tmp_path, [call("read"), ModelError("No credit.")])
    assert played(from_recording(before.journal))[0].error == "No credit."


def test_a_journal_plays_through_its_pause(tmp_path):
    first = agent([call("wipe"), call("read"), "done"])
    paused = first.run_sync("go", journal=tmp_path / "run")
    before = first.resume_sync(paused.journal, approve=[paused.pending[0].id])
    today = Agent(model := from_recording(before.journal), tools=TOOLS)
    again = today.run_sync(model.prompt)
    assert again.pending == paused.pending
    assert today.resume_sync(again, approve=[again.pending[0].id]).messages == before.messages


def test_the_history_keeps_what_the_rules_had_seen(tmp_path):
    rules = [Rule("once", "deploy", at_most=1)]
    first = agent([call("deploy"), "done"] * 2, rules=rules, system="Old.")
    earlier = first.run_sync("one").messages
    first.run_sync("two", history=earlier, journal=tmp_path / "run")
    model = from_recording(tmp_path / "run")
    assert (model.prompt, list(model.history)) == ("two", earlier[1:])
    assert [each.rule for each in played(model, rules=rules)[0].violations] == ["once"]


def test_a_run_that_went_on_from_its_history_has_no_prompt(tmp_path):
    cut = agent([call("read")], limits=Limits(iterations=1)).run_sync("go")
    before = agent(["done"]).run_sync(history=cut.messages, journal=tmp_path / "run")
    model = from_recording(before.journal)
    assert (model.prompt, played(model)[0].messages) == (None, before.messages)


def test_a_recording_that_runs_out_says_what_to_do(tmp_path):
    path = journal(tmp_path, [call("read")], limits=Limits(iterations=2)).journal
    (result,) = played(from_recording(path))
    assert result.stop_reason == "error"
    assert f"{path} has 2 replies to this prompt" in result.error
    assert 'then="Done."' in result.error
    assert played(from_recording(path, then="Done."))[0].text == "Done."


TALK = chat("yes", READ, READ, assistant("one"), "yes", DEPLOY, assistant("two"))


def test_each_prompt_gets_its_own_replies(tmp_path):
    path = log(tmp_path, TALK)
    assert [each.text for each in played(from_recording(path))] == ["one", "two"]
    shorter = played(from_recording(path), limits=Limits(iterations=1))
    assert told(shorter[-1].messages) == ["yes", "read", "yes", "deploy"]


def test_a_run_that_goes_on_longer_takes_no_reply_of_the_next_prompt(tmp_path):
    def check(text):
        if text == "one":
            raise ValueError("Say more.")

    results = played(from_recording(log(tmp_path, TALK), then="More."), check_output=check)
    assert [each.text for each in results] == ["More.", "two"]


def test_prompts_may_be_skipped_or_reworded(tmp_path):
    path = log(tmp_path, chat(*(x for n in "123" for x in (f"ask {n}", assistant(n)))))
    today = Agent(from_recording(path))
    assert [today.run_sync(each).text for each in ("ask 2", "other words")] == ["2", "3"]


def test_a_message_in_mid_work_is_steering(tmp_path):
    path = log(tmp_path, chat("go", READ, "on", DEPLOY, assistant("one"), "on", assistant("two")))
    whole = ["go", "read", "on", "deploy", "one", "on", "two"]
    assert told(played(from_recording(path))[-1].messages) == whole
    assert Agent(from_recording(path), tools=TOOLS).run_sync("go").text == "one"


def test_a_greeting_is_history_and_a_remark_is_no_answer(tmp_path):
    parts = (assistant("Hello"), "a", "b", assistant("Let me see"), READ, assistant("done"))
    model = from_recording(log(tmp_path, chat(*parts)))
    assert (model.prompts, told(model.history)) == (["a\n\nb"], ["Hello"])
    assert played(model)[0].text == "done"


def test_a_transcript_with_no_prompt_plays_with_its_usage(tmp_path):
    usage = {"prompt_tokens": 70, "completion_tokens": 3}
    model = from_recording(log(tmp_path, chat(assistant("done", usage=usage))))
    assert (model.prompt, played(model)[0].usage) == ("Go on.", Usage(70, 3))


def test_one_run_of_several_is_chosen(tmp_path):
    path = log(tmp_path, *(chat(f"ask {at}", READ, id=id) for at, id in enumerate("abb")))
    assert [from_recording(path, run=x).prompt for x in ("a", 0, 2)] == ["ask 0", "ask 0", "ask 2"]
    for run, words in [
        (None, "several runs. Pass run= with an index or an id (0: 'a', 1: 'b', 2: 'b')."),
        ("b", "several runs with the id 'b'. Pass run= with an index or an id (1: 'b', 2: 'b')."),
        ("c", "no run 'c' among 3 runs"),
        (3, "no run 3 among 3 runs"),
    ]:
        with pytest.raises(InputError) as raised:
            from_recording(path, run=run)
        assert words in str(raised.value)


def test_journals_are_chosen_from_a_folder_or_a_joined_file(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    paths = [journal(folder, [name], name=name).journal for name in "ab"]
    (joined := tmp_path / "all").write_bytes(b"".join(each.read_bytes() for each in paths))
    (folder / "README").write_text("Not a log.")
    for path in (folder, joined):
        for run in (1, replay(joined)[1].id):
            assert played(from_recording(path, run=run))[0].text == "b"


def test_a_readers_warning_is_an_error_unless_accepted(tmp_path, monkeypatch):
    (whole,) = examples.read(tmp_path, examples.CHAT)
    doubtful = evolve(whole, warnings=("run.json, line 1: calls were left out.",))
    monkeypatch.setattr(recording, "read_transcripts", lambda path: [doubtful])
    with pytest.raises(TranscriptError, match=r"line 1: calls were left out\..*strict=False"):
        from_recording("run.json")
    assert from_recording("run.json", strict=False).prompt == "go"


@pytest.mark.parametrize("run", [None, 0])
def test_a_broken_line_of_a_session_is_an_error_unless_accepted(tmp_path, run):
    lines = jsonl(examples.CLAUDE).splitlines(keepends=True)
    (path := tmp_path / "run").write_text("".join([*lines[:2], '{"type": oops}\n', *lines[2:]]))
    with pytest.raises(TranscriptError, match=r"line 3.*strict=False"):
        from_recording(path, run=run)
    assert from_recording(path, run=run, strict=False).prompt == "go"


def test_another_runs_damage_does_not_matter(tmp_path):
    path = log(tmp_path, {"messages": [7]}, chat("go", READ, id="a"), {"messages": [7]})
    assert from_recording(path, run="a").prompt == "go"


def test_an_edited_journal_is_an_error_unless_accepted(tmp_path):
    path = journal(tmp_path, [call("read"), "Ann is 40"]).journal
    lines = lines_of(path)
    rewrite(path, json.loads(json.dumps(lines).replace("Ann", "Someone")))
    with pytest.raises(JournalError, match=r"line \d+ was changed.*strict=False"):
        from_recording(path)
    assert played(from_recording(path, strict=False))[0].text == "Someone is 40"
    rewrite(path, [each for each in lines if each.get("step") != 3])
    with pytest.raises(JournalError, match="step 3 is missing"):
        from_recording(path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "cannot be read: No such file"),
        ("", "holds no records"),
        ("Dear diary", "line 1"),
        ('{"fsm_agent_journal": 99}\n', "format version 99"),
        (json.dumps(chat("go")), "has no reply"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, words):
    if content is not None:
        (tmp_path / "bad").write_text(content)
    with pytest.raises(InputError, match=f"bad.*{words}"):
        from_recording(tmp_path / "bad")


def test_a_result_without_a_journal_is_no_path():
    with pytest.raises(InputError, match="by its path, not as None"):
        from_recording(agent(["done"]).run_sync("go").journal)
