import re
import sys

import pytest

from fsm_agent.core import actions, effects, guards, tallies
from fsm_agent.core.machine import Machine, load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.errors import MissingExtraError
from fsm_agent.verification import Bounds, samples, verify_machine
from fsm_agent.verification.one_call import OneCall
from fsm_agent.verification.prover import WholeRuns, prove_machine
from fsm_agent.verification.symbols import Forks, Undecided
from tests import needs
from tests.verification.mutants import seeded
from tests.verification.specs import NO_ITERATION_GATE, edited, row_before

needs.module("z3")

SPEC = load_machine().spec
SMALL = Bounds(calls=1, disturbances=1)


def with_guard(name, function):
    return Machine(SPEC, guards={**guards.guard.functions, name: function})


def with_action(name, extra):
    def act(run):
        actions.action.functions[name](run)
        extra(run)

    return Machine(SPEC, actions={**actions.action.functions, name: act})


def obstacle(machine):
    proof = prove_machine(machine, Settings(), calls=1)
    assert not proof.proved
    assert str(proof).startswith("not proved: ")
    return proof.detail


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_bundled_spec_is_proved():
    proof = prove_machine(load_machine(), Settings(), 2)
    assert proof.proved, proof.detail
    assert re.findall(r"([\d,]+) shapes", proof.detail) == ["807", "681"]


def test_a_bug_that_shows_only_at_turn_1000_escapes_the_explorer_but_not_the_prover(only):
    only("long run")
    machine = with_guard(
        "iterations_spent",
        lambda run: guards.guard.functions["iterations_spent"](run) and run.iterations != 1000,
    )
    report = verify_machine(machine, Settings(), bounds=SMALL, prove=True)
    assert (report.violations, report.ok) == ((), False)
    assert "although max_iterations is due" in report.proof.detail
    assert "iterations = 1000" in report.proof.detail
    assert report.to_dict()["proof"]["proved"] is False


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (NO_ITERATION_GATE, "although max_iterations is due"),
        (("when: [tokens_spent]", None), "although token_budget_exceeded is due"),
        (("when: [time_spent]", None), "although max_duration_exceeded is due"),
        (("when: [can_retry], ", ""), "retried"),
        ((", can_compact]", "]"), "nothing is used up on the way round"),
        ((", do: [back_off]", ""), "with nothing under way"),
        (("event: wind_down", None), "no row may take wind_down"),
        ((", do: [finish_stopped]", ""), "goes on after stop"),
        (("Reprompting], event: next, to: Ready", "Reprompting], event: next"), "without end"),
        (
            row_before("[iterations_spent]", "{from: Terminated, event: steer, to: Ready}"),
            "after the end",
        ),
    ],
)
def test_a_broken_spec_is_not_proved(change, cause):
    assert cause in obstacle(edited(change))


@pytest.mark.slow
def test_other_sound_specs_are_proved():
    machine = edited(
        ("  - Nudged\n", "  - Nudged\n  - Calling\n"),
        (
            "event: next, to: AwaitingModel,",
            "event: next, to: Calling}\n  - {from: Calling, event: next, to: AwaitingModel,",
        ),
        row_before(
            "ExecutingTools, event: next, when: [stop_due]",
            "{from: ExecutingTools, event: next, when: [stop_due, steering_queued], to: Ready}",
        ),
    )
    choices = samples.for_proof(1, phased=False)
    assert WholeRuns(machine, Settings(), choices, Forks()).shapes_checked()


def test_a_rung_that_is_skipped_only_at_a_large_threshold_is_not_proved():
    machine = with_guard("reprompt_due", lambda run: guards.reprompt_due(run) and run.score != 1000)
    assert re.search("nudge where a re-prompt is due.* = (999|1000)", obstacle(machine))


def test_an_effect_after_the_end_at_turn_1000_is_not_proved():
    late = effects.Enqueue("steering")
    machine = with_action(
        "finish_stopped", lambda run: run.iterations == 1000 and run.effects.append(late)
    )
    assert "Enqueue follows the end of the run" in obstacle(machine)


