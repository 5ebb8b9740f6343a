"""Models: the protocol that a provider implements, and the ones that are built in."""

from fsm_agent.providers.model import (
    Chunk,
    Model,
    ModelError,
    Progress,
    ReasoningDelta,
    Reply,
    Request,
    TextDelta,
)
from fsm_agent.providers.options import ModelOptions
from fsm_agent.providers.registry import resolve

__all__ = [
    "Chunk",
    "Model",
    "ModelError",
    "ModelOptions",
    "Progress",
    "ReasoningDelta",
    "Reply",
    "Request",
    "TextDelta",
    "resolve",
]
