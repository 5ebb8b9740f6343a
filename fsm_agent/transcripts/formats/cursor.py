"""Cursor's agent transcripts, which have no ids and often no results, and its `stream-json`."""

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.anthropic import Anthropic
from fsm_agent.transcripts.formats.reader import blocks_of, typed_query


class Cursor(Anthropic):
    name = "cursor"
    bookkeeping = "system|result|thinking|turn_ended|connection|retry|interaction_query"

    @staticmethod
    def owns(item: Fields) -> bool:
        if item.peek("type") == "tool_call":
            return item.peek("subtype") in ("started", "completed") and "tool_call" in item
        is_line = item.peek("role") in ("user", "assistant") and "type" not in item
        return is_line and isinstance(item.peek("message", "content"), str | list)

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        self._started = set[str]()
        super().read(items, Fields({}))

    def read_item(self, item: Fields) -> None:
        self.id = self.id or item.text("session_id")
        match item.text("role") or item.required("type"):
            case "assistant" if "role" in item:
                self.read_reply(item.object("message"))
            case "assistant":
                self.reply(self.text_of(item.object("message"), "content"), key=self.turn_key)
            case "user" | "tool" if blocks_of(item.object("message"), "tool_result"):
                self.read_input(item.object("message"))
            case "user":
                self.person(typed_query(self.text_of(item.object("message"), "content")))
            case "tool_call":
                self._read_call(item)
            case kind:
                self.skip(kind)

    def _read_call(self, item: Fields) -> None:
        """Read `{"readToolCall": {args, result}}` or `{"function": {name, arguments, result}}`."""
        holder, call_id = item.object("tool_call"), item.id("call_id")
        key = next((key for key in holder.data if key.endswith("ToolCall")), "function")
        call = holder.object(key)
        if call_id not in self._started:
            self._started.add(call_id)
            name = call.required("name") if key == "function" else key.removesuffix("ToolCall")
            # The id among the arguments would make every repeat look new.
            given = call.json("arguments") or call.object("args").without("toolCallId")
            self.reply("", key=self.turn_key)
            self.call(call_id, name, given)
        self.explain(item)
        if item.text("subtype") == "completed":
            result = call.peek("result")
            failed = isinstance(result, dict) and "success" not in result
            self.result(call_id, call.json("result"), is_error=failed)
