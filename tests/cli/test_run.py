import asyncio
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

from fsm_agent import Agent
from fsm_agent.cli import launch
from fsm_agent.cli.main import main
from fsm_agent.testing import ScriptedModel
from tests import needs
from tests.cli.shell import COMMAND, on, shell, spawn, wait_for
from tests.providers.server import Response, Server, answer, calls, delta, ending, failure


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "guide.md").write_text("Hello")


def test_the_answer_alone_goes_to_standard_output():
    dropped = Response(delta(content="Half"), then="drop")
    with Server(
        calls(("list_dir", {"path": "docs"}), text="Looking"), dropped, answer("One ", "file")
    ) as server:
        done = shell("run", "List", "docs", *on(server), input="piped é".encode("utf-16"))
    assert (done.returncode, done.stdout) == (0, "One file\n")
    assert server.requests[0].json["messages"] == [
        {"role": "user", "content": "List docs\n\npiped é"}
    ]
    assert len(server.requests[0].json["tools"]) == 6
    for part in ("Looking", '→ list_dir {"path": "docs"}', "guide.md", "dropped", "retry 1"):
        assert part in done.stderr
    assert "Looking\n→ list_dir" in done.stderr
    assert "Half\n(that reply is incomplete" in done.stderr
    assert "One" not in done.stderr
    assert re.fullmatch(
        r"completed: 2 iterations, about \d+ tokens, [\d.]+ s", done.stderr.splitlines()[-1]
    )
    journal = Path(re.search(r"fsm-agent resume (\S+)", done.stderr)[1])
    assert journal.is_relative_to(os.environ["XDG_STATE_HOME"])
    assert journal.exists()


def test_text_streams_and_is_not_repeated_on_one_stream():
    more = threading.Event()
    with Server(
        Response([delta(content="First\n"), more, delta(content="last") + ending()])
    ) as server:
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        with subprocess.Popen([*COMMAND, "run", "Go", *on(server)], text=True, **pipes) as process:
            process.stdout.readline()
            assert process.stdout.readline() == "First\n"
            more.set()
            assert process.stdout.read().splitlines()[:-1] == ["last"]


def test_text_streams_on_the_terminal_while_the_answer_goes_to_a_file():
    pexpect, more = needs.module("pexpect"), threading.Event()
    with Server(Response([delta(content="First"), more, ending()])) as server:
        command = shlex.join([*COMMAND, "run", "Go", *on(server)])
        terminal = pexpect.spawn("sh", ["-c", f"{command} > out"], encoding="utf-8", timeout=60)
        terminal.expect_exact("First")
        more.set()
        terminal.expect(pexpect.EOF)
        terminal.close()
    assert Path("out").read_text() == "First\n"


def test_ctrl_c_in_a_download_prints_nothing_before_the_bar_is_closed(monkeypatch):
    class Downloading(ScriptedModel):
        async def prepare(self):
            print("Downloading 50%", end="", file=sys.stderr)
            try:
                signal.raise_signal(signal.SIGINT)
                await asyncio.Event().wait()
            finally:
                print(file=sys.stderr)

    monkeypatch.setattr(launch, "build_agent", lambda *_, **__: Agent(Downloading(["Never"])))
    done = CliRunner().invoke(main, ["run", "Go", "--journal", "j"], catch_exceptions=False)
    bar, journal, last = done.stderr.splitlines()
    assert (bar, done.exit_code) == ("Downloading 50%", 130)
    assert (journal.startswith("Journal: j."), last.startswith("cancelled")) == (True, True)


@pytest.mark.parametrize(("closed", "shown"), [(1, ""), (2, "Done\n")])
def test_a_closed_stream_does_not_stop_a_command(closed, shown):
    options = {"preexec_fn": lambda: os.close(closed)}
    with Server(answer("Done")) as server:
        done = shell("run", "Go", "--journal", "j", *on(server), **options)
    assert (done.returncode, done.stdout) == (0, shown)
    assert shell("replay", "j", **options).returncode == 0


def test_a_broken_pipe_changes_no_exit_status_and_loses_no_file():
    def status(*arguments):
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "wb") as pipe:
            streams = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe}
            return subprocess.run([*COMMAND, *arguments], **streams).returncode

    with Server(calls(("bash", {"command": "true"}))) as server:
        assert status("run", "Go", "--json", "--journal", "j", *on(server)) == 4
    assert status("replay", "j", "missing", "--html", "page.html") == 2
    assert status("diagram", "-o", "machine.dot") == 0
    assert (Path("page.html").exists(), Path("machine.dot").exists()) == (True, True)


def test_the_tool_timeout_holds_for_the_default_tools():
    Path("agent.yaml").write_text("tool_timeout: 50ms")
    with Server(calls(("bash", {"command": "sleep 100"})), answer("Done")) as server:
        done = shell("run", "Go", "--yes", "--config", "agent.yaml", *on(server), timeout=60)
    assert (done.returncode, "0.05" in server.requests[1].json["messages"][-1]["content"]) == (
        0,
        True,
    )


