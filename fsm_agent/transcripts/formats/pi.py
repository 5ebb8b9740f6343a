"""pi's session logs, or their bare messages. Entries are read in the order they happened."""

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import blocks_of, text_of


def _is_header(item: Fields) -> bool:
    return item.peek("type") == "session" and "id" in item and "timestamp" in item


def _owns(item: Fields) -> bool:
    is_entry = item.peek("type") == "message" and item.peek("message", "role") is not None
    is_bare = item.peek("role") == "toolResult" or ("role" in item and "stopReason" in item)
    return _is_header(item) or is_entry or is_bare


def _read(items: list[Fields], _: Fields, builder: Builder) -> None:
    parents: set[str] = set()

    def read_entry(entry: Fields, builder: Builder) -> None:
        if parent := entry.id("parentId"):
            builder.note("branches, whose abandoned turns ran and are kept", parent in parents)
            parents.add(parent)
        if "role" in entry:
            _read_message(entry, builder)
        else:
            _read_entry(entry, builder)

    builder.each(items, read_entry)


def _read_entry(entry: Fields, builder: Builder) -> None:
    match entry.required("type"):
        case "session":
            builder.id = entry.id("id")
        case "message":
            _read_message(entry.object("message"), builder)
        case "custom_message":
            builder.harness(text_of(entry, "content", builder))
        case "branch_summary":
            builder.harness(entry.text("summary"))
        case "compaction":
            builder.compacted()
        case kind:
            builder.skip(kind)


def _read_message(message: Fields, builder: Builder) -> None:
    text = text_of(message, "content", builder)
    match message.required("role"):
        case "user":
            builder.person(text)
        case "assistant":
            builder.reply(text, _usage(message.object("usage")))
            for block in blocks_of(message, "toolCall"):
                builder.call(block.id("id"), block.required("name"), block.json("arguments"))
        case "toolResult":
            builder.result(message.id("toolCallId"), text, is_error=message.flag("isError"))
        case "custom" | "hookMessage":
            builder.harness(text)
        case role:
            builder.skip(role)


def _usage(usage: Fields) -> Usage | None:
    read = usage.count("cacheRead")
    given = usage.count("input") + read + usage.count("cacheWrite")
    return Usage(given, usage.count("output"), read) if usage else None


FORMAT = Format(
    "pi", _owns, _read, session=lambda item: str(item.peek("id")) if _is_header(item) else None
)
