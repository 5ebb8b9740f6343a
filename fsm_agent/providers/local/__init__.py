"""`local/NAME`: a Hugging Face model, or a folder that holds one, run in this process."""

from fsm_agent.providers.local.model import DEFAULT_MODEL, LocalModel

__all__ = ["DEFAULT_MODEL", "LocalModel"]
