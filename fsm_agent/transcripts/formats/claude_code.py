"""Claude Code's session logs and `stream-json` output: Anthropic messages, a block a line."""

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.anthropic import Anthropic
from fsm_agent.transcripts.formats.reader import blocks_of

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
    bookkeeping = (
        "system|summary|result|progress|attachment|stream_event|rate_limit_event|auth_status|tag"
        "|tool_progress|tool_use_summary|queue-operation|last-prompt|pr-link|worktree-state"
        "|control_.*|(.*-)?(snapshot|title|mode)|agent-(name|color|setting)|file-history-.*"
    )

    @staticmethod
    def owns(item: Fields) -> bool:
        kind = item.peek("type")
        if kind in ("user", "assistant"):
            has_content = isinstance(item.peek("message", "content"), str | list)
            return has_content and item.peek("message", "role") in (kind, None)
        return "leafUuid" in item or ("sessionId" in item and kind == "queue-operation")

    @staticmethod
    def session(item: Fields) -> str | None:
        # A resumed log holds several session ids, so only a line with no parent opens a session.
        is_root = item.data.get("parentUuid", "") is None and "logicalParentUuid" not in item
        if is_root and not _is_side_chain(item):
            return str(item.peek("sessionId"))
        return str(item.peek("session_id")) if item.peek("subtype") == "init" else None

    @staticmethod
    def names_own_session(item: Fields) -> bool:
        return ("uuid" in item or "message" in item) and not _is_side_chain(item)

    def read(self, items: list[Fields], wrapper: Fields) -> None:
        # A sub-agent's own log is all side chain.
        self._has_main = any("message" in item and not _is_side_chain(item) for item in items)
        self._seen, self._prompted = set[str](), set[str]()
        self._costs: dict[int, float] = {}  # by turn, as each line of a reply repeats it
        super().read(items, Fields({}))
        self.dollars = self.dollars or sum(self._costs.values())

    def read_item(self, item: Fields) -> None:
        uuid, parent = item.text("uuid"), item.text("parentUuid")
        self.id = self.id or item.text("sessionId") or item.text("session_id")
        is_progress = item.peek("data", "type") == "agent_progress"
        if is_progress or (self._has_main and _is_side_chain(item)):
            self.skip_sub_agent()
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
                self._costs[self.turns] = item.amount("costUSD")
            case "user":
                is_meta = any(map(item.flag, ("isMeta", "isCompactSummary", "isSynthetic")))
                marks = ("",) if is_meta else _HARNESS_MARKS  # every text starts with ""
                self.read_input(item.object("message"), marks)
            case "system" if item.text("subtype") == "compact_boundary":
                self.compacted()
            case "attachment" if item.peek("attachment", "type") == "queued_command":
                self._read_queued(item.object("attachment"))
            case kind:
                if kind == "result":  # its cost is a running total
                    self.dollars = item.amount("total_cost_usd") or self.dollars
                self.skip(kind)

    def _read_queued(self, queued: Fields) -> None:
        """Read what arrived while the agent worked. Background tasks and peers queue things too."""
        text = self.text_of(queued, "prompt")
        typed = (
            queued.peek("origin", "kind") in (None, "human")
            and queued.peek("commandMode") != "task-notification"
            and not (queued.peek("isMeta") or text.lstrip().startswith(_HARNESS_MARKS))
        )
        (self.person if typed else self.harness)(text)


def _is_side_chain(item: Fields) -> bool:
    return item.peek("isSidechain") is True or "parent_tool_use_id" in item


def _is_prompt(item: Fields) -> bool:
    message = item.object("message") if item.peek("type") == "user" else None
    return bool(message and not blocks_of(message, "tool_result") and not item.flag("isMeta"))
