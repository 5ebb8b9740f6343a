"""The events of Copilot's CLI and SDK. A call is both requested and started, and counts once."""

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader

_OURS = ("session.start", "user.message", "assistant.message", "tool.execution_start")
_ADDED_BY = ("skill", "system", "agent", "hook", "autopilot")


class Copilot(Reader):
    name = "copilot"
    bookkeeping = (
        r"(session|hook|assistant|subagent|skill|permission|system|model|pending_messages)\..*"
        r"|tool\.(execution_(progress|partial_result)|user_requested)|abort|result"
    )

    @staticmethod
    def owns(item: Fields) -> bool:
        keys = ("sessionId", "content", "toolCallId")
        return item.peek("type") in _OURS and any(item.peek("data", x) is not None for x in keys)

    @staticmethod
    def session(item: Fields) -> str | None:
        return str(item.peek("data", "sessionId")) if item.peek("type") == "session.start" else None

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        self._requested, self._replied_at = set[str](), -1
        self._usage: Usage | None = None  # of a reply that is still to come
        super().read(items, wrapper)

    def read_item(self, event: Fields) -> None:
        data = event.object("data")
        self.id, call_id = self.id or data.text("sessionId"), data.id("toolCallId")
        match event.required("type"):
            case _ if "parentToolCallId" in data or "agentId" in event:
                self.skip_sub_agent()
            case "system.message":
                self.system(data.text("content"))
            case "user.message":
                is_added = data.text("source").startswith(_ADDED_BY)
                (self.harness if is_added else self.person)(data.text("content"))
            case "assistant.message":
                self.reply(data.text("content"), self._usage)
                self._usage, self._replied_at = None, self.inputs
                for call in data.objects("toolRequests"):
                    self._requested.add(call.id("toolCallId"))
                    self.call(call.id("toolCallId"), call.required("name"), call.json("arguments"))
            case "assistant.usage" if self._replied_at == self.inputs:
                self.charge(_usage(data))
            case "assistant.usage":
                self._usage = _usage(data)
            case "tool.execution_start":
                if call_id not in self._requested:
                    if not (self._replied_at == self.inputs or self.awaited):
                        self.reply("")
                    self.call(call_id, data.required("toolName"), data.json("arguments"))
            case "tool.execution_complete":
                self._read_result(data, call_id)
            case "session.compaction_complete" if data.peek("success") is not False:
                self.compacted()
            case kind:
                self.skip(kind)

    def _read_result(self, data: Fields, call_id: str) -> None:
        keys = ("content", "text_result_for_llm", "textResultForLlm")
        texts = (*(data.peek("result", key) for key in keys), data.peek("error", "message"))
        other = data.json("error") or data.json("result")
        kind = data.peek("result", "result_type") or data.peek("result", "resultType")
        failed = data.peek("success") is False or kind not in (None, "success")
        self.result(call_id, next((x for x in texts if isinstance(x, str)), other), is_error=failed)


def _usage(data: Fields) -> Usage:
    """Its `cost` is in premium requests, not in dollars."""
    given, made, read = map(data.count, ("inputTokens", "outputTokens", "cacheReadTokens"))
    return Usage(given, made, read, cache_write_tokens=data.count("cacheWriteTokens"))
