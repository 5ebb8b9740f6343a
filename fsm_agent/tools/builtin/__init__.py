"""The built-in tools: three that read, and three that change things and need approval."""

import os
from pathlib import Path

from fsm_agent.errors import ConfigError
from fsm_agent.support.files import StrPath
from fsm_agent.support.text import suggestion
from fsm_agent.tools.tool import Tool, tool

_READERS = ("list_dir", "read_file", "grep")
BUILTIN_NAMES = (*_READERS, "write_file", "edit_file", "bash")


def builtin_tools(*names: str, root: StrPath | None = None) -> list[Tool]:
    """The named tools, or all six, working in `root`: by default the current directory."""
    # Imported here, so that an agent without these tools does not pay for them.
    from fsm_agent.tools.builtin.actions import Actions
    from fsm_agent.tools.builtin.workspace import Workspace

    for name in names:
        if name not in BUILTIN_NAMES:
            hint = suggestion(str(name), BUILTIN_NAMES)
            raise ConfigError(f"There is no built-in tool {name!r}.{hint}")
    folder = Path(os.path.realpath("." if root is None else root))
    if not folder.is_dir():
        raise ConfigError(f"{root}: the root of the built-in tools must be an existing folder.")
    actions = Actions(Workspace(folder))
    return [
        tool(getattr(actions, name), idempotent=True)
        if name in _READERS
        else tool(getattr(actions, name), approval=True, sequential=True)
        for name in names or BUILTIN_NAMES
    ]
