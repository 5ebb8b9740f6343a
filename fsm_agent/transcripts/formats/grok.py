"""Grok's `chat_history.jsonl`: chat messages with `type` in place of `role`."""

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader, typed_query, usage_of

_HARNESS_MARKS = ("<user_info>", "<system-reminder>")


class Grok(Reader):
    name = "grok"
    bookkeeping = "reasoning"

    @staticmethod
    def owns(item: Fields) -> bool:
        marks = {
            "user": ("synthetic_reason", "prompt_index"),
            "assistant": ("model_id", "model_fingerprint", "tool_calls"),
        }.get(str(item.peek("type")), ())
        return "content" in item.data and "role" not in item and any(key in item for key in marks)

    def read_item(self, item: Fields) -> None:
        match item.required("type"):
            case "system":
                self.system(self.text_of(item, "content"))
            case "user":
                text = typed_query(self.text_of(item, "content"))
                is_added = "synthetic_reason" in item or text.lstrip().startswith(_HARNESS_MARKS)
                (self.harness if is_added else self.person)(text)
            case "assistant":
                self.reply(self.text_of(item, "content"), usage_of(item.object("usage")))
                self.add_chat_calls(item)
            case "tool_result":
                self.add_chat_result(item)
            case "backend_tool_call":
                self.skip_hosted(item)
            case kind:
                self.skip(kind)
