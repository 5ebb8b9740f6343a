"""pydantic-ai's message history: requests and responses, each made of parts."""

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import text_of


def _read_message(message: Fields, builder: Builder) -> None:
    builder.id = builder.id or message.id("conversation_id")
    parts = message.objects("parts")
    if message.required("kind") != "response":
        if not builder.inputs and (instructions := message.text("instructions")):
            builder.system(instructions)
        for part in parts:
            builder.now = part.time("timestamp") or builder.now
            _read_input(part, builder)
        return
    texts = [part.text("content") for part in parts if part.peek("part_kind") == "text"]
    builder.reply("\n".join(texts), _usage(message.object("usage")))
    for part in parts:
        if (kind := part.required("part_kind")) == "tool-call":
            builder.call(part.id("tool_call_id"), part.required("tool_name"), _arguments(part))
        elif kind != "text":
            builder.skip(kind)


def _read_input(part: Fields, builder: Builder) -> None:
    match part.required("part_kind"):
        case "system-prompt":
            builder.system(part.text("content"))
        case "user-prompt":
            builder.person(text_of(part, "content", builder))
        case "tool-return":
            failed = part.text("outcome") not in ("", "success")
            builder.result(part.id("tool_call_id"), part.json("content"), is_error=failed)
        case "retry-prompt" if "tool_name" in part:
            builder.result(part.id("tool_call_id"), part.json("content"), is_error=True)
        case "retry-prompt":
            builder.harness(part.json("content"))
        case kind:
            builder.skip(kind)


def _arguments(part: Fields) -> str:
    for key in ("args_json", "args_dict"):  # early versions wrap them
        if part.peek("args", key) is not None:
            return part.object("args").json(key)
    return part.json("args")


def _usage(usage: Fields) -> Usage | None:
    given = usage.count("input_tokens") or usage.count("request_tokens")
    made = usage.count("output_tokens") or usage.count("response_tokens")
    return Usage(given, made, usage.count("cache_read_tokens")) if given or made else None


FORMAT = Format(
    "pydantic_ai",
    owns=lambda item: item.peek("kind") in ("request", "response") and "parts" in item,
    read=lambda items, _, builder: builder.each(items, _read_message),
)
