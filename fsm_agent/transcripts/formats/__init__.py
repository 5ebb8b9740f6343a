"""One reader a format, and the telling of formats from content."""

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats import (
    anthropic,
    atif,
    claude_code,
    codex,
    langchain,
    mini_swe_agent,
    openai_chat,
    openai_responses,
    openhands,
    pi,
    pydantic_ai,
    sharegpt_hermes,
    swe_agent,
)
from fsm_agent.transcripts.formats.format import Format

# A format that builds on another's messages stands before it.
FORMATS = (
    claude_code.FORMAT,
    codex.FORMAT,
    pi.FORMAT,
    openhands.FORMAT,
    atif.FORMAT,
    pydantic_ai.FORMAT,
    langchain.FORMAT,
    sharegpt_hermes.FORMAT,
    mini_swe_agent.FORMAT,
    swe_agent.FORMAT,
    anthropic.FORMAT,
    openai_responses.FORMAT,
    openai_chat.FORMAT,
)

_LIST_KEYS = ("messages", "conversations", "traj", "trajectory", "history", "events", "items")


def of_items(items: list[Fields]) -> Format | None:
    return next((format for format in FORMATS if any(map(format.owns, items))), None)


def unwrap(record: Fields) -> tuple[Format | None, list[Fields]] | None:
    """The format and the items, if this record holds a whole run."""
    for format in FORMATS:
        if (items := format.unwrap(record)) is not None:
            return format, items
    keys = [key for key in _LIST_KEYS if key in record]
    if not keys or of_items([record]):
        return None
    items = record.objects(max(keys, key=lambda key: isinstance(record.peek(key), list)))
    found = of_items(items)
    if found is openai_chat.FORMAT and anthropic.is_plain_request(record, items):
        found = anthropic.FORMAT
    return found, items


def session_opened_by(item: Fields) -> tuple[str, str] | None:
    for format in FORMATS:
        if (session := format.session(item)) is not None:
            return format.name, session
    return None
