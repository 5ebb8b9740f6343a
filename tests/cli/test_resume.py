import json
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from fsm_agent import Agent, builtin_tools
from fsm_agent.errors import InputError
from fsm_agent.providers import resolve
from tests.cli.shell import on, shell
from tests.providers.server import Server, answer, calls


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name):
    return calls(("write_file", {"path": name, "content": "x"}, "same"))


def test_a_printed_command_cannot_approve_a_later_call_with_the_same_id():
    with Server(write("seen"), write("unseen")) as server:
        paused = shell("run", "Go", *on(server))
        command = shlex.split(re.search("To approve: fsm-agent (.*)", paused.stderr)[1])
        assert [shell(*command).returncode for _ in range(2)] == [4, 2]
    assert (Path("seen").exists(), Path("unseen").exists()) == (True, False)


@pytest.mark.parametrize("part", ["hooks", "tools", "model"])
def test_what_a_program_gave_is_not_dropped_in_silence(part):
    with Server(write("a"), answer("Done")) as server:
        Path("agent.yaml").write_text(
            f"{{model: openai/m, base_url: '{server.url}', tools: [write_file]}}"
        )
        given = {
            "hooks": [SimpleNamespace(on_error=print)],
            "tools": builtin_tools(),
            "model": resolve("openai/m", base_url=server.url),
        }
        Agent.from_config("agent.yaml", **{part: given[part]}).run_sync("Go", journal="j")
        refused = shell("resume", "j", "--yes")
        assert (refused.returncode, f"its {part} from a program" in refused.stderr) == (2, True)
        assert shell("resume", "j", "--yes", "--config", "agent.yaml").stdout == "Done\n"


def test_a_run_keeps_the_model_that_it_named_and_no_other_providers_address(monkeypatch):
    with Server() as own, Server(write("a"), answer("Done")) as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        agent = Agent("ollama/own", base_url=own.url, tools=builtin_tools())
        paused = agent.run_sync("Go", model="openai/other", journal="j")
        assert agent.resume_sync(paused, approve=["same"]).text == "Done"
    assert [each.json["model"] for each in other.requests] == ["other", "other"]
    assert own.url not in Path("j").read_text()


def test_the_library_does_not_resume_file_tools_in_another_folder(tmp_path, monkeypatch):
    Path("agent.yaml").write_text("tools: [write_file]")
    with Server(write("a")) as server:
        shell("run", "Go", "--config", "agent.yaml", "--journal", "j", *on(server))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with pytest.raises(InputError, match="This run worked in"):
        Agent.from_config("../agent.yaml").resume_sync("../j", approve=["same"])


def test_replay_does_not_take_a_crash_for_a_pause():
    with Server(answer("Done")) as server:
        shell("run", "Go", "--journal", "j", *on(server))
    Path("j").write_bytes(Path("j").read_bytes()[:-20])
    assert json.loads(shell("replay", "j", "--json").stdout)["stop_reason"] is None


def test_a_guard_that_a_resume_cannot_apply_is_refused():
    Path("strict.yaml").write_text("policies: [{tool: write_fil, at_most: 0}]")
    with Server(calls(("list_dir", {}, "ran")), write("a")) as server:
        shell("run", "Go", "--journal", "j", *on(server))
    for flags, complaint in [
        (["--deny", "ran"], "'ran' cannot be denied"),
        (["--config", "strict.yaml", "--yes"], "unknown tool 'write_fil'"),
    ]:
        refused = shell("resume", "j", *flags)
        assert (refused.returncode, complaint in refused.stderr) == (2, True)
    assert not Path("a").exists()


def test_a_limit_that_a_flag_raised_stays_raised():
    Path("agent.yaml").write_text("max_iterations: 1")
    with Server(write("a"), answer("Done")) as server:
        flags = ["--config", "agent.yaml", "--max-iterations", "2", "--journal", "j"]
        shell("run", "Go", *flags, *on(server))
        assert shell("resume", "j", "--yes").stdout == "Done\n"
