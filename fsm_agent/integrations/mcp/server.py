"""An MCP server as a source of tools. The SDK is imported only on connecting."""

import contextlib
import functools
import logging
import os
import re
import warnings
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import Any, NoReturn, Self
from urllib.parse import parse_qsl, urlsplit

from attrs import evolve, field, frozen

from fsm_agent.errors import ConfigError
from fsm_agent.integrations.mcp.entries import read_entry
from fsm_agent.support.extras import require
from fsm_agent.support.files import StrPath
from fsm_agent.support.text import clip, printable, redact, suggestion
from fsm_agent.support.threads import in_thread
from fsm_agent.tools import ToolContext, ToolResult
from fsm_agent.tools.tool import DEFAULT_TIMEOUT, Tool, check_timeout, legal_name

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")

_log = logging.getLogger(__name__)


@frozen(eq=False)
class MCPServer:
    """A server that is started with `command`, or reached at `url` over streamable HTTP.

    Each run connects anew, and at its end shuts down what it started. A started server inherits
    only such variables as PATH and HOME, and those in `env`. The model gets the tools in `tools`
    (by default all) that are not in `exclude`. With `approval` they need approval, except those in
    `allow` (True for all). `timeout` is the seconds that a call may take, 0 for no limit. `secrets`
    are blanked in its results and errors. A `disabled` server is left alone and has no tools.
    """

    name: str
    command: StrPath | None = field(default=None, kw_only=True, repr=False)
    args: Sequence[StrPath] = field(default=(), kw_only=True, repr=False)
    env: Mapping[str, str] | None = field(default=None, kw_only=True, repr=False)
    cwd: StrPath | None = field(default=None, kw_only=True, repr=False)
    url: str | None = field(default=None, kw_only=True, repr=False)
    headers: Mapping[str, str] | None = field(default=None, kw_only=True, repr=False)
    approval: bool = field(default=False, kw_only=True)
    allow: Collection[str] | bool = field(default=(), kw_only=True)
    timeout: float = field(default=DEFAULT_TIMEOUT, kw_only=True)
    disabled: bool = field(default=False, kw_only=True)
    tools: Collection[str] | None = field(default=None, kw_only=True)
    exclude: Collection[str] = field(default=(), kw_only=True)
    secrets: Collection[str] = field(default=(), kw_only=True, repr=False)

    @classmethod
    def from_config(cls, name: str, entry: object, *, approval: bool) -> Self:
        """The server of one entry of an `mcpServers` block, which may set its own `approval`."""
        return cls(name, **{"approval": approval, **read_entry(name, entry)})

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Sequence[Tool]]:
        """The server's tools, for as long as the block lasts. No connection is a `ConfigError`."""
        if self.disabled:
            yield ()
            return
        # The import takes a second, and must not hold up other runs.
        await in_thread(require, "mcp", extra="mcp", purpose=f"The MCP server {self.name!r}")
        from fsm_agent.integrations.mcp import arguments, connection, translation, transports

        hidden = self._possible_keys()

        def transport() -> transports.Stdio | transports.Http:
            if self.command:
                return transports.Stdio([self.command, *self.args], self.env or {}, self.cwd)
            return transports.Http(self.url or "", self.headers or {}, hidden)

        async def execute(name: str, values: dict[str, Any], context: ToolContext) -> ToolResult:
            result = translation.result_from(await server.call(name, values, context))
            return evolve(result, content=self._without_secrets(result.content))

        async with connection.Connection(self.name, transport, hidden) as server:
            listed = {each.name: each for each in server.tools}
            instructions = self._without_secrets(server.instructions)
            instructions = translation.instructions_of(self.name, instructions)
            yield [
                Tool(
                    translation.schema_of(listed[name]),
                    functools.partial(execute, name),
                    arguments.Validator(listed[name].input_schema, name),
                    approval=approval,
                    timeout=self.timeout,
                    source=self.name,
                    secrets=self.secrets,
                    instructions=instructions,
                )
                for name, approval in self._select(listed).items()
            ]

    def _select(self, listed: Collection[str]) -> dict[str, bool]:
        """The names of the tools to offer, each with whether it needs approval."""
        for key in ("tools", "exclude"):
            for name in sorted({*(getattr(self, key) or ())} - {*listed}):
                raise ConfigError(self._no_such_tool(name, f"for {key!r}", listed))
        wanted = {*(listed if self.tools is None else self.tools)} - {*self.exclude}
        allowed = {*listed} if self.allow is True else {*(self.allow or ())}
        # A wrong name here waives nothing, so the run is safe to go on.
        for name in sorted(allowed - {*listed}):
            complaint = self._no_such_tool(name, "to allow", listed)
            _log.warning(complaint)
            warnings.warn(complaint, stacklevel=1)  # the log is silent unless it is configured
        if allowed and wanted - allowed and not self.approval:
            warnings.warn(
                f"MCP server {self.name!r}: 'allow' has no effect, since no tool needs approval. "
                "Set 'approval', or choose its tools with 'tools'.",
                stacklevel=1,
            )
        # Of `a.b` and `a_b`, the second must keep its name, since a policy may rely on it.
        names = sorted(
            listed, key=lambda name: legal_name(name) != name and legal_name(name) in wanted
        )
        return {name: self.approval and name not in allowed for name in names if name in wanted}

    def _no_such_tool(self, name: str, purpose: str, listed: Collection[str]) -> str:
        hint = printable(clip(suggestion(name, listed), 2_000))
        return f"MCP server {self.name!r} has no tool {name!r} {purpose}.{hint}"

    def _without_secrets(self, text: str) -> str:
        return redact(text, sorted(self.secrets, key=len, reverse=True))

    def _possible_keys(self) -> list[str]:
        """Whatever was configured that may be a key, the longest first."""
        url, headers = urlsplit(self.url or ""), (self.headers or {}).values()
        found = [*(self.env or {}).values(), *(word for value in headers for word in value.split())]
        found += [url.password or "", url.query, *(value for _, value in parse_qsl(url.query))]
        return sorted([*found, *self.secrets], key=len, reverse=True)

    def __attrs_post_init__(self) -> None:
        check_timeout(self.timeout, f"MCP server {self.name!r}: 'timeout'")
        for key in ("approval", "disabled"):
            if not isinstance(getattr(self, key), bool):
                self._refuse(f"{key!r} must be true or false")
        if not (isinstance(self.allow, bool | None) or _are_texts(self.allow)):
            self._refuse("'allow' must be a list of tool names, or true for all")
        for key in ("tools", "exclude", "secrets"):
            value = getattr(self, key)
            if not (_are_texts(value) or (key == "tools" and value is None)):
                self._refuse(f"{key!r} must be a list of texts")
        if self.disabled:
            return
        if bool(self.command) == bool(self.url):
            self._refuse("give either 'command', to start it, or 'url', to reach it")
        unused = ("headers",) if self.command else ("args", "env", "cwd")
        for key in (key for key in unused if getattr(self, key)):
            self._refuse(f"{key!r} goes with {'url' if self.command else 'command'!r}. Remove it")
        if isinstance(self.args, str) or not all(
            isinstance(each, str | os.PathLike) for each in self.args
        ):
            self._refuse("'args' must be a list of texts, one for each argument")
        if self.url and not _is_web_address(self.url):
            self._refuse("'url' must be an address such as http://localhost:8000/mcp")
        for name, value in (self.env or {}).items():
            if not isinstance(value, str):
                self._refuse(f"the value of {name!r} in 'env' must be text")
        for name, value in (self.headers or {}).items():
            legal = isinstance(value, str) and _HEADER_VALUE.fullmatch(value.strip())
            if not (legal and _HEADER_NAME.fullmatch(name)):
                self._refuse(f"{name.split(':')[0]!r} in 'headers' must be one line of ASCII text")

    def _refuse(self, cause: str) -> NoReturn:
        raise ConfigError(f"MCP server {self.name!r}: {cause}.")


def _are_texts(value: object) -> bool:
    if not isinstance(value, Collection) or isinstance(value, str | Mapping):
        return False
    return all(isinstance(each, str) for each in value)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
