import sys

import pytest

from fsm_agent.core import actions, guards
from fsm_agent.core.machine import Machine, load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.errors import MissingExtraError
from fsm_agent.verification import Bounds, verify_machine
from fsm_agent.verification.prover import prove_machine
from fsm_agent.verification.symbols import Forks, Undecided
from tests import needs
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


@pytest.mark.parametrize(
    ("calls", "shapes"), [(1, 729), pytest.param(2, 2_303, marks=pytest.mark.slow)]
)
def test_the_bundled_spec_is_proved(calls, shapes):
    proof = prove_machine(load_machine(), Settings(), calls)
    assert proof.proved
    assert f" {shapes:,} shapes" in proof.detail


def test_a_bug_that_shows_only_at_turn_1000_escapes_the_explorer_but_not_the_prover():
    machine = with_guard(
        "iterations_spent",
        lambda run: guards.guard.functions["iterations_spent"](run) and run.iterations != 1000,
    )
    report = verify_machine(machine, Settings(), bounds=SMALL, prove=True)
    assert (report.violations, report.ok) == ((), False)
    assert "with the iterations spent" in report.proof.detail
    assert "iterations = 1000" in report.proof.detail
    assert report.to_dict()["proof"]["proved"] is False


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (NO_ITERATION_GATE, "with the iterations spent"),
        (("when: [tokens_spent]", None), "with the tokens spent"),
        (("when: [time_spent]", None), "with the seconds spent"),
        (("when: [can_retry], ", ""), "nothing is used up on the way round"),
        ((", do: [back_off]", ""), "with nothing under way"),
        (("event: wind_down", None), "no row may take wind_down"),
        ((", do: [finish_stopped]", ""), "do not go together"),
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
def test_a_gate_in_a_state_of_its_own_is_proved():
    machine = edited(
        ("  - Nudged\n", "  - Nudged\n  - Calling\n"),
        (
            "event: next, to: AwaitingModel,",
            "event: next, to: Calling}\n  - {from: Calling, event: next, to: AwaitingModel,",
        ),
    )
    assert prove_machine(machine, Settings(), calls=1).proved


def test_a_budget_that_is_reset_is_not_proved():
    machine = with_action("compact", lambda run: setattr(run, "tokens", 0))
    assert "may miscount a budget" in obstacle(machine)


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
