"""Help for testing agents, tools and hooks without a real model."""

from fsm_agent.providers.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
