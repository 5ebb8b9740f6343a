"""Functions as tools, and the built-in ones."""

from fsm_agent.tools.builtin import BUILTIN_NAMES, builtin_tools
from fsm_agent.tools.context import ToolContext
from fsm_agent.tools.results import ToolError, ToolResult
from fsm_agent.tools.results import result_of as result_of
from fsm_agent.tools.tool import Tool, ToolSource, tool
from fsm_agent.tools.toolbox import Toolbox as Toolbox

__all__ = [
    "BUILTIN_NAMES",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolSource",
    "builtin_tools",
    "tool",
]
