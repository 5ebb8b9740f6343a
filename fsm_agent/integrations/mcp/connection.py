"""One run's connection to one server: starting it, calling its tools, and shutting it down."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Self

import anyio
import mcp_types as wire
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from fsm_agent.errors import ConfigError
from fsm_agent.integrations.mcp.transports import Http, Stdio
from fsm_agent.support.text import describe, printable, redact
from fsm_agent.tools.context import ToolContext
from fsm_agent.tools.results import ToolError, causes

START_SECONDS = 60.0
MAX_PAGES = 1_000
MAX_TOOLS = 5_000
SHOWN_DIAGNOSTICS = 2_000


class Session:
    """Runs an SDK client in a separate task, because a failing client cancels its own task."""

    def __init__(self, transport: Stdio | Http) -> None:
        self.transport = transport
        self.client: Client | None = None  # once it has started
        self.tools: list[wire.Tool] = []
        self.failure: BaseException | None = None
        self.expired = False  # the next call needs a new session
        self.calls = 0  # those that are under way
        self.ready = asyncio.Event()  # it has started, or has failed to
        self._closing, self._starting = asyncio.Event(), anyio.CancelScope()
        self.task = asyncio.create_task(self._run())

    def close(self, *, hurried: bool = False) -> None:
        """Begin to shut down. `task` ends when that is done."""
        self.transport.hurried |= hurried or self.client is None
        self._closing.set()
        if self.client is None:
            self._starting.cancel()

    async def _run(self) -> None:
        timer = asyncio.get_running_loop().call_later(START_SECONDS, self._give_up)
        try:
            with self._starting:
                transport = self.transport.open()
                async with Client(transport, cache=None, validate_tool_results=False) as client:
                    self.tools, self.client = await _list_tools(client), client
                    timer.cancel()
                    self.ready.set()
                    await self._closing.wait()
        except Exception as error:
            self.failure = self.failure or error
        finally:
            timer.cancel()
            self.expired |= self.client is None
            self.ready.set()

    def _give_up(self) -> None:
        self.failure = ToolError(f"no answer within {START_SECONDS:g} s")
        self.close()


class Connection:
    """Calls a server's tools, and starts a new session when one expires. Errors omit `secrets`."""

    tools: list[wire.Tool]
    instructions: str

    def __init__(
        self, name: str, transport: Callable[[], Stdio | Http], secrets: Sequence[str]
    ) -> None:
        self._name, self._transport, self._secrets = name, transport, secrets
        self._sessions: list[Session] = []  # the current one is last
        self._closed = False

    async def __aenter__(self) -> Self:
        session = self._current()
        try:
            await session.ready.wait()
            if session.client is None:
                raise ConfigError(self._explain(session, "could not be connected", session.failure))
        except BaseException:
            await self._close(hurried=True)
            raise
        self.tools, self.instructions = session.tools, session.client.instructions or ""
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._close(hurried=kind is not None)

    async def call(
        self, name: str, arguments: dict[str, Any], context: ToolContext, *, resend: bool = True
    ) -> wire.CallToolResult:
        """The server's answer, or a `ToolError`."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            numbers = f"{progress:g}" + (f" of {total:g}" if total else "")
            context.progress(redact(message or numbers, self._secrets))

        session = self._current()
        await session.ready.wait()
        if session.client is None or session.task.done():
            raise ToolError(self._explain(session, "is no longer connected", session.failure))
        session.calls += 1
        try:
            return await session.client.call_tool(name, arguments, progress_callback=report)
        except asyncio.CancelledError:
            session.transport.hurried = True  # the server may hang, so its exit is not waited for
            raise
        except SessionNotFoundError as error:
            # The server turned this very request away. After any other failure it may have run.
            session.expired = True
            if not resend:
                raise ToolError(self._explain(session, "refused the call", error)) from None
        except Exception as error:
            refused = isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
            what = "refused the call" if refused else "gave no result"
            # The output of a process that is still running says nothing about one refusal.
            diagnose = not refused or isinstance(session.transport, Http)
            raise ToolError(self._explain(session, what, error, diagnose)) from None
        finally:
            session.calls -= 1
            if session.expired and not session.calls:  # not sooner: the others may yet be answered
                session.close(hurried=True)
        return await self.call(name, arguments, context, resend=False)

    def _current(self) -> Session:
        """The session to use. It never waits, so concurrent calls share one new session."""
        if not self._sessions or (self._sessions[-1].expired and not self._closed):
            self._sessions = [each for each in self._sessions if not each.task.done()]
            self._sessions.append(Session(self._transport()))
        return self._sessions[-1]

    async def _close(self, *, hurried: bool) -> None:
        self._closed = True
        for session in self._sessions:
            session.close(hurried=hurried or session.calls > 0)
        try:
            await asyncio.wait([each.task for each in self._sessions])
        except asyncio.CancelledError:
            await self._close(hurried=True)
            raise

    def _explain(
        self, session: Session, what: str, error: BaseException | None, diagnose: bool = True
    ) -> str:
        """An error message. `diagnose` adds the server's last output or its HTTP status."""
        cause = f": {redact(_cause(error), self._secrets).rstrip('.')}" if error else ""
        more = redact(session.transport.diagnostics(), self._secrets) if diagnose else ""
        if len(more) > SHOWN_DIAGNOSTICS:
            heading, _, rest = more.partition("\n")
            more = f"{heading}\n...{rest[-SHOWN_DIAGNOSTICS:]}"
        return printable(f"MCP server {self._name!r} {what}{cause}. {more}".strip())


async def _list_tools(client: Client) -> list[wire.Tool]:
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
