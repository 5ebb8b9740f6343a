"""mini-swe-agent: a fenced command answered by a user message or, from version 2, native calls."""

import re

from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields, dumps
from fsm_agent.transcripts.formats import openai_chat, openai_responses
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import add_chat_calls, spans, text_of, usage_of

_FENCE = re.compile(r"```(?:bash|mswea_bash_command)[ \t\r]{0,20}\n")
_PERSON_MARKS = ("The user added a new task", "Interrupted by user")


def _owns(item: Fields) -> bool:
    content = item.peek("content")
    is_unnamed_user = item.peek("role") == "user" and "name" not in item
    return is_unnamed_user and isinstance(content, str) and content.startswith("<returncode>")


def _unwrap(record: Fields) -> list[Fields] | None:
    version = record.peek("trajectory_format")
    is_ours = isinstance(version, str) and version.startswith("mini-swe-agent")
    return record.objects("messages") if is_ours else None


def _read_message(message: Fields, builder: Builder) -> None:
    extra = message.object("extra")
    builder.now = builder.now or extra.time("timestamp") or extra.object("response").time("created")
    match message.text("role"):
        case "assistant":
            _read_reply(message, extra, builder)
        case "user" | "exit":
            _read_input(text_of(message, "content", builder), builder)
        case "" if message.text("object") == "response":
            builder.inputs += 1  # each response is a turn of its own
            for item in message.objects("output"):
                openai_responses.read_item(item, builder)
            builder.charge(usage_of(message.object("usage")))
        case "" if "type" in message:
            openai_responses.read_item(message, builder)
        case _:
            openai_chat.read_message(message, builder)


def _read_reply(message: Fields, extra: Fields, builder: Builder) -> None:
    text = text_of(message, "content", builder)
    builder.reply(text, usage_of(extra.object("response").object("usage")))
    add_chat_calls(message, builder)
    if builder.awaited:
        return
    commands = [action.text("command") for action in extra.objects("actions")]
    if "actions" not in extra:
        commands = [body.strip() for _, _, body in spans(text, _FENCE, "\n```")]
        if len(commands) != 1:
            builder.note("replies without exactly one command, which ran nothing")
            return
    for command in commands:
        builder.call("", "bash", dumps({"command": command}))


def _read_input(text: str, builder: Builder) -> None:
    if text.startswith(_PERSON_MARKS) or not builder.turns:
        builder.person(text)
    elif builder.awaited:
        builder.result("", text)
    else:
        builder.harness(text)


FORMAT = Format(
    "mini_swe_agent", _owns, lambda items, _, builder: builder.each(items, _read_message), _unwrap
)
