"""SWE-agent's `.traj`. `history` and `trajectory` tell the same run, and only one is read."""

from fsm_agent.transcripts.draft import Draft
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


def _read_item(item: Fields, draft: Draft) -> None:
    if item.flag("is_demo"):
        draft.note("messages of a demonstration, left out")
    elif "role" in item:
        _read_message(item, draft)
    else:
        draft.reply(item.text("thought") or item.text("response"))
        _add_action(item, draft)
        (draft.shared_result if draft.awaited else draft.harness)(item.text("observation"))


def _read_message(message: Fields, draft: Draft) -> None:
    match message.speaker("role"):
        case "system":
            draft.system(text_of(message, "content", draft))
        case "assistant":
            draft.reply(text_of(message, "content", draft))
            add_chat_calls(message, draft)
            if not draft.awaited:
                _add_action(message, draft)
        case "tool":
            # The ids repeat, and a reply has one call, so order is the safer guide.
            draft.result("", result_of(message, "content", draft))
        case "user" if draft.awaited:
            draft.result("", text_of(message, "content", draft))
        case "user":
            (draft.harness if draft.turns else draft.person)(text_of(message, "content", draft))
        case role:
            draft.skip(role)


def _add_action(item: Fields, draft: Draft) -> None:
    if action := item.text("action").strip():
        draft.call("", action.split(maxsplit=1)[0], dumps({"command": action}))


def _read(items: list[Fields], wrapper: Fields, draft: Draft) -> None:
    draft.each(items, _read_item)
    # The history stops short of the last result.
    if draft.awaited and len(steps := wrapper.objects("trajectory")) == draft.turns:
        draft.result("", steps[-1].text("observation"))


FORMAT = Format("swe_agent", _owns, _read, _unwrap)
