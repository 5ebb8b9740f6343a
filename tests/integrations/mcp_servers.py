"""Real servers on the official SDK: python mcp_servers.py KIND [PORT_FILE].

With a port file the server speaks streamable HTTP on loopback, and writes its port there.
"""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import anyio
import mcp_types as wire
import uvicorn
from mcp.server import Server
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.stdio import stdio_server

PNG = b"\x89PNG\r\n\x1a\n" + bytes(8)

shop = MCPServer("shop", log_level="CRITICAL")


@shop.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@shop.tool(name="orders.find")
def find() -> str:
    return "order 7"


@shop.tool()
def fail() -> str:
    raise ToolError("out of stock")


@shop.tool()
def picture() -> Image:
    return Image(data=PNG, format="png")


@shop.tool(structured_output=False)
def large(size: int) -> str:
    return "a" + "x" * size + "z"


@shop.tool()
async def count(context: Context) -> str:
    await context.report_progress(1, 2)
    await context.report_progress(2, 2, "nearly")
    await anyio.sleep(0.05)
    return "counted"


@shop.tool()
def pid() -> int:
    return os.getpid()


@shop.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@shop.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "unset")


@shop.tool()
def spawn() -> int:
    return subprocess.Popen(["sleep", "60"]).pid


@shop.tool()
async def slow() -> str:
    await anyio.sleep(60)
    return "late"


@shop.tool()
async def freeze(note: str) -> str:
    """Block the whole server, deaf to SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    Path(note).write_text(f"{os.getpid()}\n")
    time.sleep(60)
    return "late"


@shop.tool()
def die() -> str:
    print("disk on fire", file=sys.stderr, flush=True)
    os._exit(3)


async def list_in_pages(context, params):
    number = int(params.cursor or 0) if params else 0
    listed = wire.Tool(name=f"tool_{number}", input_schema={"type": "object"})
    last = number == 4 and sys.argv[1] == "paged"
    return wire.ListToolsResult(tools=[listed], next_cursor=None if last else str(number + 1))


async def serve_pages():
    server = Server("pages", on_list_tools=list_in_pages)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def serve_http(port_file):
    listener = socket.create_server(("127.0.0.1", 0))
    Path(port_file).write_text(f"{listener.getsockname()[1]}\n")
    app = shop.streamable_http_app(json_response=sys.argv[1] == "json")
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    if len(sys.argv) > 2:
        serve_http(sys.argv[2])
    elif sys.argv[1] == "shop":
        print("Welcome to the shop", flush=True)
        if note := os.environ.get("PID_FILE"):
            Path(note).write_text(f"{os.getpid()}\n")
        shop.run()
        if farewell := os.environ.get("FAREWELL"):
            Path(farewell).write_text("exited by itself")
    else:
        anyio.run(serve_pages)
