"""SWE-agent's `.traj`. `history` and `trajectory` tell the same run, and only one is read."""

from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields, dumps
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import add_chat_calls, result_of, text_of


def _owns(item: Fields) -> bool:
    if "role" in item:
        return "agent" in item and any(key in item for key in ("action", "message_type", "is_demo"))
    return "action" in item and "observation" in item.data and "source" not in item


def _unwrap(record: Fields) -> list[Fields] | None:
    if not ("environment" in record and "trajectory" in record):
        return None
    return record.objects("history") or record.objects("trajectory")


def _read_item(item: Fields, builder: Builder) -> None:
    if item.flag("is_demo"):
        builder.note("messages of a demonstration, left out")
    elif "role" in item:
        _read_message(item, builder)
    else:
        builder.reply(item.text("thought") or item.text("response"))
        _add_action(item, builder)
        (builder.shared_result if builder.awaited else builder.harness)(item.text("observation"))


def _read_message(message: Fields, builder: Builder) -> None:
    match message.speaker("role"):
        case "system":
            builder.system(text_of(message, "content", builder))
        case "assistant":
            builder.reply(text_of(message, "content", builder))
            add_chat_calls(message, builder)
            if not builder.awaited:
                _add_action(message, builder)
        case "tool":
            # The ids repeat, and a reply has one call, so order is the safer guide.
            builder.result("", result_of(message, "content", builder))
        case "user" if builder.awaited:
            builder.result("", text_of(message, "content", builder))
        case "user":
            (builder.harness if builder.turns else builder.person)(
                text_of(message, "content", builder)
            )
        case role:
            builder.skip(role)


def _add_action(item: Fields, builder: Builder) -> None:
    if action := item.text("action").strip():
        builder.call("", action.split(maxsplit=1)[0], dumps({"command": action}))


def _read(items: list[Fields], wrapper: Fields, builder: Builder) -> None:
    builder.each(items, _read_item)
    # The history stops short of the last result.
    if builder.awaited and len(steps := wrapper.objects("trajectory")) == builder.turns:
        builder.result("", steps[-1].text("observation"))


FORMAT = Format("swe_agent", _owns, _read, _unwrap)
