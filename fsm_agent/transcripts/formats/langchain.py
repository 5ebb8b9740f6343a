"""LangChain messages: flat, as `{type, data}`, or as `{lc, id, kwargs}`."""

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import add_chat_calls, result_of, text_of

_TYPES = ("human", "ai", "tool", "system", "AIMessageChunk")


def _owns(item: Fields) -> bool:
    if "lc" in item:
        return "kwargs" in item
    has_content = "content" in item or item.peek("data", "content") is not None
    return has_content and "role" not in item and item.peek("type") in _TYPES


def _unwrap(record: Fields) -> list[Fields] | None:
    for key in ("values", "channel_values"):
        if record.peek(key, "messages") is not None:
            return record.object(key).objects("messages")
    return None


def _read(items: list[Fields], wrapper: Fields, builder: Builder) -> None:
    if isinstance(thread := wrapper.peek("metadata", "thread_id"), str):
        builder.id = builder.id or thread
    builder.each(items, _read_message)


def _kind(item: Fields) -> str:
    path = item.peek("id")
    name = str(path[-1]) if isinstance(path, list) and path else item.required("type")
    return name.removesuffix("Chunk").removesuffix("Message").lower()


def _read_message(item: Fields, builder: Builder) -> None:
    message = item.object("kwargs") or item.object("data") or item
    match _kind(item):
        case "system":
            builder.system(text_of(message, "content", builder))
        case "human":
            builder.user(text_of(message, "content", builder), message.text("name"))
        case "ai":
            builder.reply(text_of(message, "content", builder), _usage(message))
            for call in message.objects("tool_calls") + message.objects("invalid_tool_calls"):
                builder.call(call.id("id"), call.text("name") or "unknown", call.json("args"))
            if not builder.awaited:
                add_chat_calls(message.object("additional_kwargs"), builder)
        case "tool" | "function":
            text, failed = result_of(message, "content", builder), message.text("status") == "error"
            builder.result(message.id("tool_call_id"), text, is_error=failed)
        case kind:
            builder.skip(kind)


def _usage(message: Fields) -> Usage | None:
    if not (usage := message.object("usage_metadata")):
        return None
    cached = usage.object("input_token_details").count("cache_read")
    return Usage(usage.count("input_tokens"), usage.count("output_tokens"), cached)


FORMAT = Format("langchain", _owns, _read, _unwrap)
