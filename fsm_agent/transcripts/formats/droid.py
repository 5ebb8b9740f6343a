"""Droid's session logs, which hold Anthropic's messages, and its flat `stream-json` output."""

from collections.abc import Hashable

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.anthropic import Anthropic

_HARNESS_MARKS = ("<system-reminder>", "<system-notification>", "Request cancelled by user")


class Droid(Anthropic):
    name = "droid"
    bookkeeping = "session_(start|end)|todo_state|system|reasoning|error|agent_turn_outcome"

    @staticmethod
    def owns(item: Fields) -> bool:
        kind, message = item.peek("type"), item.peek("message")
        if kind == "message" and isinstance(message, dict):
            return "id" in item and Anthropic.owns(Fields(message))
        return (
            (kind == "session_start" and "id" in item and ("title" in item or "owner" in item))
            or (kind == "tool_call" and "toolName" in item and "parameters" in item)
            or (kind == "completion" and "finalText" in item)
        )

    @staticmethod
    def session(item: Fields) -> str | None:
        return str(item.peek("id")) if item.peek("type") == "session_start" else None

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        self._said, self._turn_of = "", dict[str, Hashable]()
        super().read(items, Fields({}))

    def read_item(self, item: Fields) -> None:
        self.id = self.id or self.session(item) or item.text("session_id") or item.text("sessionId")
        message = item.object("message") if item.peek("type") == "message" else Fields({})
        call_id = item.id("toolCallId") or item.id("id")
        match item.required("type"), (message or item).peek("role"):
            case "message", "assistant" if message:
                self.read_reply(message)
            case "message", "user" if message:
                is_added = message.peek("visibility") in ("llm_only", "user_only")
                self.read_input(message, ("",) if is_added else _HARNESS_MARKS)
            case "message", "assistant":
                self._said = item.text("text") or self.text_of(item, "content")
                self.reply(self._said, key=self.turn_key)
            case "message", "user":
                self._said = ""
                self.person(item.text("text") or self.text_of(item, "content"))
            case "tool_call", _:
                # The result of a reply's first call may stand before its second call.
                turn, reply = self.turn_key, item.id("messageId")
                self.reply("", key=self._turn_of.setdefault(reply, turn) if reply else turn)
                self.call(call_id, item.required("toolName"), item.json("parameters"))
            case "tool_result", _:
                failed = item.flag("isError") or bool(item.peek("value", "exitCode"))
                text = item.json("value") or item.json("error")
                self.result(call_id, text, is_error=failed, name=item.json("toolName"))
            case "completion", _:
                if item.text("finalText") not in ("", self._said):
                    self.reply(item.text("finalText"), key=self.turn_key)
            case "compaction_state", _:
                self.compacted()
            case kind, role:
                self.skip(str(role or kind))
