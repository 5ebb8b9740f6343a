"""Lazy imports of what the extras install."""

import importlib
from types import ModuleType

from fsm_agent.errors import MissingExtraError


def require(module: str, *, extra: str, purpose: str, hint: str = "") -> ModuleType:
    """Import `module`, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{purpose} needs the "{extra}" extra ({error}). '
            f'In a checkout of fsm_agent, run: pip install ".[{extra}]"'
            + (f"\n{hint}" if hint else "")
        ) from None
