"""Claude Code's session logs and `stream-json` output: Anthropic messages, a block a line."""

from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats import anthropic
from fsm_agent.transcripts.formats.format import Format

_HARNESS_MARKS = (
    "[Request interrupted",
    "<system-reminder>",
    "<task-notification>",
    "<local-command-",
    "<bash-stdout>",
    "<bash-stderr>",
)
_EVERYTHING = ("",)


def _owns(item: Fields) -> bool:
    if item.peek("type") in ("user", "assistant") and "message" in item:
        return isinstance(item.peek("message"), dict) or "uuid" in item
    return "leafUuid" in item or ("sessionId" in item and "type" in item)


def _session(item: Fields) -> str | None:
    # A resumed log holds several session ids, but its chain goes on: only a root opens a session.
    is_root = item.data.get("parentUuid", "") is None and "logicalParentUuid" not in item
    if is_root and not _is_aside(item):
        return str(item.peek("sessionId"))
    return str(item.peek("session_id")) if item.peek("subtype") == "init" else None


def _is_aside(item: Fields) -> bool:
    return item.peek("isSidechain") is True or "parent_tool_use_id" in item


def _read(items: list[Fields], _: Fields, builder: Builder) -> None:
    # A sub-agent's own log is all side chain.
    has_main = any("message" in item and not _is_aside(item) for item in items)
    seen: set[str] = set()
    prompted: set[str] = set()

    def read_line(item: Fields, builder: Builder) -> None:
        uuid, parent = item.text("uuid"), item.text("parentUuid")
        builder.id = builder.id or item.text("sessionId") or item.text("session_id")
        if has_main and _is_aside(item):
            builder.note("lines of sub-agents (side chains), left out")
        elif uuid and uuid in seen:
            builder.note("repeated lines, left out")
        else:
            seen.add(uuid)
            if parent and _is_prompt(item):
                builder.note("rewinds, whose abandoned turns ran and are kept", parent in prompted)
                prompted.add(parent)
            _read_entry(item, builder)

    builder.each(items, read_line)


def _is_prompt(item: Fields) -> bool:
    message = item.object("message") if item.peek("type") == "user" else None
    return bool(message and not anthropic.FORMAT.owns(message) and not item.flag("isMeta"))


def _read_entry(item: Fields, builder: Builder) -> None:
    match item.required("type"):
        case "assistant":
            message = item.object("message")
            anthropic.read_reply(message, builder, message.text("id") or item.text("requestId"))
        case "user":
            is_meta = any(map(item.flag, ("isMeta", "isCompactSummary", "isSynthetic")))
            marks = _EVERYTHING if is_meta else _HARNESS_MARKS
            anthropic.read_input(item.object("message"), builder, marks)
        case "system" if item.text("subtype") == "compact_boundary":
            builder.compacted()
        case kind:
            builder.skip(kind)


FORMAT = Format("claude_code", _owns, _read, session=_session)
