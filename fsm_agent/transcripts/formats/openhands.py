"""OpenHands events: `action` and `observation` in version 0, and `kind` in the SDK of version 1."""

from fsm_agent.transcripts.draft import Draft
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import text_of, usage_of

_BOOKKEEPING = ("null", "change_agent_state", "agent_state_changed", "recall")
_STAND_IN_USER = ("Please continue working on the task", "Please continue on whatever approach")


def _owns(item: Fields) -> bool:
    named = (item.peek(key) for key in ("kind", "action", "observation"))
    has_source = item.peek("source") in ("agent", "user", "environment")
    return has_source and "step_id" not in item and any(isinstance(name, str) for name in named)


def _read_event(event: Fields, draft: Draft) -> None:
    if "kind" in event:
        _read_sdk_event(event, draft)
    elif "action" in event:
        _read_action(event, draft)
    else:
        _read_observation(event, draft)


def _read_user(text: str, draft: Draft) -> None:
    (draft.harness if text.startswith(_STAND_IN_USER) else draft.person)(text)


def _read_action(event: Fields, draft: Draft) -> None:
    action, args = event.text("action"), event.object("args")
    by_agent = event.text("source") == "agent"
    if action == "system":
        draft.system(args.text("content"))
    elif action == "condensation":
        draft.compacted()
    elif action == "message" and not by_agent:
        _read_user(args.text("content"), draft)
    elif action in _BOOKKEEPING or not by_agent:
        draft.skip(action)
    elif metadata := event.object("tool_call_metadata"):
        _read_call(metadata, args, draft)
    elif action in ("message", "finish"):
        draft.reply(args.text("content") or args.text("final_thought") or args.text("thought"))
    else:
        draft.reply(args.text("thought"))
        draft.call(f"event_{event.id('id')}", action, args.without("thought"))


def _read_call(metadata: Fields, args: Fields, draft: Draft) -> None:
    response, call_id = metadata.object("model_response"), metadata.id("tool_call_id")
    draft.reply(args.text("thought"), usage_of(response.object("usage")), response.id("id"))
    written = (
        call.object("function").json("arguments")
        for choice in response.objects("choices")
        for call in choice.object("message").objects("tool_calls")
        if call.id("id") == call_id
    )
    arguments = next(written, "") or args.without("thought")
    draft.call(call_id, metadata.required("function_name"), arguments)


def _read_observation(event: Fields, draft: Draft) -> None:
    kind = event.required("observation")
    call_id = event.object("tool_call_metadata").id("tool_call_id")
    if kind in _BOOKKEEPING or not (call_id or "cause" in event or kind == "error"):
        draft.skip(kind)
    elif call_id or "cause" in event:
        extras = event.object("extras")
        code = extras.peek("metadata", "exit_code") or extras.peek("exit_code")
        failed = kind in ("error", "user_rejected") or (isinstance(code, int) and code > 0)
        call_id = call_id or f"event_{event.id('cause')}"
        draft.result(call_id, event.text("content"), is_error=failed)
    else:
        draft.harness(event.text("content"))


def _read_sdk_event(event: Fields, draft: Draft) -> None:
    call_id = event.id("tool_call_id")
    match event.text("kind"):
        case "SystemPromptEvent":
            draft.system(text_of(event, "system_prompt", draft))
        case "MessageEvent":
            _read_sdk_message(event, draft)
        case "ActionEvent":
            draft.reply(text_of(event, "thought", draft), key=event.id("llm_response_id"))
            draft.call(call_id, event.required("tool_name"), _sdk_arguments(event))
        case "ObservationEvent":
            seen = event.object("observation")
            text = text_of(seen, "content" if "content" in seen else "output", draft)
            text = text if "content" in seen or "output" in seen else seen.without("kind")
            draft.result(call_id, text, is_error=seen.flag("is_error"))
        case "AgentErrorEvent" | "UserRejectObservation" if call_id:
            text = event.text("error") or event.text("rejection_reason")
            draft.result(call_id, text, is_error=True)
        case "Condensation":
            draft.compacted()
        case kind:
            draft.skip(kind)


def _read_sdk_message(event: Fields, draft: Draft) -> None:
    text = text_of(event.object("llm_message"), "content", draft)
    match event.text("source"):
        case "agent":
            draft.reply(text, key=event.id("llm_response_id"))
        case "user":
            _read_user(text, draft)
        case _:
            draft.harness(text)


def _sdk_arguments(event: Fields) -> str:
    # The action lacks the call's `summary`, which would make every repeat look new.
    if action := event.object("action"):
        return action.without("kind")
    call = event.object("tool_call")
    return (call.object("function") or call).json("arguments")


FORMAT = Format("openhands", _owns, lambda items, _, draft: draft.each(items, _read_event))
