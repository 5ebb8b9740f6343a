"""Rewired tables, as users write them: the broken fail for the right reason, and the sound pass."""

import pytest

from fsm_agent.core.machine import load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.verification import Bounds, play, scenario, searches, verify_machine
from fsm_agent.verification.verifier import SearchRunner
from tests.needs import ROOT
from tests.verification.plans import named
from tests.verification.specs import TEXT, edited, row_before

SMALL = Bounds(calls=1, disturbances=1)
EXAMPLE = ROOT / "docs" / "examples" / "approve_every_batch.yaml"
GATE = "when: [iterations_spent]"
REFUSAL = "when: [model_refused]"

# The property, the number of events in its shortest trace, and the changes.
BROKEN = {
    "no token gate": ("budgets", 1, [("when: [tokens_spent]", None)]),
    "no time gate": ("budgets", 1, [("when: [time_spent]", None)]),
    "a retry goes round the gate": (
        "budgets",
        3,
        [("event: retry_due, to: Ready", "event: retry_due, to: AwaitingModel, do: [call_model]")],
    ),
    "a sub-agent's usage is ignored": (
        "budgets",
        5,
        [
            ("event: spent}", None),
            ("ignored:\n", "ignored:\n  - {from: ExecutingTools, event: spent}\n"),
        ],
    ),
    "a failure is tried again for ever": (
        "termination",
        2,
        [("event: failed, to: Terminated, do: [finish_error]", "event: failed, to: Ready")],
    ),
    "compaction without end": ("termination", 3, [(", can_compact]", "]")]),
    "next goes round": (
        "termination",
        2,
        [("Reprompting], event: next, to: Ready", "Reprompting], event: next")],
    ),
    "a wrong reason": ("stop_reason", 4, [("[finish_refused]", "[finish_completed]")]),
    "an end with no reason": ("stop_reason", 1, [(", do: [finish_stopped]", "")]),
    "a cancel is put off": (
        "stop_reason",
        1,
        [("cancel, to: Terminated, do: [finish_cancelled]", "cancel, do: [mark_last_turn]")],
    ),
    "two endings": ("finality", 1, [("[finish_stopped]", "[finish_stopped, finish_error]")]),
    "life after the end": (
        "finality",
        2,
        [row_before(GATE, "{from: Terminated, event: follow_up, to: Ready}")],
    ),
    "a refused reply's calls run": (
        "forbidden_calls",
        4,
        [
            row_before(
                REFUSAL,
                "{from: Streaming, event: replied, when: [model_refused, has_calls], "
                "to: ExecutingTools, do: [judge_calls, run_tools]}",
            )
        ],
    ),
    "results are dropped": ("tool_results", 5, [("[record_result, run_tools]", "[run_tools]")]),
    "steering cuts a batch short": (
        "tool_results",
        6,
        [
            row_before(
                "do: [record_result",
                "{from: ExecutingTools, event: tool_done, when: [call_is_open, steering_queued], "
                "to: Ready, do: [record_result]}",
            )
        ],
    ),
    "the ladder has no re-prompt": (
        "ladder",
        13,
        [("to: Reprompting, do: [reprompt]", "to: Reprompting, do: [nudge]")],
    ),
    "the ladder never stops": ("ladder", 17, [("when: [stop_due]", None)]),
    "steering is lost": ("queued_input", 2, [("[deliver_steering, call_model]", "[call_model]")]),
    "follow-ups are lost": ("queued_input", 5, [("when: [follow_up_queued]", None)]),
    "no countdown is started": ("deadlock", 2, [(", do: [back_off]", "")]),
    "a model call over a live one": (
        "host_protocol",
        2,
        [row_before(GATE, "{from: AwaitingModel, event: retry_cancelled, to: Ready}")],
    ),
    "a pair is left out": ("undeclared_event", 1, [("event: wind_down", None)]),
    "the last row has a guard": (
        "undeclared_event",
        4,
        [("replied, to: Terminated", "replied, when: [last_turn_over], to: Terminated")],
    ),
    "a host can cause an illegal pair": (
        "illegal_event",
        2,
        [
            (
                "AwaitingModel, Streaming, Summarizing, BackingOff, ExecutingTools], event: dead",
                "Streaming, Summarizing, BackingOff, ExecutingTools], event: dead",
            ),
            ("illegal:\n", "illegal:\n  - {from: AwaitingModel, event: deadline}\n"),
        ],
    ),
    "a state with no way in": ("unreachable", 0, [("  - Nudged\n", "  - Nudged\n  - Limbo\n")]),
    "a row behind a wider one": (
        "unreachable",
        0,
        [("reply_unusable, not_yet_corrected", "reply_unusable")],
    ),
    "a row whose guard never holds": (
        "unreachable",
        0,
        [
            row_before(
                GATE,
                "{from: Ready, event: next, when: [model_refused], "
                "to: Terminated, do: [finish_refused]}",
            )
        ],
    ),
}

