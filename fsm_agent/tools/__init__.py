"""Functions as tools, and the built-in ones."""

from fsm_agent.tools.builtin import BUILTIN_NAMES, builtin_tools
from fsm_agent.tools.context import ToolContext
from fsm_agent.tools.results import ToolError, ToolResult, result_of
from fsm_agent.tools.tool import Tool, ToolSource, tool
from fsm_agent.tools.toolbox import Toolbox

__all__ = [
    "BUILTIN_NAMES",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolSource",
    "Toolbox",
    "builtin_tools",
    "result_of",
    "tool",
]