def test_a_stay_that_is_overrun_only_at_a_large_limit_is_not_proved():
    real = guards.guard.functions["stay_tokens_spent"]
    machine = with_guard("stay_tokens_spent", lambda run: real(run) and run.tokens != 1000)
    with pytest.raises(Undecided, match=r"the phase's budget is spent.*tokens = (999|1000)"):
        WholeRuns(machine, Settings(), samples.for_proof(1, phased=True), Forks()).shapes_checked()


@pytest.mark.parametrize("budget", ["tokens", "dollars"])
def test_a_budget_of_one_that_cuts_no_stream_is_not_proved(budget):
    with seeded(actions._left, f"{budget} > 0", f"{budget} > 1") as machine:
        assert re.search(f"allowance is not what is left.*limits.{budget} = 1", obstacle(machine))


def test_a_fallback_that_a_later_model_starts_over_is_not_proved():
    with seeded(actions.fall_back, "run.fallback + 1", "(run.fallback + 1) % 7") as machine:
        assert re.search("not to the next model.*fallback = ", obstacle(machine))


def test_a_count_that_sticks_at_any_number_is_not_proved():
    with seeded(tallies.Fewer.after, "count + 1", "min(count + 1, 10**6)") as machine:
        assert "at_most may miscount a call, as when calls = 1000000" in obstacle(machine)


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (
            (actions.apply_decisions, "index in event.approved", "event.approved"),
            "without approval",
        ),
        ((guards.all_answered, "all(", "any("), "has no result at ScoreBatch"),
        ((actions._finish, 'slot.status != "sharing"', "index == 0"), "has no result at Finish"),
        ((actions.recover_calls, "not slot.call.idempotent", "False"), "starts again"),
        ((guards.awaits_verdict, '== "judging"', '!= "new"'), "starts"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_induction_on_one_call_fails_for_a_bug(bug, cause):
    with seeded(*bug) as machine, pytest.raises(Undecided, match=cause):
        list(OneCall(machine, Settings(), Forks(), phased=False).steps())


def test_a_budget_that_is_reset_is_not_proved():
    machine = with_action("compact", lambda run: setattr(run, "tokens", 0))
    assert "budgets are miscounted" in obstacle(machine)


def test_retries_and_compaction_that_refill_each_other_are_not_proved():
    machine = with_action("back_off", lambda run: setattr(run, "compacted", False))
    assert "may give back" in obstacle(machine)


@pytest.mark.parametrize(
    "trick",
    [
        lambda turns: turns in {7},
        lambda turns: str(turns) == "7",
        lambda turns: int(turns) == 7,
        lambda turns: turns == "7",
        lambda turns: 7 // (turns + 1) == 1,
    ],
)
def test_code_that_symbols_cannot_follow_is_not_proved(trick):
    assert obstacle(with_guard("last_turn_over", lambda run: trick(run.iterations)))


def test_every_possible_path_is_run_and_no_other():
    forks = Forks()
    x, y, t = forks.variable("x"), forks.variable("y"), forks.variable("t", real=True)
    forks.assume(x < y)

    def classify():
        if y < 2:
            return "impossible" if x else "small"
        if 0 < t < 0.5:
            return "fraction"
        return "impossible" if x < 0.5 and x else "odd" if x % 2 else "even"

    assert set(forks.paths(classify)) == {"small", "fraction", "odd", "even"}


def test_a_loop_over_a_symbol_is_given_up():
    forks = Forks()
    x = forks.variable("x")

    def spin():
        while x >= 0:
            pass

    with pytest.raises(Undecided, match="loops"):
        list(forks.paths(spin))


def test_an_unknown_answer_from_z3_is_no_proof(monkeypatch):
    z3 = needs.module("z3")
    monkeypatch.setattr(z3.Solver, "check", lambda *_: z3.unknown)
    assert "z3 gave up" in obstacle(load_machine())


def test_without_z3_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    with pytest.raises(MissingExtraError, match='"prove" extra'):
        verify_machine(load_machine(), Settings(), prove=True)