SOUND = {
    "states are renamed": [("Ready", "Idle"), ("Paused", "Asking"), ("BackingOff", "Waiting")],
    "no compaction": [("do: [compact]", None)],
    "no correction": [("do: [correct]", None)],
    "a cut reply is continued": [("to: Terminated, do: [finish_truncated]", "to: Ready")],
    "no tool starts once the tokens are spent and steering waits": [
        row_before(
            REFUSAL,
            "{from: Streaming, event: replied, when: [has_calls, tokens_spent, steering_queued], "
            "to: Terminated, do: [finish_token_budget]}",
        )
    ],
    "steering comes before the ladder": [
        row_before(
            "when: [stop_due]",
            "{from: ExecutingTools, event: next, when: [stop_due, steering_queued], to: Ready}",
        )
    ],
    "no re-prompt for a run that is out of turns": [
        row_before(
            "when: [reprompt_due]",
            "{from: ExecutingTools, event: next, when: [reprompt_due, iterations_spent], "
            "to: Terminated, do: [finish_max_iterations]}",
        )
    ],
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_spec_fails_with_its_shortest_trace(name):
    wanted, length, changes = BROKEN[name]
    machine = edited(*changes)
    first = named("last turn", "turns" if "gate" in name else "replies", "ladder")
    whole = searches.plan(Settings(), (), SMALL)
    runner = SearchRunner(machine, whole if wanted == "unreachable" else first)
    finding = next(each for each in runner.findings() if each.property == wanted)
    assert len(finding.events) == length
    trace = scenario.write(machine, finding.settings, finding.events, finding.message)
    assert play(trace, machine) == trace
    if length and wanted != "deadlock" and "for ever" not in finding.message:
        assert trace.splitlines()[-1] == f"  ! {wanted}: {finding.message}"


def test_the_cycle_of_a_trace_can_really_be_repeated(only):
    only("last turn")
    machine = edited(*BROKEN["a failure is tried again for ever"][2])
    (violation,) = verify_machine(machine, Settings(), bounds=SMALL).violations
    assert "the last event can repeat for ever" in violation.message
    last = violation.trace[violation.trace.rindex("\n>") + 1 :]
    assert play(violation.trace + last * 100, machine) == violation.trace + last * 100


@pytest.mark.slow
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_variant_passes_and_its_new_rows_are_taken(name):
    machine = edited(*SOUND[name])
    added = set(machine.spec.rows) - set(load_machine().spec.rows) if "renamed" not in name else ()
    for finding in SearchRunner(machine, named("last turn", "ladder")).findings():
        assert finding.property == "unreachable"
        assert finding.subject not in [f"line {row.line}" for row in added]


def test_a_released_spec_verifies_without_the_rows_for_rules():
    machine = load_machine(ROOT / "tests" / "release" / "format-1" / "spec.yaml")
    report = verify_machine(machine, Settings(), bounds=SMALL)
    assert report.ok
    assert not [each for each in report.bounds if each.startswith(("rules", "phases", "stays"))]


def test_the_example_is_the_bundled_spec_with_one_row_changed():
    changed = edited(
        (
            "when: [needs_approval], to: Paused, do: [judge_calls, ask]",
            "when: [has_runnable_calls], to: Paused, do: [judge_calls, hold_calls, ask]",
        )
    )
    assert changed.spec.text != TEXT
    assert EXAMPLE.read_text(encoding="utf-8").endswith(changed.spec.text)


def test_the_example_verifies_and_asks_about_every_batch():
    machine = load_machine(EXAMPLE)
    assert verify_machine(machine, Settings(), bounds=SMALL).ok
    played = play("> next\n> first_chunk\n> received(calls=[call('a')])\n> replied", machine)
    assert played.endswith("Ask(slots=[0])\n")
