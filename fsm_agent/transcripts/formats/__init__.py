"""A reader for each format, and the detection of a format from content."""

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.anthropic import Anthropic, is_plain_request
from fsm_agent.transcripts.formats.atif import Atif
from fsm_agent.transcripts.formats.claude_code import ClaudeCode
from fsm_agent.transcripts.formats.cline import Cline
from fsm_agent.transcripts.formats.codex import Codex
from fsm_agent.transcripts.formats.copilot import Copilot
from fsm_agent.transcripts.formats.cursor import Cursor
from fsm_agent.transcripts.formats.droid import Droid
from fsm_agent.transcripts.formats.gemini_cli import GeminiCli
from fsm_agent.transcripts.formats.grok import Grok
from fsm_agent.transcripts.formats.langchain import LangChain
from fsm_agent.transcripts.formats.mini_swe_agent import MiniSweAgent
from fsm_agent.transcripts.formats.openai_chat import OpenAIChat
from fsm_agent.transcripts.formats.openai_responses import OpenAIResponses
from fsm_agent.transcripts.formats.opencode import Opencode
from fsm_agent.transcripts.formats.openhands import OpenHands
from fsm_agent.transcripts.formats.otel.reader import OtelGenAI
from fsm_agent.transcripts.formats.pi import Pi
from fsm_agent.transcripts.formats.pydantic_ai import PydanticAI
from fsm_agent.transcripts.formats.qwen_code import QwenCode
from fsm_agent.transcripts.formats.reader import Reader
from fsm_agent.transcripts.formats.sharegpt_hermes import ShareGPT
from fsm_agent.transcripts.formats.swe_agent import SweAgent

Format = type[Reader]

# A format that builds on another's messages stands before it.
FORMATS: tuple[Format, ...] = (
    OtelGenAI,
    QwenCode,
    Cursor,
    ClaudeCode,
    Codex,
    Pi,
    Droid,
    Copilot,
    Opencode,
    GeminiCli,
    Grok,
    OpenHands,
    Atif,
    PydanticAI,
    LangChain,
    ShareGPT,
    MiniSweAgent,
    SweAgent,
    Cline,
    Anthropic,
    OpenAIResponses,
    OpenAIChat,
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
    if found is OpenAIChat and is_plain_request(record, items):
        found = Anthropic
    return found, items


def session_opened_by(item: Fields) -> tuple[str, str] | None:
    for format in FORMATS:
        if (session := format.session(item)) is not None:
            return format.name, session
    return None
