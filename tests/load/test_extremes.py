"""Inputs far beyond the limits, each in a process whose memory is capped."""

import gzip
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20))
"""
RUN = """
from fsm_agent import Agent, Limits, ToolCall
from fsm_agent.testing import ScriptedModel, call
def big() -> str: return "head" + "x" * 100_000_000 + "tail"
def nulls() -> dict: return {{"head": "\\0" * 100_000_000, "end": "tail"}}
def wide() -> bytes: return b"x" * 100_000_000 + "\\N{{ROCKET}}tail".encode()
def rows() -> list: return [{{"text": "\\N{{ROCKET}}" + "x" * 1_000}}] * 100_000 + ["tail"]
def doubled() -> list:
    value = ["tail"]
    for _ in range(60): value = [value, value]
    return value
def take(value: object) -> str: return "taken"
model = ScriptedModel([{turn}, "Done"])
agent = Agent(model, tools=[big, nulls, wide, rows, doubled, take], limits=Limits(tokens=0))
result = agent.run_sync("Go", journal="j")
print(result.stop_reason, len(told := result.messages[-2].content), told[:100], told[-4:])
"""


def capped(program, folder, *arguments):
    command = [sys.executable, "-c", CAPPED + program, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=100)


@pytest.mark.parametrize(
    ("turn", "told"),
    [
        ('call("big")', " tail"),
        ('call("nulls")', ' il"}'),
        ('call("wide")', " tail"),
        ('call("rows")', ' il"]'),
        ('call("doubled")', " ]]]]"),
        ('[call("take", value=n) for n in range(1000)]', "at most 256 calls"),
        (
            """ToolCall("", "take", '{"value":' + "[" * 500_000 + "]" * 500_000 + "}")""",
            "levels deep",
        ),
    ],
)
def test_a_run_truncates_or_refuses_and_goes_on(tmp_path, turn, told):
    done = capped(RUN.format(turn=turn), tmp_path)
    reason, length, _ = done.stdout.split(" ", 2)
    assert (reason, int(length) <= 25_000, told in done.stdout, done.stderr) == (
        "completed",
        True,
        True,
        "",
    )


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
LONG_ALIASES = f"system: &a {'x' * 500_000}\nloop_detection: {{exempt_tools: [{'*a,' * 20_000}]}}"


@pytest.mark.parametrize(
    ("command", "make", "told"),
    [
        ("verify --spec", ALIASES.encode, "aliases expanded"),
        ("run Go --config", ALIASES.encode, "aliases expanded"),
        ("run Go --config", LONG_ALIASES.encode, "aliases expanded"),
        ("diagram --spec", lambda: b"[" * 500_000, "nest"),
        (
            "replay",
            lambda: gzip.compress(b'{"a":"') + gzip.compress(b"x" * (1 << 24)) * 256,
            "times its size",
        ),
    ],
)
def test_a_bomb_is_refused(tmp_path, command, make, told):
    (tmp_path / "bomb").write_bytes(make())
    done = capped("from fsm_agent.cli.main import main; main()", tmp_path, *command.split(), "bomb")
    assert (done.returncode, told in done.stderr, "Traceback" in done.stderr) == (2, True, False), (
        done.stderr
    )
