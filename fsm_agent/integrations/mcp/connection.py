"""One run's connection to one server."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

import anyio
import mcp_types as wire
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from fsm_agent.errors import ConfigError
from fsm_agent.integrations.mcp.translation import result_from, schema_of, validator_of
from fsm_agent.integrations.mcp.transports import Http, Stdio
from fsm_agent.support.text import describe, printable, redact, suggestion
from fsm_agent.tools.context import ToolContext
from fsm_agent.tools.results import ToolError, ToolResult, causes
from fsm_agent.tools.tool import Tool

if TYPE_CHECKING:
    from fsm_agent.integrations.mcp.server import MCPServer

START_SECONDS = 60.0
MAX_PAGES = 1_000
MAX_TOOLS = 5_000
SHOWN_EVIDENCE = 2_000

_log = logging.getLogger(__name__)


class Connection:
    """The SDK's client lives in a task of its own, since its failure cancels the task it is in."""

    def __init__(self, server: "MCPServer") -> None:
        self._server = server
        self._transport = (
            Stdio([server.command, *server.args], server.env or {}, server.cwd)
            if server.command
            else Http(server.url or "", server.headers or {})
        )
        self._listed: list[Tool] | None = None
        self._failure: BaseException | None = None
        self._settled, self._released = asyncio.Event(), asyncio.Event()
        self._starting = anyio.CancelScope()
        self._unanswered = 0

    async def __aenter__(self) -> Sequence[Tool]:
        self._task = asyncio.create_task(self._hold())
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(START_SECONDS):
                    await self._settled.wait()
        except BaseException:
            await self._close(hurried=True)
            raise
        if self._listed is not None:
            return self._listed
        cause = self._failure or ToolError(f"no answer within {START_SECONDS:g} s")
        await self._close(hurried=True)
        raise ConfigError(self._explained("could not be connected", cause))

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._close(hurried=kind is not None or self._unanswered > 0)

    async def _close(self, *, hurried: bool) -> None:
        self._transport.hurried |= hurried
        self._released.set()
        if self._listed is None:
            self._starting.cancel()
        try:
            await asyncio.wait((self._task,))
        except asyncio.CancelledError:
            self._transport.hurried = True
            await asyncio.wait((self._task,))
            raise

    async def _hold(self) -> None:
        try:
            with self._starting:
                transport = self._transport.open()
                async with Client(transport, cache=None, validate_tool_results=False) as client:
                    self._listed = self._tools(client, await _listing(client))
                    self._settled.set()
                    await self._released.wait()
        except Exception as error:
            self._failure = error
        finally:
            self._settled.set()

    def _tools(self, client: Client, listing: Sequence[wire.Tool]) -> list[Tool]:
        server, names = self._server, [each.name for each in listing]
        allowed = {*names} if server.allow is True else {*(server.allow or ())}
        for name in sorted(allowed - {*names}):
            hint = suggestion(name, names)
            _log.warning("MCP server %r has no tool %r to allow.%s", server.name, name, hint)
        return [
            Tool(
                schema_of(each),
                functools.partial(self._call, client, each.name),
                validator_of(each.input_schema),
                approval=server.approval and each.name not in allowed,
                timeout=server.timeout,
                source=server.name,
            )
            for each in listing
        ]

    async def _call(
        self, client: Client, name: str, arguments: dict[str, Any], context: ToolContext
    ) -> ToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or f"{progress:g}" + (f" of {total:g}" if total else ""))

        if self._task.done():
            raise ToolError(self._explained("is no longer connected", self._failure))
        self._unanswered += 1  # a call that is cancelled stays counted: the server may hang
        try:
            answer = await client.call_tool(name, arguments, progress_callback=report)
        except Exception as error:
            self._unanswered -= 1
            if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
                evidence = isinstance(self._transport, Http)  # a log is no news while it runs
                raise ToolError(self._explained("refused the call", error, evidence)) from None
            raise ToolError(self._explained("gave no result", error)) from None
        self._unanswered -= 1
        return result_from(answer)

    def _explained(self, what: str, error: BaseException | None, evidence: bool = True) -> str:
        secrets = _secrets(self._server)
        cause = f": {redact(_cause(error), secrets).rstrip('.')}" if error else ""
        more = redact(self._transport.evidence(), secrets) if evidence else ""
        if len(more) > SHOWN_EVIDENCE:
            heading, _, rest = more.partition("\n")
            more = f"{heading}\n...{rest[-SHOWN_EVIDENCE:]}"
        return printable(f"MCP server {self._server.name!r} {what}{cause}. {more}".strip())


async def _listing(client: Client) -> list[wire.Tool]:
    if client.server_capabilities.tools is None:
        return []
    listed: dict[str, wire.Tool] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        listed.update((each.name, each) for each in page.tools)
        if len(listed) > MAX_TOOLS:
            raise ToolError(f"it lists more than {MAX_TOOLS:,} tools")
        if not page.next_cursor:
            return list(listed.values())
        if page.next_cursor == cursor:
            break
        cursor = page.next_cursor
    raise ToolError(f"its list of tools does not end within {MAX_PAGES:,} pages")


def _cause(error: BaseException) -> str:
    error = causes(error)[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        return describe(error.__cause__)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename!r}: {error.strerror}. Check 'command' and 'cwd'"
    return str(error) if isinstance(error, MCPError | ToolError) else describe(error)


def _secrets(server: "MCPServer") -> list[str]:
    """Whatever was configured that may be a key, the longest first."""
    url, headers = urlsplit(server.url or ""), (server.headers or {}).values()
    found = [*(server.env or {}).values(), *(word for value in headers for word in value.split())]
    found += [url.password or "", url.query, *(value for _, value in parse_qsl(url.query))]
    return sorted(found, key=len, reverse=True)
