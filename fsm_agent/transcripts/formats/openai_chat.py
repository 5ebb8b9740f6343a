"""Messages of OpenAI's Chat Completions, which is also what `result.to_dict()` holds."""

from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import add_chat_calls, result_of, text_of, usage_of


def read_message(message: Fields, builder: Builder) -> None:
    match message.speaker("role"):
        case "system" | "developer":
            builder.system(text_of(message, "content", builder))
        case "user":
            builder.user(text_of(message, "content", builder), message.text("name"))
        case "assistant":
            text = text_of(message, "content", builder) or message.text("refusal")
            builder.reply(text, usage_of(message.object("usage")))
            add_chat_calls(message, builder)
        case "tool" | "function":
            text = result_of(message, "content", builder)
            builder.result(message.id("tool_call_id"), text, is_error=message.flag("is_error"))
        case role:
            builder.skip(role)


FORMAT = Format(
    "openai_chat",
    owns=lambda item: "role" in item and ("content" in item.data or "tool_calls" in item),
    read=lambda items, _, builder: builder.each(items, read_message),
)
