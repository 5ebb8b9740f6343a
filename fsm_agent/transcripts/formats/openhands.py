"""OpenHands events: `action` and `observation` in version 0, and `kind` in the SDK of version 1."""

from fsm_agent.transcripts.fields import Fields
from fsm_agent.transcripts.formats.reader import Reader, usage_of

_BOOKKEEPING = ("null", "change_agent_state", "agent_state_changed", "recall")
_HARNESS_MARKS = ("Please continue working on the task", "Please continue on whatever approach")


class OpenHands(Reader):
    name = "openhands"
    bookkeeping = "|".join(_BOOKKEEPING) + (
        "|(ConversationStateUpdate|ConversationError|Pause|Token|LLMCompletionLog|HookExecution)Event"
        "|Condensation.*|condensation_request"
    )

    @staticmethod
    def owns(item: Fields) -> bool:
        is_ours = (
            str(item.peek("kind")).endswith("Event")
            or (isinstance(item.peek("action"), str) and "args" in item)
            or (isinstance(item.peek("observation"), str) and "content" in item)
        )
        return is_ours and item.peek("source") in ("agent", "user", "environment")

    def read_item(self, event: Fields) -> None:
        self.dollars = max(self.dollars, _spent(event))
        if "kind" in event:
            self._read_sdk_event(event)
        elif "action" in event:
            self._read_action(event)
        else:
            self._read_observation(event)

    def _read_user(self, text: str) -> None:
        (self.harness if text.startswith(_HARNESS_MARKS) else self.person)(text)

    def _read_action(self, event: Fields) -> None:
        action, args = event.text("action"), event.object("args")
        by_agent = event.text("source") == "agent"
        self.explain(event)  # every action has the shape of a call
        if action == "system":
            self.system(args.text("content"))
        elif action == "condensation":
            self.compacted()
        elif action == "message" and not by_agent:
            self._read_user(args.text("content"))
        elif action in _BOOKKEEPING or not by_agent:
            self.skip(action)
        elif metadata := event.object("tool_call_metadata"):
            self._read_call(metadata, args)
        elif action in ("message", "finish"):
            self.reply(args.text("content") or args.text("final_thought") or args.text("thought"))
        else:
            self.reply(args.text("thought"))
            self.call(f"event_{event.id('id')}", action, args.without("thought"))

    def _read_call(self, metadata: Fields, args: Fields) -> None:
        response, call_id = metadata.object("model_response"), metadata.id("tool_call_id")
        self.reply(args.text("thought"), usage_of(response.object("usage")), response.id("id"))
        written = (
            call.object("function").json("arguments")
            for choice in response.objects("choices")
            for call in choice.object("message").objects("tool_calls")
            if call.id("id") == call_id
        )
        arguments = next(written, "") or args.without("thought")
        self.call(call_id, metadata.required("function_name"), arguments)

    def _read_observation(self, event: Fields) -> None:
        kind = event.required("observation")
        call_id = event.object("tool_call_metadata").id("tool_call_id")
        if kind in _BOOKKEEPING or not (call_id or "cause" in event or kind == "error"):
            self.skip(kind)
        elif call_id or "cause" in event:
            extras = event.object("extras")
            code = extras.peek("metadata", "exit_code") or extras.peek("exit_code")
            failed = kind in ("error", "user_rejected") or (isinstance(code, int) and code > 0)
            call_id = call_id or f"event_{event.id('cause')}"
            self.result(call_id, event.text("content"), is_error=failed)
        else:
            self.harness(event.text("content"))

    def _read_sdk_event(self, event: Fields) -> None:
        call_id = event.id("tool_call_id")
        match event.text("kind"):
            case "SystemPromptEvent":
                self.system(self.text_of(event, "system_prompt"))
            case "MessageEvent":
                self._read_sdk_message(event)
            case "ActionEvent":
                self.reply(self.text_of(event, "thought"), key=event.id("llm_response_id"))
                self.call(call_id, event.required("tool_name"), _sdk_arguments(event))
            case "ObservationEvent":
                self.explain(event)
                seen = event.object("observation")
                text = self.text_of(seen, "content" if "content" in seen else "output")
                text = text if "content" in seen or "output" in seen else seen.without("kind")
                self.result(call_id, text, is_error=seen.flag("is_error"))
            case "AgentErrorEvent" | "UserRejectObservation" if call_id:
                text = event.text("error") or event.text("rejection_reason")
                self.result(call_id, text, is_error=True)
            case "Condensation":
                self.compacted()
            case kind:
                self.skip(kind)

    def _read_sdk_message(self, event: Fields) -> None:
        text = self.text_of(event.object("llm_message"), "content")
        match event.text("source"):
            case "agent":
                self.reply(text, key=event.id("llm_response_id"))
            case "user":
                self._read_user(text)
            case _:
                self.harness(text)


def _spent(event: Fields) -> float:
    """The running total of dollars, which the SDK keeps by model."""
    stats = ("value",) if event.peek("key") == "stats" else ("value", "stats")
    if isinstance(models := event.peek(*stats, "usage_to_metrics"), dict):
        return sum(Fields(models).amount(name, "accumulated_cost") for name in models)
    return event.amount("llm_metrics", "accumulated_cost")


def _sdk_arguments(event: Fields) -> str:
    # The action lacks the call's `summary`, which would make every repeat look new.
    if action := event.object("action"):
        return action.without("kind")
    call = event.object("tool_call")
    return (call.object("function") or call).json("arguments")
