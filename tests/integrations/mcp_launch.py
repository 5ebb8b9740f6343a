"""The servers of mcp_servers.py, as sources of tools."""

import contextlib
import subprocess
import sys
from pathlib import Path

from fsm_agent.integrations.mcp import MCPServer
from tests.tools.calls import pids_in

SCRIPT = Path(__file__).with_name("mcp_servers.py")
SILENT = "import os, time; print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(60)"


def over_stdio(kind="shop", **options):
    return MCPServer(kind, command=sys.executable, args=[SCRIPT, kind], **options)


@contextlib.asynccontextmanager
async def listening(folder, kind="shop"):
    """The address of a server on loopback."""
    with subprocess.Popen([sys.executable, SCRIPT, kind, folder / "port"]) as process:
        try:
            (port,) = await pids_in(folder / "port")
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()
