"""Messages of OpenAI's Chat Completions, which is also what `result.to_dict()` holds."""

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader, usage_of

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class OpenAIChat(Reader):
    name = "openai_chat"

    @staticmethod
    def owns(item: Fields) -> bool:
        is_ours = str(item.peek("role")).strip().lower() in _ROLES
        return is_ours and (
            "content" in item.data or "tool_calls" in item or "function_call" in item
        )

    def read_item(self, message: Fields) -> None:
        match message.speaker("role"):
            case "system" | "developer":
                self.system(self.text_of(message, "content"))
            case "user":
                self.user(self.text_of(message, "content"), message.text("name"))
            case "assistant":
                text = self.text_of(message, "content") or message.text("refusal")
                self.reply(text, usage_of(message.object("usage")))
                self.add_chat_calls(message)
            case "tool" | "function":
                self.add_chat_result(message)
            case role:
                self.skip(role)
