"""Codex rollouts: Responses items, mixed with a display stream that says much of it again."""

from collections import Counter

from fsm_agent.transcripts.builder import Builder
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


def _read(items: list[Fields], _: Fields, builder: Builder) -> None:
    prompts: Counter[tuple[int, str]] = Counter()

    def prompt(text: str, stream: str, other: str) -> None:
        """Take a person's message from the stream that has it first."""
        prompts[builder.turns, stream] += 1
        if prompts[builder.turns, stream] > prompts[builder.turns, other]:
            builder.person(text)

    def read_line(item: Fields, builder: Builder) -> None:
        payload = item.object("payload")
        match item.required("type"), payload.peek("type"):
            case "response_item", _ if payload.peek("role") == "user":
                text = text_of(payload, "content", builder)
                if text.lstrip().startswith(_HARNESS_MARKS):
                    builder.harness(text)
                else:
                    prompt(text, "items", "display")
            case "response_item", _:
                openai_responses.read_item(payload, builder)
            case "event_msg", "user_message":
                prompt(payload.text("message"), "display", "items")
            case "event_msg", "token_count":
                builder.charge(usage_of(payload.object("info").object("last_token_usage")))
            case "session_meta", _ if not builder.id:
                builder.id = payload.id("id")
            case "compacted", _:
                builder.compacted()
            case kind, _:
                builder.skip(kind)

    builder.each(items, read_line)


FORMAT = Format(
    "codex",
    owns=lambda item: item.peek("type") in _TYPES and "payload" in item,
    read=_read,
    # One rollout can hold headers with different ids, so a header parts it only from other formats.
    session=lambda item: "" if item.peek("type") == "session_meta" else None,
)
