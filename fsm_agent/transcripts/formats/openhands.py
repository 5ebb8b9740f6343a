"""OpenHands events: `action` and `observation` in version 0, and `kind` in the SDK of version 1."""

from fsm_agent.transcripts.builder import Builder
from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.format import Format
from fsm_agent.transcripts.formats.parts import text_of, usage_of

_BOOKKEEPING = ("null", "change_agent_state", "agent_state_changed", "recall")
_STAND_IN_USER = ("Please continue working on the task", "Please continue on whatever approach")


def _owns(item: Fields) -> bool:
    named = (item.peek(key) for key in ("kind", "action", "observation"))
    has_source = item.peek("source") in ("agent", "user", "environment")
    return has_source and "step_id" not in item and any(isinstance(name, str) for name in named)


def _read_event(event: Fields, builder: Builder) -> None:
    if "kind" in event:
        _read_sdk_event(event, builder)
    elif "action" in event:
        _read_action(event, builder)
    else:
        _read_observation(event, builder)


def _read_user(text: str, builder: Builder) -> None:
    (builder.harness if text.startswith(_STAND_IN_USER) else builder.person)(text)


def _read_action(event: Fields, builder: Builder) -> None:
    action, args = event.text("action"), event.object("args")
    by_agent = event.text("source") == "agent"
    if action == "system":
        builder.system(args.text("content"))
    elif action == "condensation":
        builder.compacted()
    elif action == "message" and not by_agent:
        _read_user(args.text("content"), builder)
    elif action in _BOOKKEEPING or not by_agent:
        builder.skip(action)
    elif metadata := event.object("tool_call_metadata"):
        _read_call(metadata, args, builder)
    elif action in ("message", "finish"):
        builder.reply(args.text("content") or args.text("final_thought") or args.text("thought"))
    else:
        builder.reply(args.text("thought"))
        builder.call(f"event_{event.id('id')}", action, args.without("thought"))


def _read_call(metadata: Fields, args: Fields, builder: Builder) -> None:
    response, call_id = metadata.object("model_response"), metadata.id("tool_call_id")
    builder.reply(args.text("thought"), usage_of(response.object("usage")), response.id("id"))
    written = (
        call.object("function").json("arguments")
        for choice in response.objects("choices")
        for call in choice.object("message").objects("tool_calls")
        if call.id("id") == call_id
    )
    arguments = next(written, "") or args.without("thought")
    builder.call(call_id, metadata.required("function_name"), arguments)


def _read_observation(event: Fields, builder: Builder) -> None:
    kind = event.required("observation")
    call_id = event.object("tool_call_metadata").id("tool_call_id")
    if kind in _BOOKKEEPING or not (call_id or "cause" in event or kind == "error"):
        builder.skip(kind)
    elif call_id or "cause" in event:
        extras = event.object("extras")
        code = extras.peek("metadata", "exit_code") or extras.peek("exit_code")
        failed = kind in ("error", "user_rejected") or (isinstance(code, int) and code > 0)
        call_id = call_id or f"event_{event.id('cause')}"
        builder.result(call_id, event.text("content"), is_error=failed)
    else:
        builder.harness(event.text("content"))


def _read_sdk_event(event: Fields, builder: Builder) -> None:
    call_id = event.id("tool_call_id")
    match event.text("kind"):
        case "SystemPromptEvent":
            builder.system(text_of(event, "system_prompt", builder))
        case "MessageEvent":
            _read_sdk_message(event, builder)
        case "ActionEvent":
            builder.reply(text_of(event, "thought", builder), key=event.id("llm_response_id"))
            builder.call(call_id, event.required("tool_name"), _sdk_arguments(event))
        case "ObservationEvent":
            seen = event.object("observation")
            text = text_of(seen, "content" if "content" in seen else "output", builder)
            text = text if "content" in seen or "output" in seen else seen.without("kind")
            builder.result(call_id, text, is_error=seen.flag("is_error"))
        case "AgentErrorEvent" | "UserRejectObservation" if call_id:
            text = event.text("error") or event.text("rejection_reason")
            builder.result(call_id, text, is_error=True)
        case "Condensation":
            builder.compacted()
        case kind:
            builder.skip(kind)


def _read_sdk_message(event: Fields, builder: Builder) -> None:
    text = text_of(event.object("llm_message"), "content", builder)
    match event.text("source"):
        case "agent":
            builder.reply(text, key=event.id("llm_response_id"))
        case "user":
            _read_user(text, builder)
        case _:
            builder.harness(text)


def _sdk_arguments(event: Fields) -> str:
    # The action lacks the call's `summary`, which would make every repeat look new.
    if action := event.object("action"):
        return action.without("kind")
    call = event.object("tool_call")
    return (call.object("function") or call).json("arguments")


FORMAT = Format("openhands", _owns, lambda items, _, builder: builder.each(items, _read_event))
