"""Anthropic's Messages. Results come in a user message, which is not the user's."""

from fsm_agent.conversation.messages import HARNESS
from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import blocks_of, result_of, text_of, usage_of


def is_plain_request(record: Fields, items: list[Fields]) -> bool:
    """Without a call in it, only the `system` beside the messages tells this format."""
    return "system" in record and not any("tool_calls" in item for item in items)


def read_reply(message: Fields, builder: Builder, key: str = "") -> None:
    builder.reply(text_of(message, "content", builder), usage_of(message.object("usage")), key)
    for block in blocks_of(message, "tool_use"):
        builder.call(block.id("id"), block.required("name"), block.json("input"))


def read_input(message: Fields, builder: Builder, marks: tuple[str, ...] = ()) -> None:
    """Read a user message. Text beside results, or that starts with a mark, is the harness's."""
    results = blocks_of(message, "tool_result")
    for block in results:
        text = result_of(block, "content", builder)
        builder.result(block.id("tool_use_id"), text, is_error=block.flag("is_error"))
    text = text_of(message, "content", builder)
    blocks = [block.text("text") for block in blocks_of(message, "text")] or [text]
    marked = all(block.lstrip().startswith(marks) for block in blocks)
    if not (results or marked or message.text("name") == HARNESS):
        builder.person(text)
    elif text:
        builder.harness(text)


def _read_message(message: Fields, builder: Builder) -> None:
    match message.speaker("role"):
        case "assistant":
            read_reply(message, builder)
        case "user":
            read_input(message, builder)
        case "system":
            builder.system(text_of(message, "content", builder))
        case role:
            builder.skip(role)


def _read(items: list[Fields], wrapper: Fields, builder: Builder) -> None:
    if system := text_of(wrapper, "system", builder):
        builder.system(system)
    builder.each(items, _read_message)


def _owns(item: Fields) -> bool:
    return "role" in item and bool(blocks_of(item, "tool_use", "tool_result"))


FORMAT = Format("anthropic", _owns, _read)
