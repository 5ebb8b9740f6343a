"""Codex rollouts: Responses items, mixed with a display stream that says much of it again."""

from collections import Counter

from fsm_agent.transcripts.draft import Draft
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats import openai_responses
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import text_of, usage_of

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


def _read(items: list[Fields], _: Fields, draft: Draft) -> None:
    prompts: Counter[tuple[int, str]] = Counter()

    def prompt(text: str, stream: str, other: str) -> None:
        """Take a person's message from the stream that has it first."""
        prompts[draft.turns, stream] += 1
        if prompts[draft.turns, stream] > prompts[draft.turns, other]:
            draft.person(text)

    def read_line(item: Fields, draft: Draft) -> None:
        payload = item.object("payload")
        match item.required("type"), payload.peek("type"):
            case "response_item", _ if payload.peek("role") == "user":
                text = text_of(payload, "content", draft)
                if text.lstrip().startswith(_HARNESS_MARKS):
                    draft.harness(text)
                else:
                    prompt(text, "items", "display")
            case "response_item", _:
                openai_responses.read_item(payload, draft)
            case "event_msg", "user_message":
                prompt(payload.text("message"), "display", "items")
            case "event_msg", "token_count":
                draft.charge(usage_of(payload.object("info").object("last_token_usage")))
            case "session_meta", _ if not draft.id:
                draft.id = payload.id("id")
            case "compacted", _:
                draft.compacted()
            case kind, _:
                draft.skip(kind)

    draft.each(items, read_line)


FORMAT = Format(
    "codex",
    owns=lambda item: item.peek("type") in _TYPES and "payload" in item,
    read=_read,
    # One rollout can hold headers with different ids, so a header parts it only from other formats.
    session=lambda item: "" if item.peek("type") == "session_meta" else None,
)
