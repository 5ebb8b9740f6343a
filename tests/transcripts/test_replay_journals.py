"""Our own journals: the same result, the first step that differs, and what would have happened."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsm_agent import (
    Agent,
    AtMost,
    Limits,
    LoopDetection,
    Patterns,
    Requires,
    Retry,
    Usage,
    replay,
    tool,
)
from fsm_agent.errors import ConfigError, DivergenceError, InputError, JournalError, TranscriptError
from fsm_agent.providers.model import ModelError
from fsm_agent.providers.scripted import ScriptedModel, call
from fsm_agent.support import patterns
from fsm_agent.transcripts.replay.api import play
from fsm_agent.transcripts.replay.overrides import Overrides
from tests.needs import ROOT
from tests.transcripts.recordings import (
    ANSWER,
    STUCK,
    TOOLS,
    agent,
    chat,
    configuration,
    journal,
    lines_of,
    log,
    read,
    rewrite,
    turn,
    wipe,
)

OFF = LoopDetection(enabled=False)
GATE = {"tool": "deploy", "requires": "run_tests"}
ONLY_STAGING = Patterns("deploy", "target", allow=["staging"])


class Amend:
    def before_tool_execution(self, context):
        context.arguments["target"] = "prod"


class Broken:
    def before_tool_execution(self, context):
        raise RuntimeError("down")


RUNS = {
    "answer": (["done"], {}),
    "ladder": (STUCK, {}),
    "budget": (STUCK, {"limits": Limits(iterations=2)}),
    "cut stream": (["word " * 100], {"limits": Limits(tokens=20)}),
    "batch": ([[call("read"), call("nope"), call("run_tests", passing=False)], "done"], {}),
    "refusal": ([call("deploy"), "done"], {"policies": [GATE]}),
    "default argument": ([call("deploy"), "done"], {"policies": [ONLY_STAGING]}),
    "amended": ([call("deploy"), "done"], {"policies": [ONLY_STAGING], "hooks": [Amend()]}),
    "retry": ([ModelError("busy", "retry"), "done"], {"retry": Retry(base_seconds=0)}),
    "error": ([ModelError("broken")], {}),
    "correction": (["", "done"], {}),
    "pause": ([call("wipe")], {}),
    "failed check": ([call("read"), "done"], {"hooks": [Broken()]}),
    "denial": ([call("wipe"), "done"], {"approve": lambda call: "no"}),
}


@pytest.mark.parametrize("case", RUNS)
def test_a_journal_gives_the_live_result(tmp_path, case):
    script, options = RUNS[case]
    live = journal(tmp_path, script, **options)
    assert replay(live.journal).result.to_dict() == live.to_dict() | {"journal": None}
    (unchanged,) = replay(live.journal, config=configuration(tmp_path, system="other"))
    assert unchanged.what_if.turn is None
    assert unchanged.result.to_dict() == live.to_dict() | {"journal": None}


async def test_a_steered_and_resumed_run_replays_inside_an_event_loop(tmp_path):
    steered = agent([call("wipe"), "done"])
    run = steered.start("go", journal=tmp_path / "run.jsonl")
    run.steer("carefully")
    run.follow_up("and then")
    live = await steered.resume(await run.result(), approve=["call_1"])
    assert replay(live.journal).result.to_dict() == live.to_dict() | {"journal": None}
    assert replay(live.journal, iterations=9).result.messages == live.messages


def test_the_ladder_is_reported(tmp_path):
    (found,) = replay(journal(tmp_path).journal)
    rungs = [(each.turn, each.rung) for each in found.interventions]
    assert rungs == [(3, "nudge"), (4, "nudge"), (5, "reprompt"), (6, "stop")]
    assert (found.turns, found.tool_calls, found.stopped_at) == (6, ("read",) * 6, 6)


def swap(lines):
    lines[7], lines[8] = lines[8], lines[7]


# A turn has five steps after the first: first_chunk, received, replied, tool_done and scored.
EDITS = {
    "step 5 was changed": lambda lines: lines[5]["message"].update(content="open"),
    "step 4 differs": lambda lines: lines[4]["outcome"].update(state="Paused"),
    "step 7 is missing": lambda lines: lines.pop(7),
    "step 7 is out of order": swap,
    "step 4 is illegal": lambda lines: lines[4].update(event="retry_due"),
    "step 5 is ignored": lambda lines: lines[5]["facts"].update(operation=9),
    "step 32 comes after the run's end": lambda lines: lines.append(lines[-1] | {"step": 32}),
    "step 11 differs.*iterations_spent": lambda lines: lines[0]["settings"]["limits"].update(
        iterations=2
    ),
    "line 1: it was changed": lambda lines: lines[0].update(model="other"),
}
FORGERIES = {
    "step 6 differs.*score 2, but the detector gives 1": lambda lines: lines[6]["facts"].update(
        score=2
    ),
    "step 16 differs.*detector gives 1": lambda lines: lines[15]["message"].update(content="new"),
    "step 3 differs.*patterns": lambda lines: lines[0]["settings"].update(
        policies=[{"tool": "read", "argument": "name", "deny": ["a"]}]
    ),
    "step 5 does not fit": lambda lines: lines[5].pop("message"),
}


@pytest.mark.parametrize("fault", [*EDITS, *FORGERIES])
def test_the_first_step_that_differs_is_named(tmp_path, fault):
    path = journal(tmp_path, [call("read", name="a")]).journal
    lines = lines_of(path)
    (EDITS | FORGERIES)[fault](lines)
    rewrite(path, lines, sealed=fault in FORGERIES)
    with pytest.raises(DivergenceError, match=f"run.jsonl, .*{fault}"):
        replay(path)


def test_a_journal_cut_anywhere_replays_to_where_it_stands(tmp_path):
    path = journal(tmp_path, [call("read"), "done"]).journal
    lines = path.read_bytes().splitlines(keepends=True)
    for whole in range(1, len(lines)):
        path.write_bytes(b"".join(lines[:whole]) + lines[whole][:30])
        (found,) = replay(path)
        assert found.stop_reason == ("paused" if found.result.path[-1] == "Paused" else None)
        assert f"torn, and was left out: line {whole + 1}" in found.notes[0]
        assert "crashed or is still going" in found.notes[1]


def test_a_run_resumed_after_any_crash_replays(tmp_path):
    path = journal(tmp_path, [[call("read"), call("deploy")], "done"]).journal
    lines = path.read_bytes().splitlines(keepends=True)
    for whole in range(1, len(lines)):
        path.write_bytes(b"".join(lines[:whole]))
        live = agent(["done"]).resume_sync(path)
        assert replay(path).result.messages == live.messages
        assert replay(path, iterations=9).result.messages == live.messages


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r", "\n\n"])
def test_a_journal_reads_however_it_was_saved(tmp_path, encoding, ending):
    live = journal(tmp_path, ["déjà vu"])
    text = live.journal.read_text(encoding="utf-8")
    live.journal.write_bytes(text.replace("\n", ending).encode(encoding))
    assert replay(live.journal).result.messages == live.messages


def test_damage_is_an_error_that_names_the_line(tmp_path):
    path = journal(tmp_path).journal
    path.write_bytes(path.read_bytes().replace(b'{"step":3,', b"oops"))
    with pytest.raises(JournalError, match="line 4: the journal is damaged") as caught:
        replay(path)
    assert not isinstance(caught.value, DivergenceError)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda text: f"junk\n{text}", "line 2: a journal starts here"),
        (lambda text: f"[INFO] junk\n\n{text}", "line 3: a journal starts here"),
        (lambda text: f"junk{text}", "line 2: .* first line is missing or damaged"),
        (lambda text: text.partition("\n")[2], "line 1: .* first line is missing or damaged"),
        (lambda text: f"[{','.join(text.splitlines())}]", "line 1: a journal starts here"),
        (
            lambda text: "".join(json.dumps(json.loads(x), indent=1) for x in text.splitlines()),
            "line 1: .* one record a line",
        ),
    ],
)
def test_a_journal_out_of_place_is_one_error_and_no_transcript(tmp_path, spoil, complaint):
    path = journal(tmp_path).journal
    path.write_text(spoil(path.read_text()))
    *junk, last = outcomes = list(play(path, Overrides()))
    assert all(isinstance(each, TranscriptError) for each in outcomes)
    assert len(junk) == ("junk" in path.read_text())
    assert re.search(complaint, str(last))


def test_transcripts_around_a_journal_are_still_read(tmp_path):
    path = journal(tmp_path).journal
    first, last = (json.dumps(chat("go", ANSWER, id=name)) for name in "ab")
    path.write_text(f"{first}\n{path.read_text()}{last}\n")
    with pytest.warns(UserWarning, match="line 2: a journal starts here"):
        assert [each.id for each in replay(path)] == ["a", "b"]


@pytest.mark.parametrize("rule", ["allow", "deny"])
def test_a_pattern_that_judged_a_key_is_taken_at_its_word(tmp_path, rule):
    model = ScriptedModel([call("deploy", target="sk-0123456789"), "done"])
    model.secrets = ("sk-0123456789",)
    policy = Patterns("deploy", "target", **{rule: ["sk-.*"]})
    live = Agent(model, tools=TOOLS, policies=[policy]).run_sync("go", journal=tmp_path / "j")
    assert "sk-0123456789" not in live.journal.read_text()
    assert len(replay(live.journal)[0].refusals) == (rule == "deny")


def test_joined_journals_replay_one_by_one(tmp_path):
    paths = [journal(tmp_path, RUNS[case][0], case).journal for case in ("ladder", "answer")]
    (tmp_path / "both").write_bytes(b"".join(path.read_bytes() for path in paths))
    both = replay(tmp_path / "both")
    assert [each.stop_reason for each in both] == ["tool_loop_terminated", "completed"]
    with pytest.raises(InputError, match="2 recordings"):
        _ = both.result


@pytest.mark.parametrize(
    ("case", "keys", "at", "words", "stop_reason"),
    [
        ("ladder", {"max_iterations": 2}, 2, "stopped as max_iterations", "max_iterations"),
        ("ladder", {"loop_detection": {"enabled": False}}, 3, "gone on, where it was nudged", None),
        ("ladder", {"loop_detection": {"max_repeats_before_stop": 9}}, 6, "re-prompted", None),
        ("budget", {"max_iterations": 0}, 2, "gone on, where it was stopped as max_it", None),
        ("cut stream", {"max_token_budget": 0}, 1, "gone on", None),
        ("refusal", {"policies": []}, 1, "gone on, where it was refused", None),
        ("retry", {"max_retries": 0}, 1, "stopped as error, where it was given retry 1", "error"),
        ("pause", {"policies": [{"tool": "wipe", "at_most": 0}]}, 1, "refused a call", None),
        ("denial", {"policies": [{"tool": "wipe", "at_most": 0}]}, 1, "refused", "completed"),
    ],
)
def test_what_would_have_happened(tmp_path, case, keys, at, words, stop_reason):
    script, options = RUNS[case]
    path = journal(tmp_path, script, **options).journal
    (found,) = replay(path, config=configuration(tmp_path, **keys))
    assert (found.what_if.turn, found.stop_reason) == (at, stop_reason)
    assert words in found.what_if.message
    assert found.what_if.message.endswith("would have done next is unknown.")


def test_a_configuration_overrides_only_what_it_sets_and_imports_nothing(tmp_path):
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    live = journal(tmp_path, limits=Limits(iterations=7), loop_detection=OFF)
    config = configuration(
        tmp_path, tools=["trap:f"], hooks=["trap:f"], loop_detection={"match": "arguments"}
    )
    (found,) = replay(live.journal, config=config)
    assert (found.what_if.turn, found.stop_reason) == (None, "max_iterations")
    assert "trap" not in sys.modules


def test_a_spec_that_asks_first_would_have_paused(tmp_path):
    spec = ROOT / "docs/examples/approve_every_batch.yaml"
    (found,) = replay(journal(tmp_path).journal, spec=spec)
    assert (found.what_if.turn, found.stop_reason) == (1, "paused")
    assert [each.name for each in found.result.pending] == ["read"]


def test_a_spec_that_denies_unattended_calls_differs_from_one_that_waits(tmp_path):
    waits, denies = ROOT / "specs/agent_loop.yaml", tmp_path / "denies.yaml"
    row = "to: ExecutingTools, do: [deny_waiting, run_tools]"
    denies.write_text(waits.read_text("utf-8").replace("do: [suspend]", row), "utf-8")
    for recorded, other, words in (
        (waits, denies, "been continued with nobody there"),
        (denies, waits, "stayed paused"),
    ):
        path = journal(tmp_path, [call("wipe"), "done"], recorded.stem, spec=recorded).journal
        assert replay(path, spec=recorded)[0].what_if.turn is None
        assert (
            f"At turn 1 the run would have {words}" in replay(path, spec=other)[0].what_if.message
        )


def test_a_duration_budget_is_held_against_the_recorded_times(tmp_path):
    slow = Agent(ScriptedModel(["one two"], delay=0.2), limits=Limits(seconds=0))
    path = slow.run_sync("go", journal=tmp_path / "slow").journal
    assert replay(path, seconds=0.3).stop_reason == "max_duration_exceeded"
    path = slow.run_sync(
        "go",
        journal=tmp_path / "cut",
        limits=Limits(seconds=0.05),
        model=ScriptedModel(["one"], delay=9),
    ).journal
    assert "gone on" in replay(path, seconds=60)[0].what_if.message
    with pytest.raises(ConfigError, match="seconds must be"):
        replay(path, seconds=-1)


def test_a_new_policy_is_audited_on_what_ran(tmp_path):
    script = [call("deploy"), call("read"), call("run_tests"), call("deploy"), "done"]
    config = configuration(tmp_path, policies=[GATE, {"tool": "read", "never_after": "deploy"}])
    (found,) = replay(journal(tmp_path, script).journal, config=config)
    assert [(each.turn, each.tool) for each in found.refusals] == [(1, "deploy")]
    assert [(each.turn, each.tool) for each in found.violations] == [(1, "deploy"), (2, "read")]
    assert found.violations[0].policy == str(Requires("deploy", "run_tests"))


def test_a_new_pattern_judges_default_arguments(tmp_path):
    rule = {"tool": "deploy", "argument": "target", "deny": ["staging"]}
    path = journal(tmp_path, [call("deploy"), "done"]).journal
    (found,) = replay(path, config=configuration(tmp_path, policies=[rule]))
    assert [each.turn for each in (*found.refusals, *found.violations)] == [1, 1]


def test_a_call_that_a_failed_check_kept_from_running_is_no_violation(tmp_path):
    path = journal(tmp_path, [call("read"), "done"], hooks=[Broken()]).journal
    config = configuration(tmp_path, policies=[{"tool": "read", "at_most": 0}])
    assert replay(path, config=config)[0].violations == ()


def resumed(folder, **options):
    """A run that pauses in turn 1, and is resumed by an agent with these options."""
    paused = journal(folder, [[call("wipe"), call("read")]])
    made = Agent(ScriptedModel([call("read"), call("read", name="b"), "done"]), **options)
    return made.resume_sync(paused.journal, approve=["call_1"])


@pytest.mark.parametrize(
    "guards",
    [
        {"policies": [AtMost("read", 1)]},
        {"policies": [Patterns("read", "name", deny=["a"])]},
        {"limits": Limits(iterations=2)},
        {"parallel_tool_calls": False},
        {"tools": [wipe, tool(sequential=True)(read)]},
        {"tools": [wipe, tool(approval=True)(read)]},
    ],
)
def test_the_guards_of_a_resume_hold_unless_they_are_overridden(tmp_path, guards):
    live = resumed(tmp_path, **{"tools": TOOLS} | guards)
    for options in ({}, {"tokens": 10**9}):
        (found,) = replay(live.journal, **options)
        assert found.result.to_dict() == live.to_dict() | {"journal": None}
    assert found.what_if.turn is None


@pytest.mark.parametrize(
    ("guards", "keys", "was"),
    [
        ({"policies": [AtMost("read", 1)]}, {"policies": []}, "refused a call to read"),
        ({"limits": Limits(iterations=2)}, {"max_iterations": 40}, "stopped as max_iterations"),
    ],
)
def test_an_override_replaces_what_a_resume_added(tmp_path, guards, keys, was):
    path = resumed(tmp_path, tools=TOOLS, **guards).journal
    (found,) = replay(path, config=configuration(tmp_path, **keys))
    assert f"would have gone on, where it was {was}" in found.what_if.message


@pytest.mark.parametrize("kind", ["journal", "transcript"])
def test_a_slow_pattern_is_reported_with_its_file_and_turn(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(patterns, "MAX_SECONDS", 0.01)
    name = "a" * 60 + "!"
    if kind == "journal":
        path = journal(tmp_path, [call("deploy"), call("read", name=name), "done"]).journal
    else:
        path = log(tmp_path, chat("go", turn(("deploy", "")), turn(("read", "", {"name": name}))))
    rule = {"tool": "read", "argument": "name", "deny": ["(a|aa)+"]}
    with pytest.raises(ConfigError, match=rf"{path.name}.*, turn 2: the pattern .* takes too long"):
        replay(path, config=configuration(tmp_path, policies=[rule]))


CALLS = st.sampled_from(
    [call("read"), call("run_tests"), call("deploy", target="prod"), call("wipe"), call("nope")]
)
KEYS = st.fixed_dictionaries(
    {},
    optional={
        "max_iterations": st.integers(1, 9),
        "max_token_budget": st.integers(1, 900),
        "parallel_tool_calls": st.booleans(),
        "loop_detection": st.just({"enabled": True}),
        "policies": st.lists(
            st.sampled_from(
                [
                    GATE,
                    {"tool": "wipe", "at_most": 1},
                    {"tool": "deploy", "argument": "target", "deny": ["prod"]},
                ]
            ),
            max_size=2,
        ),
    },
)


@pytest.mark.filterwarnings("ignore:a policy names")
@settings(max_examples=40)
@given(st.lists(st.lists(CALLS, min_size=1, max_size=3), max_size=8), KEYS)
def test_the_answer_is_what_a_live_run_does_with_the_same_replies(batches, keys):
    def run(config, **options):
        model = ScriptedModel([*batches, "done"], usage=Usage(90, 10))
        made = Agent.from_config(config, model=model, tools=TOOLS, approve=lambda call: True)
        return made.run_sync("go", **options)

    with tempfile.TemporaryDirectory() as name:
        folder, ladder_off = Path(name), {"loop_detection": {"enabled": False}}
        path = run(configuration(folder, **ladder_off), journal=folder / "run").journal
        live = run(configuration(folder, **ladder_off | keys))
        replayed = replay(path, config=configuration(folder, **keys)).result
    assert (replayed.stop_reason, replayed.path) == (live.stop_reason, live.path)
    assert replayed.messages == live.messages


def test_replay_is_imported_on_first_use_and_stays_a_function():
    script = """
import sys, fsm_agent
assert not any(name.startswith("fsm_agent.transcripts") for name in sys.modules)
import fsm_agent.cli.replay
from fsm_agent import replay
assert callable(replay) and not hasattr(fsm_agent, "other")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