def test_a_loop_shows_one_line_a_rung():
    with Server(default=lambda _: calls(("read_file", {"path": "docs/guide.md"}))) as server:
        done = shell("run", "Go", "--json", *on(server))
    assert [line for line in done.stderr.splitlines() if line.startswith("!")] == [
        "! loop, nudge: read_file repeated 3 times",
        "! loop, stronger nudge: read_file repeated 4 times",
        "! loop, re-prompt: read_file repeated 5 times",
        "! loop, stop: read_file repeated 6 times",
    ]
    assert (done.returncode, json.loads(done.stdout)["stop_reason"]) == (3, "tool_loop_terminated")


@pytest.mark.parametrize(
    ("response", "flags", "status", "reason"),
    [
        (calls(("list_dir", {})), ["--max-iterations", "1"], 3, "max_iterations"),
        (calls(("list_dir", {})), ["--max-token-budget", "12"], 3, "token_budget_exceeded"),
        (Response(then="stall"), ["--max-duration", "300"], 3, "max_duration_exceeded"),
        (failure(401, "Bad key"), [], 1, "error"),
    ],
)
def test_exit_statuses(response, flags, status, reason):
    with Server(response) as server:
        done = shell("run", "Go", *flags, *on(server))
    assert (done.returncode, done.stdout) == (status, "")
    assert done.stderr.splitlines()[-1].startswith(reason)
    assert all(f"To raise it, pass {flag} " in done.stderr for flag in flags[:1])
    assert ("counted again each turn" in done.stderr) == ("--max-token-budget" in flags)
    assert ("For seconds, write 300s" in done.stderr) == ("300" in flags)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["run"], "Give a PROMPT"),
        (["rnu"], "Did you mean 'run'"),
        (["run", "x", "--model", "anthropic/m"], "ANTHROPIC_API_KEY"),
        (["run", "x", "--max-duration", "soon"], "such as 90s"),
        (["run", "/help"], "work in a conversation"),
        (["run", "x", "\u2014max-iterations", "3"], "Write --max-iterations with two"),
        (["run", "x", "--config", "a", "--config", "b"], "give it once"),
        (["run", "x", "--config", "none.yaml"], "none.yaml: cannot be read"),
        (["run", "x", "--config", "~no-such-user/a.yaml"], "a.yaml: cannot be read"),
        (["resume", "docs/guide.md"], "not the start of an fsm_agent journal"),
    ],
)
def test_bad_input_is_status_2(arguments, complaint):
    done = shell(*arguments)
    assert (done.returncode, done.stdout, complaint in done.stderr) == (2, "", True)


def test_text_from_models_and_tools_stays_text():
    hostile = "\x1b]0;title\x07[bold red]x[/] \x9b2J"
    Path("bad.txt").write_text(hostile)
    with Server(
        calls(("read_file", {"path": "bad.txt"}), (hostile, {})), answer(hostile)
    ) as server:
        done = shell("run", "Go", *on(server))
    assert not set(done.stdout + done.stderr) & set("\x1b\x07\x9b")
    assert "[bold red]x[/]" in done.stdout


def test_a_configuration_is_never_read_from_the_working_directory(monkeypatch, tmp_path):
    for name in ("agent.yaml", "config.yaml", "fsm-agent.yaml"):
        Path(name).write_text("agent: {system: Planted, colour: red}")
    with Server(default=answer("Fine")) as server:
        monkeypatch.setenv("FSM_AGENT_MODEL", "openai/m")
        shell("run", "Go", "--base-url", server.url)
        monkeypatch.setenv("FSM_AGENT_CONFIG", "agent.yaml")
        done = shell("run", "Go", "--base-url", server.url)
    assert [each.json["messages"][0]["content"] for each in server.requests] == ["Go", "Planted"]
    assert "Warning: agent.yaml, line 1, agent.colour: unknown key" in done.stderr


@pytest.mark.parametrize("decision", ["--approve", "--deny"])
def test_a_write_pauses_and_resumes_from_anywhere(tmp_path, decision):
    write = ("write_file", {"path": "new.txt", "content": "x"}, "c1")
    with Server(calls(write), answer("Done")) as server:
        paused = shell("run", "Go", "--journal", "my run.jsonl", *on(server))
        assert (paused.returncode, Path("new.txt").exists()) == (4, False)
        assert f"fsm-agent resume '{tmp_path}/my run.jsonl' {decision} c1" in paused.stderr
        done = shell("resume", "../my run.jsonl", decision, "c1", "--reason", "Friday", cwd="docs")
    assert (done.returncode, done.stdout) == (0, "Done\n")
    assert Path("new.txt").exists() == (decision == "--approve")
    assert ("Friday" in server.requests[1].body.decode()) == (decision == "--deny")
    assert shell("resume", "my run.jsonl").stdout == "Done\n"


SLEEPER = ("bash", {"command": "echo $$ >> pids; exec sleep 100"})


def pids():
    return [int(each) for each in Path("pids").read_text().split()] if Path("pids").exists() else []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_cancels_and_leaves_no_child(number):
    with (
        Server(calls(SLEEPER)) as server,
        spawn("run", "Go", "--yes", "--json", *on(server)) as process,
    ):
        wait_for(pids)
        process.send_signal(number)
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, json.loads(output)["stop_reason"]) == (130, "cancelled")
    assert "Traceback" not in errors
    with pytest.raises(ProcessLookupError):
        os.kill(pids()[0], 0)


