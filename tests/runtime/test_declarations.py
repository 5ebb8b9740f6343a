"""Effects and events are declared once, and the decisions about them are rows of the spec."""

import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fsm_agent import replay, verify
from fsm_agent.core import effects
from fsm_agent.spec.reader import bundled_path
from fsm_agent.testing import call
from tests.needs import ROOT
from tests.runtime.props import results

RELEASED = ROOT / "tests" / "release" / "format-1" / "spec.yaml"
BROKEN_CHECK = [SimpleNamespace(before_tool_execution=lambda context: 1 / 0)]


@pytest.fixture
def edited(tmp_path):
    def edit(old, new):
        text = bundled_path().read_text()
        assert old in text
        (tmp_path / "spec.yaml").write_text(text.replace(old, new))
        return tmp_path / "spec.yaml"

    return edit


@pytest.mark.parametrize("base", ["Effect", "Operation"])
def test_an_effect_that_nothing_takes_fails_at_import(base):
    program = (
        "from fsm_agent.core import effects\n"
        f"class Summarise(effects.{base}): name = 'Summarise'\n"
        "import fsm_agent.runtime.handlers"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "The effect Summarise has no handler" in done.stderr


def test_an_effect_must_declare_its_stored_name():
    with pytest.raises(TypeError, match="stored `name`"):
        type("Nameless", (effects.Compact,), {})


def test_a_journal_does_not_depend_on_the_names_of_classes(tmp_path):
    program = f"""
from fsm_agent import Agent, replay
from fsm_agent.core import effects
from fsm_agent.testing import ScriptedModel
for kind in effects.EFFECTS.values():
    kind.__name__ = kind.__qualname__ = "Renamed"
replay({str(RELEASED.with_name("paused.jsonl"))!r})
Agent(ScriptedModel(["Done"])).run_sync("Go", journal="j")
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert b"Renamed" not in (tmp_path / "j").read_bytes()


@pytest.mark.parametrize(("spec", "event"), [(None, "check_failed"), (RELEASED, "tool_done")])
async def test_a_failed_check_denies_the_call_under_any_spec(bench, tmp_path, spec, event):
    agent = bench.agent(call("note"), "Done", hooks=BROKEN_CHECK, spec=spec)
    done = await agent.run("Go", journal=tmp_path / "j")
    assert (done.text, bench.ran, "a check failed" in results(done)[0]) == ("Done", [], True)
    assert f'"event":"{event}"' in (tmp_path / "j").read_text()
    for other in (RELEASED, bundled_path()):
        assert replay(tmp_path / "j", spec=other)[0].what_if.turn is None


async def test_a_spec_may_end_the_run_at_a_failed_check(bench, edited):
    spec = edited("do: [deny_call, run_tools]", "to: Terminated, do: [deny_call, finish_error]")
    agent = bench.agent(call("note"), hooks=BROKEN_CHECK, spec=spec)
    done = await agent.run("Go")
    assert (done.stop_reason, "ZeroDivisionError" in done.error, bench.ran) == ("error", True, [])
    assert verify(agent).ok


async def test_a_spec_may_deny_what_nobody_is_there_to_approve(bench, edited):
    spec = edited("do: [suspend]", "to: ExecutingTools, do: [deny_waiting, run_tools]")
    agent = bench.agent([call("deploy"), call("note")], "Done", spec=spec)
    done = await agent.run("Go")
    assert (done.text, bench.ran, "denied" in results(done)[0]) == ("Done", ["note"], True)
    assert verify(agent).ok


async def test_such_a_spec_denies_a_sub_agents_calls_too(bench, edited):
    spec = edited("do: [suspend]", "to: ExecutingTools, do: [deny_waiting, run_tools]")
    child = bench.agent(call("deploy"), "I may not").as_tool()
    done = await bench.agent(call("delegate", task="a"), "Done", tools=[child], spec=spec).run("Go")
    assert (done.text, bench.ran, results(done)) == ("Done", [], ["I may not"])


def test_a_spec_that_does_nothing_when_nobody_is_there_fails_verification(bench, edited):
    report = verify(bench.agent(spec=edited("unattended, do: [suspend]", "unattended")))
    assert [each.property for each in report.violations] == ["deadlock"]


async def test_a_pause_does_not_depend_on_the_name_of_its_state(bench, edited, tmp_path):
    agent = bench.agent(call("deploy"), spec=edited("Paused", "Waiting"))
    await agent.run("Go", journal=tmp_path / "j")
    assert replay(tmp_path / "j")[0].stop_reason == "paused"


async def test_the_machine_adds_nothing_to_an_applications_log(bench, caplog):
    caplog.set_level(logging.DEBUG)
    await bench.agent(call("note"), "Done").run("Go")
    assert [each.message for each in caplog.records if each.name.startswith("transitions")] == []
