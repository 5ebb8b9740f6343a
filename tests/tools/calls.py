"""Calling tools as the loop does, and watching the processes that they start."""

import asyncio
import copy
import json
import subprocess

from fsm_agent.conversation.messages import ToolCall
from fsm_agent.tools import Toolbox, ToolContext, ToolResult
from fsm_agent.tools.json_values import as_json


def call_of(name, /, **arguments):
    return ToolCall("call_1", name, json.dumps(arguments))


async def use(tools, name, /, **arguments):
    call = call_of(name, **arguments)
    return await run_call(Toolbox(tools), call, ToolContext(call))


async def run_call(box, call, context):
    if isinstance(prepared := box.prepare(call), str):
        return ToolResult(prepared, is_error=True)
    return await box.run(prepared, context)


def shown(made, written):
    """The arguments as policies and approvers see them."""
    return as_json(made.validate(copy.deepcopy(written)), written)


async def until(condition):
    async with asyncio.timeout(30):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def is_running(pid):
    """A killed orphan stays a zombie where nothing reaps it, and that does not count."""
    try:
        with open(f"/proc/{pid}/stat") as file:
            return file.read().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        pass
    try:
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    except FileNotFoundError:
        return False
    return bool(state.strip()) and not state.strip().startswith(b"Z")


async def pids_in(path, count=1):
    """The process ids that a child writes to a file."""
    await until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [int(word) for word in path.read_text().split()]
