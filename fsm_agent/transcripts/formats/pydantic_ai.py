"""pydantic-ai's message history: requests and responses, each made of parts."""

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader


class PydanticAI(Reader):
    name = "pydantic_ai"
    bookkeeping = "thinking|file|builtin-tool-return"

    @staticmethod
    def owns(item: Fields) -> bool:
        parts = item.peek("parts")
        is_ours = isinstance(parts, list) and any(
            isinstance(x, dict) and "part_kind" in x for x in parts
        )
        return is_ours and item.peek("kind") in ("request", "response")

    @staticmethod
    def names_own_session(item: Fields) -> bool:
        return False  # one history can go on under a new conversation id

    def read_item(self, message: Fields) -> None:
        self.id = self.id or message.id("conversation_id")
        parts = message.objects("parts")
        if message.required("kind") != "response":
            if not self.inputs and (instructions := message.text("instructions")):
                self.system(instructions)
            for part in parts:
                self.now = part.time("timestamp") or self.now
                self._read_input(part)
            return
        texts = [part.text("content") for part in parts if part.peek("part_kind") == "text"]
        self.reply("\n".join(texts), _usage(message.object("usage")))
        for part in parts:
            if (kind := part.required("part_kind")) == "tool-call":
                self.call(part.id("tool_call_id"), part.required("tool_name"), _arguments(part))
            elif kind == "builtin-tool-call":
                self.skip_hosted(part)
            elif kind != "text":
                self.skip(kind, part)

    def _read_input(self, part: Fields) -> None:
        call_id, name = part.id("tool_call_id"), part.json("tool_name")
        match part.required("part_kind"):
            case "system-prompt":
                self.system(part.text("content"))
            case "user-prompt":
                self.person(self.text_of(part, "content"))
            case "tool-return":
                failed = part.text("outcome") not in ("", "success")
                self.result(call_id, part.json("content"), is_error=failed, name=name)
            case "retry-prompt" if "tool_name" in part:
                self.result(call_id, part.json("content"), is_error=True, name=name)
            case "retry-prompt":
                self.harness(part.json("content"))
            case kind:
                self.skip(kind, part)


def _arguments(part: Fields) -> str:
    for key in ("args_json", "args_dict"):  # early versions wrap them
        if part.peek("args", key) is not None:
            return part.object("args").json(key)
    return part.json("args")


def _usage(usage: Fields) -> Usage | None:
    given = usage.count("input_tokens") or usage.count("request_tokens")
    made = usage.count("output_tokens") or usage.count("response_tokens")
    cached = usage.count("cache_read_tokens")
    return Usage(given, made, cached, dollars=usage.amount("cost")) if given or made else None
