"""The tools of MCP servers, through the official SDK (extra `mcp`)."""

from fsm_agent.integrations.mcp.server import MCPServer

__all__ = ["MCPServer"]