def test_a_signal_that_reaches_another_thread_cancels_too():
    program = """
import os, signal, threading, time
from fsm_agent.cli.main import main
def later():
    while not os.path.exists("pids"):
        time.sleep(0.05)
    time.sleep(0.5)
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
threading.Thread(target=later, daemon=True).start()
main()
"""
    with Server(calls(SLEEPER)) as server:
        command = [sys.executable, "-c", program, "run", "Go", "--yes", *on(server)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    assert done.returncode == 130


def test_after_a_real_kill_a_started_tool_does_not_run_again():
    with Server(calls(("list_dir", {"path": "docs"}), SLEEPER), answer("Done")) as server:
        with spawn("run", "Go", "--yes", "--journal", "j", *on(server)) as process:
            wait_for(pids)
            second = shell("resume", "j")
            process.kill()
        os.kill(pids()[0], signal.SIGKILL)
        done = shell("resume", "j", "--yes")
    assert (second.returncode, "in use" in second.stderr) == (2, True)
    assert (done.returncode, done.stdout, len(pids())) == (0, "Done\n", 1)
    listed, unknown = [each["content"] for each in server.requests[1].json["messages"][2:]]
    assert ("guide.md" in listed, "outcome is unknown" in unknown) == (True, True)


def test_after_a_real_kill_in_mid_stream_the_call_is_made_again():
    with Server(Response(delta(content="Half"), then="stall"), answer("Whole")) as server:
        with spawn("run", "Go", "--journal", "j", *on(server)) as process:
            wait_for(
                lambda: Path("j").exists() and '"event":"first_chunk"' in Path("j").read_text()
            )
            process.kill()
        result = json.loads(shell("resume", "j", "--json").stdout)
    assert [each["content"] for each in result["messages"]] == ["Go", "Whole"]


def test_a_journal_that_others_can_write_is_not_trusted():
    with Server(calls(SLEEPER)) as server:
        shell("run", "Go", "--journal", "j", *on(server))
    os.chmod("j", 0o666)
    done = shell("resume", "j", "--yes")
    assert (done.returncode, "someone else" in done.stderr, pids()) == (2, True, [])


def test_a_conversation_on_a_real_terminal():
    pexpect, typed = needs.module("pexpect"), threading.Event()
    script = [
        Response([delta(content="Working"), typed, ending()]),
        calls(
            ("write_file", {"path": "a.txt", "content": "x"}), ("bash", {"command": "touch b.txt"})
        ),
        answer("Written"),
        Response(delta(content="Endless"), then="stall"),
    ]
    with Server(*script) as server:
        arguments = [*COMMAND[1:], "run", "--journal", "j.jsonl", *on(server)]
        terminal = pexpect.spawn(COMMAND[0], arguments, encoding="utf-8", timeout=60)
        for awaited, line in [("> ", "Start"), ("Working", "Use a.txt")]:
            terminal.expect_exact(awaited)
            terminal.sendline(line)
        wait_for(lambda: '"event":"steer"' in Path("j.jsonl").read_text())
        typed.set()
        for awaited, line in [("[n]: ", "y"), ("[n]: ", "not now"), ("completed", "Again")]:
            terminal.expect_exact(awaited)
            terminal.sendline(line)
        terminal.expect_exact("Endless")
        terminal.sendintr()
        terminal.expect("(?s)cancelled.*> ")
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
        terminal.close()
    contents = [each.get("content") or "" for each in server.requests[-1].json["messages"]]
    assert (contents[:3], contents[-2:]) == (
        ["Start", "Working", "Use a.txt"],
        ["Written", "Again"],
    )
    assert "not now" in contents[-3]
    assert (terminal.exitstatus, Path("a.txt").exists(), Path("b.txt").exists()) == (0, True, False)


@pytest.mark.slow
@pytest.mark.model
@pytest.mark.timeout(400)
def test_a_tool_using_task_on_a_real_server():
    root = needs.variable("FSM_AGENT_TEST_SERVER", "the address of a llama.cpp server")
    # Behind its server this small model tends to call again unless a listing is JSON.
    Path("ops.py").write_text(
        "import json, os\n"
        "def list_dir(path: str) -> str:\n"
        '    """List the files in a directory"""\n'
        '    return json.dumps(sorted(os.listdir(path.strip("/"))))\n'
    )
    Path("src").mkdir()
    for name in ("config.toml", "main.py", "utils.py"):
        Path("src", name).touch()
    Path("agent.yaml").write_text("{tools: ['ops:list_dir'], temperature: 0, max_iterations: 3}")
    flags = ["--model", "openai/any", "--base-url", f"{root}/v1", "--config", "agent.yaml"]
    done = shell("run", "List the files in src/", *flags, timeout=350)
    assert (done.returncode, "→ list_dir" in done.stderr) == (0, True), done.stderr
    assert "utils.py" in done.stdout
