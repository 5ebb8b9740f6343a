"""Serves an agent and a store to chat front ends, over AG-UI (extra `ag-ui`)."""

from fsm_agent.support.extras import require

require("ag_ui", extra="ag-ui", purpose="Serving AG-UI")
require("starlette", extra="ag-ui", purpose="Serving AG-UI")

from fsm_agent.integrations.ag_ui.app import Access, App  # noqa: E402

__all__ = ["Access", "App"]
