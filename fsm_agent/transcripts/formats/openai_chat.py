"""Messages of OpenAI's Chat Completions, which is also what `result.to_dict()` holds."""

from fsm_agent.transcripts.draft import Draft
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import add_chat_calls, result_of, text_of, usage_of


def read_message(message: Fields, draft: Draft) -> None:
    match message.speaker("role"):
        case "system" | "developer":
            draft.system(text_of(message, "content", draft))
        case "user":
            draft.user(text_of(message, "content", draft), message.text("name"))
        case "assistant":
            text = text_of(message, "content", draft) or message.text("refusal")
            draft.reply(text, usage_of(message.object("usage")))
            add_chat_calls(message, draft)
        case "tool" | "function":
            text = result_of(message, "content", draft)
            draft.result(message.id("tool_call_id"), text, is_error=message.flag("is_error"))
        case role:
            draft.skip(role)


FORMAT = Format(
    "openai_chat",
    owns=lambda item: "role" in item and ("content" in item.data or "tool_calls" in item),
    read=lambda items, _, draft: draft.each(items, read_message),
)
