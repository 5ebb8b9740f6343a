import asyncio
import tracemalloc

import pytest

from fsm_agent.tools import ToolResult, builtin_tools, tool
from tests import needs
from tests.tools.calls import is_running, pids_in, until, use

needs.program("bash")


async def test_a_command_runs_in_the_root_with_no_input(root, run):
    result = await run("bash", command="pwd -P; cat; echo warning >&2; printf '\\xff'")
    assert result == ToolResult(f"{root.resolve()}\nwarning\n\ufffd")
    assert await run("bash", command="true") == ToolResult("(no output)")


async def test_a_failure_is_an_error_result_with_its_code(run):
    assert await run("bash", command="echo no; exit 3") == ToolResult(
        "Error: exit code 3\nno\n", True
    )
    assert (await run("bash", command="kill -9 $$")).content == "Error: killed by signal 9"


async def test_keys_are_not_inherited(run, monkeypatch):
    keys = ["OPENAI_API_KEY", "HF_TOKEN", "ANTHROPIC_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY"]
    for name in [*keys, "AWS_BEARER_TOKEN_BEDROCK", "azure_openai_key", "GEMINI_API_KEY_2"]:
        monkeypatch.setenv(name, "private")
    for name in ("TOKENIZERS_PARALLELISM", "KEYBOARD"):
        monkeypatch.setenv(name, "public")
    result = await run("bash", command="env | grep -E '=(private|public)$' | sort")
    assert result.content == "KEYBOARD=public\nTOKENIZERS_PARALLELISM=public\n"


async def test_a_background_job_does_not_hold_up_the_result_or_outlive_it(run):
    pid, note = (await run("bash", command="sleep 600 & echo $!")).content.split("\n\n")
    assert "background processes were ended" in note
    await until(lambda: not is_running(pid))


async def test_long_output_keeps_head_and_tail_in_bounded_memory(run):
    tracemalloc.start()
    try:
        result = await run("bash", command="echo first; yes | head -c 100000000; echo last")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert result.content.startswith("first\n") and result.content.endswith("last\n")
    assert "[... 99,976,011 characters left out ...]" in result.content and peak < 5_000_000


async def test_a_timeout_ends_endless_output_and_shows_it(root):
    bash = tool(*builtin_tools("bash", root=root), timeout=0.5)
    result = await use([bash], "bash", command="echo $$ > pid; echo started; exec yes")
    assert "timed out" in result.content and "so far:\nstarted\ny\n" in result.content
    (pid,) = await pids_in(root / "pid")
    await until(lambda: not is_running(pid))


async def test_cancelling_ends_every_process_even_in_a_group_of_its_own(root, run):
    command = (
        "trap '' TERM; echo $$ >> pids; sleep 600 & echo $! >> pids;"
        "[ -d /proc/self ] && set -m; sleep 600 & echo $! >> pids; wait"
    )
    running = asyncio.create_task(run("bash", command=command))
    pids = await pids_in(root / "pids", 3)
    assert all(map(is_running, pids))
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await until(lambda: not any(map(is_running, pids)))
