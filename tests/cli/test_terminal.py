"""`fsm-agent run` on a pseudo-terminal."""

import os
import signal
import threading
from pathlib import Path

import pytest

from fsm_agent.cli.dialogue import slash_command
from tests import needs
from tests.cli.shell import COMMAND, on, wait_for
from tests.providers.server import Response, Server, answer, calls, delta, ending

UP, LEFT, F5 = "\x1b[A", "\x1b[D", "\x1b[15~"


@pytest.fixture
def start(tmp_path, monkeypatch):
    pexpect, started = needs.module("pexpect"), []
    monkeypatch.chdir(tmp_path)

    def start(server, *prompt):
        arguments = [*COMMAND[1:], "run", *prompt, "--journal", "j", *on(server)]
        environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1", "INPUTRC": os.devnull}
        started.append(pexpect.spawn(COMMAND[0], arguments, encoding="utf-8", env=environment))
        return started[-1]

    yield start
    for terminal in started:
        terminal.close(force=True)


def converse(terminal, *steps):
    for awaited, keys in steps:
        terminal.expect_exact(awaited, timeout=60)
        terminal.send(keys)


def exit_status(terminal):
    """Wait for the end, which must leave the terminal echoing and reading whole lines."""
    termios = needs.module("termios")
    terminal.read()
    modes = termios.tcgetattr(terminal.child_fd)[3]
    assert (bool(modes & termios.ECHO), bool(modes & termios.ICANON)) == (True, True)
    return terminal.wait()


def sent(server, role):
    return [
        each["content"] for each in server.requests[-1].json["messages"] if each["role"] == role
    ]


def touch(name):
    return ("bash", {"command": f"touch {name}"})


def test_commands_and_keys_never_reach_the_model(start):
    typed = threading.Event()
    with Server(Response([delta(content="Working"), typed, ending()]), answer("Done")) as server:
        terminal = start(server)
        converse(
            terminal,
            ("> ", f"{UP}\r/help\r"),
            ("/exit, /quit", "/hlep\r"),
            ("Did you mean '/help'", f"/etc/hosts is bg{LEFT}i{F5}\r"),
            ("Working", f"{UP}\r/help\r{F5}\x1bOPgo\x01 on{LEFT}\r"),
        )
        wait_for(lambda: '"event":"steer"' in Path("j").read_text())
        typed.set()
        converse(terminal, ("completed", "/exit\r"))
        assert exit_status(terminal) == 0
    assert sent(server, "user") == ["/etc/hosts is big", "go on"]


def test_always_holds_for_one_tool_and_one_run_and_a_slip_is_asked_again(start):
    write = ("write_file", {"path": "c", "content": "new\n"})
    script = [calls(touch("a")), calls(touch("b"), write), answer("Done")]
    with Server(*script, calls(touch("d")), answer("Done")) as server:
        terminal = start(server)
        converse(
            terminal,
            ("> ", "Go\r"),
            *[("[n]: ", f"{slip}\r") for slip in ("alwyas", "yes please", "/help me")],
            ("[n]: ", "always\r"),
            ("+new", ""),
            ("[n]: ", "n wrong\r"),
            ("completed", "Again\r"),
            ("[n]: ", "\r"),
            ("completed", "/quit\r"),
        )
        assert exit_status(terminal) == 0
    assert [name for name in "abcd" if Path(name).exists()] == ["a", "b"]
    assert "wrong" in sent(server, "tool")[2]


def test_what_was_typed_before_a_question_does_not_answer_it(start):
    typed = threading.Event()
    reply = calls(touch("a"), touch("b"), touch("c"))
    with Server(default=lambda _: typed.wait(60) and reply) as server:
        terminal = start(server, "Go")
        converse(terminal, ("Journal", "y\ry"))
        typed.set()
        converse(terminal, ("was ignored", ""), ("[n]: ", "\r"), ("[n]: ", "y\ry\r"))
        converse(terminal, ("[n]: ", "later\r"))
        assert exit_status(terminal) == 4
    assert "To approve" in terminal.before
    assert terminal.before.count("Awaiting approval") == 1
    assert not Path("a").exists()


@pytest.mark.parametrize(
    ("prompt", "awaited", "number"),
    [
        (["Go"], "[n]: ", signal.SIGINT),
        (["Go"], "[n]: ", signal.SIGTERM),
        ([], "> ", signal.SIGTERM),
    ],
)
def test_a_signal_at_a_prompt_restores_the_terminal(start, prompt, awaited, number):
    with Server(calls(touch("a"))) as server:
        terminal = start(server, *prompt)
        converse(terminal, (awaited, "ye"), ("ye", ""))
        terminal.kill(number)
        assert (exit_status(terminal), Path("a").exists()) == (130, False)


@pytest.mark.parametrize("line", ["/etc/hosts is wrong", "/tmp is full", "/a.txt", "see /help"])
def test_a_path_is_no_command(line):
    assert slash_command(line) is None
