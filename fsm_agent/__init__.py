"""An agent loop as an explicit, verifiable finite-state machine."""

import importlib
import logging
from typing import TYPE_CHECKING

from fsm_agent.agent import Agent
from fsm_agent.checking import verify
from fsm_agent.conversation.messages import Image, Message, ToolCall, ToolSchema, Usage
from fsm_agent.core.budgets import Limits
from fsm_agent.core.control import StopReason
from fsm_agent.core.phases import Move, Phase
from fsm_agent.core.policies import AtMost, NeverAfter, Patterns, Requires
from fsm_agent.core.rules import Breach, Earlier, Memory, Rule
from fsm_agent.core.settings import Compaction, LoopDetection, Retry
from fsm_agent.errors import FsmAgentError
from fsm_agent.providers import ModelOptions
from fsm_agent.result import ParsedCall, Result, Snapshot
from fsm_agent.support.signal import CancelSignal
from fsm_agent.tools import Tool, ToolContext, ToolError, ToolResult, builtin_tools, tool

if TYPE_CHECKING:
    from fsm_agent.runtime.run import Run
    from fsm_agent.stores import Conversation, Overview, Store, open_store
    from fsm_agent.transcripts.replay import replay
else:
    # These bring the whole runtime, or every transcript reader, so they are imported on first use.
    _LATE = {"Run": "fsm_agent.runtime.run", "replay": "fsm_agent.transcripts.replay"}
    _LATE |= dict.fromkeys(("Conversation", "Overview", "Store", "open_store"), "fsm_agent.stores")

    def __getattr__(name):
        if name in _LATE:
            return getattr(importlib.import_module(_LATE[name]), name)
        if name in ("events", "hooks"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Agent",
    "AtMost",
    "Breach",
    "CancelSignal",
    "Compaction",
    "Conversation",
    "Earlier",
    "FsmAgentError",
    "Image",
    "Limits",
    "LoopDetection",
    "Memory",
    "Message",
    "ModelOptions",
    "Move",
    "NeverAfter",
    "Overview",
    "ParsedCall",
    "Patterns",
    "Phase",
    "Requires",
    "Result",
    "Retry",
    "Rule",
    "Run",
    "Snapshot",
    "StopReason",
    "Store",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolSchema",
    "Usage",
    "builtin_tools",
    "open_store",
    "replay",
    "tool",
    "verify",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
