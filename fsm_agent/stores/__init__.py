"""Keeps conversations in SQLite or PostgreSQL. See docs/conversations.md."""

from fsm_agent.stores.store import Conversation, Overview, Store, open_store

__all__ = ["Conversation", "Overview", "Store", "open_store"]
