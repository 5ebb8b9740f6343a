"""Functions as tools, and the built-in ones."""

from fsm_agent.tools.context import ToolContext
from fsm_agent.tools.results import ToolError, ToolResult, result_of
from fsm_agent.tools.tool import Tool, ToolSource, tool
from fsm_agent.tools.toolbox import Toolbox

__all__ = [
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolSource",
    "Toolbox",
    "result_of",
    "tool",
]
