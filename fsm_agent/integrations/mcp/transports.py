"""The stdio and HTTP transports.

Each has `diagnostics` for an error's message, and `hurried`, which cuts its shutdown short.
"""

import contextlib
import logging
import os
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

import anyio
import httpx2
from anyio.abc import ByteReceiveStream, ByteSendStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from fsm_agent.support.files import StrPath
from fsm_agent.support.text import redact
from fsm_agent.tools.processes import end_session

MAX_MESSAGE_BYTES = 32 << 20
KEPT_LOG_BYTES = 16_000
EXIT_SECONDS = 2.0  # for a server to exit by itself, once its input is closed
TERMINATE_SECONDS = 0.04

_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead, OSError)


class Stdio:
    """A child process.

    The SDK's own `stdio_client` hides the process and takes up to four seconds to end one that
    hangs, where a cancelled run has a tenth of a second. It also sets no bound on a message.
    """

    def __init__(self, argv: Sequence[StrPath], env: Mapping[str, str], cwd: StrPath | None):
        self.hurried = False
        self._argv, self._cwd = [os.fspath(each) for each in argv], cwd
        self._env = {**get_default_environment(), **env}
        self._log = b""

    def diagnostics(self) -> str:
        log = self._log.decode(errors="replace").strip()
        return f"Its last output:\n{log}" if log else ""

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        process = await self._start()
        assert process.stdin and process.stdout and process.stderr
        received, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, unsent = anyio.create_memory_object_stream[SessionMessage]()
        try:
            async with received, incoming, outgoing, unsent, anyio.create_task_group() as tasks:
                tasks.start_soon(self._read, process.stdout, received)
                tasks.start_soon(self._write, unsent, process.stdin, received)
                tasks.start_soon(self._read_log, process.stderr)
                try:
                    yield incoming, outgoing
                finally:
                    with anyio.CancelScope(shield=True):
                        await self._ask_to_exit(process)
                    tasks.cancel_scope.cancel()
        finally:
            end_session(process.pid)
            with anyio.move_on_after(1, shield=True):
                await process.aclose()

    async def _start(self) -> Process:
        program, *args = self._argv
        if os.name == "nt":  # npx is npx.cmd there
            program = shutil.which(program, path=self._env.get("PATH")) or program
        with anyio.CancelScope(shield=True):  # a cancellation must not lose the process
            process = await anyio.open_process(
                [program, *args], env=self._env, cwd=self._cwd, start_new_session=True
            )
        return process

    async def _ask_to_exit(self, process: Process) -> None:
        assert process.stdin
        with anyio.move_on_after(EXIT_SECONDS), contextlib.suppress(*_CLOSED):
            await process.stdin.aclose()
            while process.returncode is None and not self.hurried:
                await anyio.sleep(0.005)
        with anyio.move_on_after(TERMINATE_SECONDS), contextlib.suppress(*_CLOSED):
            process.terminate()
            await process.wait()

    async def _read(
        self, stdout: ByteReceiveStream, received: MemoryObjectSendStream[SessionMessage]
    ) -> None:
        lines = BufferedByteReceiveStream(stdout)
        with received, contextlib.suppress(*_CLOSED):
            while True:
                try:
                    line = await lines.receive_until(b"\n", MAX_MESSAGE_BYTES)
                    text = line.decode("utf-8-sig", "replace")
                    message = jsonrpc_message_adapter.validate_json(text, by_name=False)
                except anyio.DelimiterNotFound:
                    self._add_to_log(f"[a message of over {MAX_MESSAGE_BYTES:,} bytes]".encode())
                    self.hurried = True
                    return
                except ValueError:  # a banner, or a stray print
                    self._add_to_log(line + b"\n")
                    await anyio.lowlevel.checkpoint()
                else:
                    await received.send(SessionMessage(message))

    async def _write(
        self,
        unsent: MemoryObjectReceiveStream[SessionMessage],
        stdin: ByteSendStream,
        received: MemoryObjectSendStream[SessionMessage],
    ) -> None:
        # Closing `received` fails the requests that would otherwise wait for an answer for ever.
        with unsent, received, contextlib.suppress(*_CLOSED):
            async for each in unsent:
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                await stdin.send(line.encode() + b"\n")

    async def _read_log(self, stderr: ByteReceiveStream) -> None:
        with contextlib.suppress(*_CLOSED):
            async for data in stderr:
                self._add_to_log(data)

    def _add_to_log(self, data: bytes) -> None:
        self._log = (self._log + data)[-KEPT_LOG_BYTES:]


class Http:
    """Streamable HTTP, by the SDK's transport."""

    def __init__(self, url: str, headers: Mapping[str, str], secrets: Sequence[str]) -> None:
        self.hurried = False
        self._url, self._secrets = url, secrets
        self._headers = {name: value.strip() for name, value in headers.items()}
        self._error_status = ""

    def diagnostics(self) -> str:
        return self._error_status

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[tuple[Any, Any]]:
        client = httpx2.AsyncClient(
            headers={**self._headers, "Accept-Encoding": "identity"},
            timeout=httpx2.Timeout(30, read=None),  # a call has the timeout of its tool
            event_hooks={"request": [self._on_request], "response": [self._on_response]},
        )
        transport = streamable_http_client(
            self._url,
            http_client=client,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        )
        with _blanked_in_logs([str(httpx2.URL(self._url)), self._url, *self._secrets]):
            async with client, transport as streams:
                yield streams

    async def _on_request(self, request: httpx2.Request) -> None:
        if request.method == "DELETE":  # it ends the session, and the server may hang
            seconds = TERMINATE_SECONDS if self.hurried else EXIT_SECONDS
            request.extensions["timeout"] = httpx2.Timeout(seconds).as_dict()

    async def _on_response(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            status = f"It answered HTTP {response.status_code} {response.reason_phrase}."
            self._error_status = status if response.is_error else ""
        if response.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise httpx2.DecodingError("the answer is compressed, which was not asked for")
        if not response.headers.get("Content-Type", "").lower().startswith("text/event-stream"):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _Bounded(response.stream)


@contextlib.contextmanager
def _blanked_in_logs(secrets: Sequence[str]) -> Iterator[None]:
    """The SDK and its HTTP client log the whole address, which may hold a key."""

    def blank(record: logging.LogRecord) -> bool:
        record.msg, record.args = redact(record.getMessage(), secrets), ()
        return True

    loggers = [logging.getLogger(name) for name in ("httpx2", "mcp.client.streamable_http")]
    with contextlib.ExitStack() as stack:
        for logger in loggers:
            logger.addFilter(blank)
            stack.callback(logger.removeFilter, blank)
        yield


class _Bounded(httpx2.AsyncByteStream):
    """A response body that fails once it is larger than a message may be."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for data in self._stream:
            if (size := size + len(data)) > MAX_MESSAGE_BYTES:
                raise httpx2.ReadError(f"a message of over {MAX_MESSAGE_BYTES:,} bytes")
            yield data

    async def aclose(self) -> None:
        await self._stream.aclose()
