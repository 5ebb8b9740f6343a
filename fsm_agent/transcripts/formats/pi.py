"""pi's session logs, or their bare messages. Entries are read in the order they happened."""

from fsm_agent.conversation.messages import Usage
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader, blocks_of


class Pi(Reader):
    name = "pi"
    bookkeeping = (
        "model_change|thinking_level_change|label|session_info|custom|bashExecution|.*Summary"
    )

    @staticmethod
    def owns(item: Fields) -> bool:
        inner = item.peek("message") if item.peek("type") == "message" else None
        message = Fields(inner) if isinstance(inner, dict) else item
        is_ours = "stopReason" in message or bool(blocks_of(message, "toolCall"))
        return (
            _is_header(item)
            or message.peek("role") == "toolResult"
            or ("role" in message and is_ours)
        )

    @staticmethod
    def session(item: Fields) -> str | None:
        return str(item.peek("id")) if _is_header(item) else None

    def __init__(self) -> None:
        super().__init__()
        self._parents: set[str] = set()

    def read_item(self, entry: Fields) -> None:
        if parent := entry.id("parentId"):
            self.note("branches, whose abandoned turns ran and are kept", parent in self._parents)
            self._parents.add(parent)
        if "role" in entry:
            return self._read_message(entry)
        match entry.required("type"):
            case "session":
                self.id = entry.id("id")
            case "message":
                self._read_message(entry.object("message"))
            case "custom_message":
                self.harness(self.text_of(entry, "content"))
            case "branch_summary":
                self.harness(entry.text("summary"))
            case "compaction":
                self.compacted()
            case kind:
                self.skip(kind)

    def _read_message(self, message: Fields) -> None:
        text = self.text_of(message, "content")
        match message.required("role"):
            case "user":
                self.person(text)
            case "assistant":
                self.reply(text, _usage(message.object("usage")))
                for block in blocks_of(message, "toolCall"):
                    self.call(block.id("id"), block.required("name"), block.json("arguments"))
            case "toolResult":
                failed, name = message.flag("isError"), message.json("toolName")
                self.result(message.id("toolCallId"), text, is_error=failed, name=name)
            case "custom" | "hookMessage":
                self.harness(text)
            case role:
                self.skip(role)


def _is_header(item: Fields) -> bool:
    return item.peek("type") == "session" and "id" in item and "timestamp" in item


def _usage(usage: Fields) -> Usage | None:
    read = usage.count("cacheRead")
    given = usage.count("input") + read + usage.count("cacheWrite")
    cost = usage.amount("cost", "total")
    return Usage(given, usage.count("output"), read, dollars=cost) if usage else None
