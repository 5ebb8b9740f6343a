"""Claude Code's session logs and `stream-json` output: Anthropic messages, a block a line."""

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.anthropic import Anthropic

_HARNESS_MARKS = (
    "[Request interrupted",
    "<system-reminder>",
    "<task-notification>",
    "<local-command-",
    "<bash-stdout>",
    "<bash-stderr>",
)


class ClaudeCode(Anthropic):
    name = "claude_code"

    @staticmethod
    def owns(item: Fields) -> bool:
        if item.peek("type") in ("user", "assistant") and "message" in item:
            return isinstance(item.peek("message"), dict) or "uuid" in item
        return "leafUuid" in item or ("sessionId" in item and "type" in item)

    @staticmethod
    def session(item: Fields) -> str | None:
        # A resumed log holds several session ids, so only a line with no parent opens a session.
        is_root = item.data.get("parentUuid", "") is None and "logicalParentUuid" not in item
        if is_root and not _is_side_chain(item):
            return str(item.peek("sessionId"))
        return str(item.peek("session_id")) if item.peek("subtype") == "init" else None

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        # A sub-agent's own log is all side chain.
        self._has_main = any("message" in item and not _is_side_chain(item) for item in items)
        self._seen, self._prompted = set[str](), set[str]()
        super().read(items, Fields({}))

    def read_item(self, item: Fields) -> None:
        uuid, parent = item.text("uuid"), item.text("parentUuid")
        self.id = self.id or item.text("sessionId") or item.text("session_id")
        if self._has_main and _is_side_chain(item):
            self.note("lines of sub-agents (side chains), left out")
        elif uuid and uuid in self._seen:
            self.note("repeated lines, left out")
        else:
            self._seen.add(uuid)
            if parent and _is_prompt(item):
                again = parent in self._prompted
                self.note("rewinds, whose abandoned turns ran and are kept", again)
                self._prompted.add(parent)
            self._read_entry(item)

    def _read_entry(self, item: Fields) -> None:
        match item.required("type"):
            case "assistant":
                message = item.object("message")
                self.read_reply(message, message.text("id") or item.text("requestId"))
            case "user":
                is_meta = any(map(item.flag, ("isMeta", "isCompactSummary", "isSynthetic")))
                marks = ("",) if is_meta else _HARNESS_MARKS  # every text starts with ""
                self.read_input(item.object("message"), marks)
            case "system" if item.text("subtype") == "compact_boundary":
                self.compacted()
            case kind:
                self.skip(kind)


def _is_side_chain(item: Fields) -> bool:
    return item.peek("isSidechain") is True or "parent_tool_use_id" in item


def _is_prompt(item: Fields) -> bool:
    message = item.object("message") if item.peek("type") == "user" else None
    return bool(message and not Anthropic.owns(message) and not item.flag("isMeta"))
