"""LangChain messages: flat, as `{type, data}`, or as `{lc, id, kwargs}`."""

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader

_TYPES = ("human", "ai", "AIMessageChunk")


class LangChain(Reader):
    name = "langchain"
    bookkeeping = "remove"

    @staticmethod
    def owns(item: Fields) -> bool:
        if "lc" in item:
            return "kwargs" in item
        has_content = "content" in item or item.peek("data", "content") is not None
        is_ours = item.peek("type") in _TYPES or "additional_kwargs" in item
        return has_content and "role" not in item and is_ours

    @staticmethod
    def unwrap(record: Fields) -> list[Fields] | None:
        for key in ("values", "channel_values"):
            if record.peek(key, "messages") is not None:
                messages = record.object(key).objects("messages")
                return messages if not messages or any(map(LangChain.owns, messages)) else None
        return None

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        if isinstance(thread := wrapper.peek("metadata", "thread_id"), str):
            self.id = self.id or thread
        super().read(items, wrapper)

    def read_item(self, item: Fields) -> None:
        message = item.object("kwargs") or item.object("data") or item
        match _kind(item):
            case "system":
                self.system(self.text_of(message, "content"))
            case "human":
                self.user(self.text_of(message, "content"), message.text("name"))
            case "ai":
                self.reply(self.text_of(message, "content"), _usage(message))
                for call in message.objects("tool_calls") + message.objects("invalid_tool_calls"):
                    self.call(call.id("id"), call.text("name") or "unknown", call.json("args"))
                if not self.awaited:
                    self.add_chat_calls(message.object("additional_kwargs"))
            case "tool" | "function":
                text, failed = self.result_of(message, "content"), message.text("status") == "error"
                name = message.json("name")
                self.result(message.id("tool_call_id"), text, is_error=failed, name=name)
            case kind:
                self.skip(kind)


def _kind(item: Fields) -> str:
    path = item.peek("id")
    name = str(path[-1]) if isinstance(path, list) and path else item.required("type")
    return name.removesuffix("Chunk").removesuffix("Message").lower()


def _usage(message: Fields) -> Usage | None:
    if not (usage := message.object("usage_metadata")):
        return None
    cached = usage.object("input_token_details").count("cache_read")
    cost = message.amount("response_metadata", "token_usage", "cost")
    return Usage(usage.count("input_tokens"), usage.count("output_tokens"), cached, dollars=cost)
