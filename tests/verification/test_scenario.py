import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsm_agent.core import events
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import Call
from fsm_agent.core.machine import load_machine
from fsm_agent.core.policies import Patterns, Requires
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import Settings
from fsm_agent.errors import InputError
from fsm_agent.verification import notation, play, scenario
from tests.verification.specs import NO_ITERATION_GATE, edited_text


def test_output_is_written_anew_and_all_else_is_kept():
    given = "\ufeff# Why.\r\nset limits(tokens=9)\r\n\r\n> next\r\n  stale output\r\n> late replied"
    assert play(given) == (
        "# Why.\nset limits(tokens=9)\n\n> next\n"
        "  Ready: next -> AwaitingModel / deliver_steering, call_model\n"
        "    CallModel(allowance=9)\n"
        "> late replied\n  ignored\n"
    )


def test_an_illegal_event_is_shown_and_changes_nothing():
    lines = play("> retry_due\n> cancel").splitlines()
    assert lines[1].startswith("  ! illegal_event: retry_due is declared illegal in Ready")
    assert lines[3].startswith("  Ready: cancel")


def test_a_trace_names_its_spec_and_so_plays_by_itself(tmp_path):
    path = tmp_path / "it's mine.yaml"
    path.write_text(edited_text(NO_ITERATION_GATE), encoding="utf-8")
    steps = [events.Next(), events.FirstChunk(), events.Received(unusable=True), events.Replied()]
    trace = scenario.write(load_machine(path), Settings(limits=Limits(iterations=1)), steps, "Why")
    assert "  ! budgets" in trace
    assert play(trace) == trace


def test_phases_are_written_and_read_back():
    phases = {"a b": {"may_finish": False, "limits": {"seconds": 1.5}, "when_spent": "c"}, "c": {}}
    settings = Settings(rulebooks=Rulebook.read({"phases": phases}))
    (line,) = notation.write_settings(settings)
    assert notation.read_setting(line, Settings()) == settings


awkward = st.text("a '\"\\#>\n\r\x1b\x85\u2028\u202eé,()=", max_size=8)


@given(awkward.filter(bool), awkward)
def test_any_name_stays_text(name, comment):
    settings = Settings(policies=[Requires(name, "b", [name]), Patterns(name, name, allow=[])])
    steps = [events.Next(), events.FirstChunk(), events.Received(calls=(Call(name),))]
    trace = scenario.write(load_machine(), settings, steps, comment)
    assert play(trace) == trace
    assert all(line.isprintable() for line in trace.split("\n") if not line.startswith("#"))
    assert notation.read_event(notation.write("received", steps[-1])) == steps[-1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("> nxet", "Did you mean 'next'"),
        ("> next(", "never closed"),
        ("> next(turbo=1)", "turbo"),
        ("> next(tokens='many')", "tokens cannot be 'many'"),
        ("> failed(kind='odd')", "kind cannot be 'odd'"),
        ("> received(calls=['a'])", "calls cannot be"),
        ("> received(calls=[call('a', valid=3)])", "valid cannot be 3"),
        ("> next(tokens=open('x'))", "there is no 'open'"),
        ("> next(tokens=1 + 1)", "not a plain value"),
        ("> late cancel", "cannot be late"),
        ("> next(tokens=" + "[" * 5_000 + ")", "too many nested"),
        ("> " + "x" * 30_000, "at most 20,000"),
        ("set limits(iterations=-1)", "iterations must be"),
        ("set policy(tool='a')", "a policy needs"),
        ("set phases('a')", "phases takes values such as"),
        ("set phases(phase('a', may_finnish=False))", "Did you mean 'may_finish'"),
        ("set spec", "takes one value"),
        ("set spec('missing.yaml')", "cannot be read"),
        ("next", "then events"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(InputError, match=rf"^mine\.txt, line 2: .*{cause}"):
        play(f"# A comment.\n{line}\n", place="mine.txt")
