"""An MCP server as a source of tools. The SDK is imported only on connecting."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from typing import NoReturn, Self
from urllib.parse import urlsplit

from attrs import field, frozen

from fsm_agent.errors import ConfigError
from fsm_agent.integrations.mcp.entries import read_entry
from fsm_agent.support.extras import require
from fsm_agent.support.files import StrPath
from fsm_agent.support.threads import in_thread
from fsm_agent.tools.tool import DEFAULT_TIMEOUT, Tool, check_timeout

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")


@frozen(eq=False)
class MCPServer:
    """A server that is started with `command`, or reached at `url` over streamable HTTP.

    Each run connects anew, and at its end shuts down what it started. A started server inherits
    only such variables as PATH and HOME, and those in `env`. With `approval`, its tools need
    approval, but for those in `allow` (True for all). `timeout` is the seconds that a call may
    take, 0 for no limit. A `disabled` server is left alone and has no tools.
    """

    name: str
    command: StrPath | None = field(default=None, kw_only=True)
    args: Sequence[StrPath] = field(default=(), kw_only=True, repr=False)
    env: Mapping[str, str] | None = field(default=None, kw_only=True, repr=False)
    cwd: StrPath | None = field(default=None, kw_only=True)
    url: str | None = field(default=None, kw_only=True, repr=False)
    headers: Mapping[str, str] | None = field(default=None, kw_only=True, repr=False)
    approval: bool = field(default=False, kw_only=True)
    allow: Collection[str] | bool = field(default=(), kw_only=True)
    timeout: float = field(default=DEFAULT_TIMEOUT, kw_only=True)
    disabled: bool = field(default=False, kw_only=True)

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
        # The import takes a second, for which no other run should have to stand still.
        await in_thread(require, "mcp", extra="mcp", purpose=f"The MCP server {self.name!r}")
        from fsm_agent.integrations.mcp.connection import Connection

        async with Connection(self) as tools:
            yield tools

    def __attrs_post_init__(self) -> None:
        check_timeout(self.timeout, f"MCP server {self.name!r}: 'timeout'")
        if isinstance(self.allow, str):
            self._refuse("'allow' must be a list of tool names, or true for all")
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


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
