"""Codex rollouts: Responses items, mixed with a display stream that repeats much of them."""

from collections import Counter

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.openai_responses import ResponsesItems
from fsm_agent.transcripts.formats.reader import usage_of

_TYPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_HARNESS_MARKS = (
    "<environment_context>",
    "<user_instructions>",
    "# AGENTS.md instructions",
    "<turn_aborted>",
    "<user_shell_command>",
    "<subagent_notification>",
    "<skill>",
)


class Codex(ResponsesItems):
    name = "codex"
    bookkeeping = (
        f"{ResponsesItems.bookkeeping}|event_msg|session_meta|turn_context|world_state"
        "|ghost_snapshot|inter_agent_communication_metadata"
    )

    @staticmethod
    def owns(item: Fields) -> bool:
        return item.peek("type") in _TYPES and isinstance(item.peek("payload"), dict)

    @staticmethod
    def session(item: Fields) -> str | None:
        # A rollout can hold headers with several ids, so one only ends a log of another format.
        return "" if item.peek("type") == "session_meta" else None

    def __init__(self) -> None:
        super().__init__()
        self._prompts: Counter[tuple[int, str]] = Counter()  # by turn and stream
        self._sessions: set[str] = set()

    def _prompt(self, text: str, stream: str, other: str) -> None:
        """Take a person's message from the stream that has it first."""
        self._prompts[self.turns, stream] += 1
        if self._prompts[self.turns, stream] > self._prompts[self.turns, other]:
            self.person(text)

    def read_item(self, item: Fields) -> None:
        payload = item.object("payload")
        match item.required("type"), payload.peek("type"):
            case "response_item", _ if payload.peek("role") == "user":
                text = self.text_of(payload, "content")
                if text.lstrip().startswith(_HARNESS_MARKS):
                    self.harness(text)
                else:
                    self._prompt(text, "items", "display")
            case "response_item", _:
                self.read_responses_item(payload)
            case "event_msg", "user_message":
                self._prompt(payload.text("message"), "display", "items")
            case "event_msg", "token_count":
                self.charge(usage_of(payload.object("info").object("last_token_usage")))
            case "session_meta", _ if not self.id:
                self.id = payload.id("id")
            case "session_meta", _ if self.turns and payload.id("id") not in self._sessions:
                self.hidden["whether a header with a new id starts another session"] += 1
            case "compacted", _:
                self.compacted()
            case kind, _:
                self.skip(kind)
        if item.peek("type") == "session_meta":
            self._sessions.add(payload.id("id"))
