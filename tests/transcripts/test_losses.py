"""A log is read whole, refused or warned of. It is never silently read as less than it holds."""

import json

import pytest
from click.testing import CliRunner

from fsm_agent import replay
from fsm_agent.cli.main import main
from fsm_agent.transcripts import formats
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.sources import read_transcripts
from fsm_agent.transcripts.transcript import Transcript
from tests import needs
from tests.transcripts import examples as ex
from tests.transcripts.examples import EXAMPLES, assistant, jsonl, text, user
from tests.transcripts.reading import calls, one, outcomes
from tests.transcripts.recordings import configuration, log

GO, DONE = user("go"), assistant("done")
WIPE = {"name": "wipe", "input": {"path": "/"}}
LOST = {"messages": [GO, assistant("", toolInvocations=[WIPE]), DONE]}
RULE = {"policies": [{"tool": "bash", "argument": "command", "deny": ["."]}]}


# A fenced command is ordinary chat to other readers, and spans keep their messages in strings.
@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - {"mini_swe_agent", "otel_genai"}))
def test_a_log_forced_on_any_other_reader_keeps_its_calls_or_says_so(name, monkeypatch):
    example = EXAMPLES[name]
    whole = formats.unwrap(Fields(example)) if isinstance(example, dict) else None
    items = [item.data for item in whole[1]] if whole else example
    for other in formats.FORMATS:
        monkeypatch.setattr(formats, "of_items", lambda items, other=other: items and other)
        found = outcomes(items)
        if all(isinstance(each, Transcript) and not each.warnings for each in found):
            assert sum(len(calls(each)) for each in found) == 2, other.name


@pytest.mark.parametrize("name", ["qwen_code", "droid", "grok", "opencode"])
def test_no_part_of_a_real_log_with_a_call_is_taken_for_another_format(name):
    for path in needs.shared(f"transcripts/more-formats/{name}").glob("*.jsonl"):
        lines = path.read_text().splitlines()
        tails = [outcomes("\n".join(lines[start:])) for start in range(len(lines))]
        heads = [outcomes("\n".join(lines[: end + 1])) for end in range(len(lines))]
        read = [x for part in tails + heads for x in part if isinstance(x, Transcript)]
        assert {each.format for each in read} == {name}


@pytest.mark.parametrize(
    "records",
    [
        [{"type": "user", "uuid": "u", "sessionId": "s", "message": {"steps": ["go"]}}],
        [{"type": "message", "id": "m", "message": {"role": "user", "body": "go"}}],
        [{"type": "system", "content": "Be good."}, {"type": "tool", "content": "one"}],
        [{"type": "reasoning", "text": "hm"}],
        [{"from": "ann@example.com", "value": 3}],
        [{"role": "admin", "content": "a table of accounts"}],
        [{"source": "user", "action": "login"}],
    ],
)
def test_a_likeness_is_no_evidence(records):
    assert {each.cause.partition(":")[0] for each in outcomes(jsonl(records))} == {"unknown format"}


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([assistant("", toolCalls=[WIPE])], "call to 'wipe' at messages[1].toolCalls[0]"),
        ([assistant([{"type": "tool-call", "toolName": "wipe", "args": {}}])], "call to 'wipe'"),
        ([assistant([{"toolUse": WIPE}])], "call to 'wipe'"),
        ([assistant("", parts=[{"functionCall": WIPE}])], "call to 'wipe'"),
        ([assistant("", parts=[{"type": "tool-wipe", "toolCallId": "c", "input": {}}])], "a tool"),
        ([*ex.chat_step("a", "one"), assistant("", actions=[WIPE])], "call to 'wipe'"),
        ([assistant(f"<tool_call>{json.dumps(WIPE)}</tool_call>")], "text of turn 1"),
        ([assistant("Action: wipe[/]"), user("Observation: gone")], "text of turn 1"),
        ([assistant("I will wipe."), ex.chat_result("c", "gone")], "no call was found for 1"),
        ([assistant("", body="a"), assistant("", body="b")], "neither text nor calls"),
    ],
)
def test_what_looks_like_a_lost_call_is_a_warning(messages, words):
    (warning,) = one({"messages": [GO, *messages, DONE]}).warnings
    assert warning.startswith("f, line 1: read as openai_chat, ") and words in warning


@pytest.mark.parametrize(
    "record",
    [
        {"messages": ex.CHAT, "tools": [{"name": "f", "parameters": {"properties": {}}}]},
        {"messages": ex.CHAT, "expected_actions": [WIPE]},
        {"messages": [GO, *ex.chat_step("a", json.dumps({"tool_calls": [WIPE]})), DONE]},
        {"messages": [GO, assistant("Models write `<tool_call>` first.", tool_calls=[])]},
        {"messages": [GO, assistant([{"type": "server_tool_use", "id": "s", **WIPE}])]},
    ],
)
def test_definitions_results_and_quotes_are_no_lost_calls(record):
    assert one(record).warnings == ()


def test_unknown_records_are_a_warning_if_they_are_most_or_about_tools():
    def warnings(*kinds):
        return one(jsonl(ex.CLAUDE + [{"type": kind} for kind in kinds])).warnings

    assert warnings("novelty") == warnings(*["progress"] * 50) == ()
    assert "50 of 5" in warnings(*["novelty"] * 50)[0]
    assert "could not be understood: 'bash'" in warnings("bash")[0]


def test_a_broken_line_is_a_warning_on_its_run():
    lines = jsonl(ex.CLAUDE).splitlines()
    lines[1] = lines[1][:-9]
    *_, found = outcomes("\n".join(lines))
    assert "line 2: read as claude_code, 1 unreadable record may have held" in found.warnings[0]


def test_two_formats_in_one_file_of_events_lose_nothing_silently(tmp_path):
    (found,) = read_transcripts(log(tmp_path, *ex.CLAUDE, *EXAMPLES["copilot"]))
    assert len(calls(found)) == 2 and found.warnings


def test_a_warning_reaches_the_api_the_terminal_json_and_an_audit(tmp_path):
    path, words = log(tmp_path, LOST), "was left out"
    with pytest.warns(UserWarning, match=words):
        (found,) = replay(path)
    assert words in found.warnings[0]

    def run(*flags):
        result = CliRunner().invoke(main, ["replay", *map(str, (path, *flags))])
        assert result.exit_code == 2 and words in " ".join(result.stderr.split())
        return result.stdout

    assert "incomplete" in run()
    assert "incomplete" in run("--config", configuration(tmp_path, **RULE))
    assert json.loads(run("--json"))["warnings"] == list(found.warnings)


def test_what_only_an_audit_misses_is_a_warning_only_in_an_audit(tmp_path):
    aside = ex.claude_line(assistant(text("aside")), "s", isSidechain=True)
    path = log(tmp_path, *ex.CLAUDE, aside)
    assert replay(path)[0].warnings == ()
    with pytest.warns(UserWarning, match="could not see the lines of sub-agents"):
        (found,) = replay(path, config=configuration(tmp_path, **RULE))
    assert len(found.violations) == 2
