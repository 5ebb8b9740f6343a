"""One OpenTelemetry trace a run, by the GenAI semantic conventions."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from attrs import evolve, field, frozen

from fsm_agent import events
from fsm_agent.agent import Agent
from fsm_agent.conversation import arguments
from fsm_agent.conversation.messages import Message, ToolCall, Usage
from fsm_agent.providers import ModelError, Reply, Request
from fsm_agent.result import Result
from fsm_agent.runtime.entries import Opening
from fsm_agent.runtime.tracing import Tracer
from fsm_agent.support.extras import require
from fsm_agent.support.text import preview, redact
from fsm_agent.tools import ToolResult

if TYPE_CHECKING:
    from opentelemetry import trace
else:
    trace = require("opentelemetry.trace", extra="otel", purpose="Tracing")

__all__ = ["instrument"]

A = TypeVar("A", bound=Agent[Any])

_PROVIDERS = {"openai-responses": "openai", "gemini": "gcp.gemini", "mistral": "mistral_ai"}
_FINISH_REASONS = {"refused": "content_filter"}


def instrument(
    agent: A,
    *,
    tracer_provider: "trace.TracerProvider | None" = None,
    name: str | None = None,
    capture_content: bool = False,
) -> A:
    """Trace the agent's later runs, with the global provider unless one is given.

    Messages, arguments, results and the text of errors are left out unless `capture_content`.
    """
    tracer = trace.get_tracer("fsm_agent", tracer_provider=tracer_provider)
    agent._blueprint.tracer = _Spans(tracer, name, capture_content)
    return agent


@frozen
class _Spans(Tracer):
    active = True

    tracer: "trace.Tracer"
    name: str | None
    content: bool
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def keeping_out(self, secrets: tuple[str, ...]) -> Tracer:
        return evolve(self, secrets=secrets)

    @contextlib.contextmanager
    def run(self, opening: Opening) -> Iterator[Callable[[events.Event], None]]:
        attributes = {**_model(opening.model), "fsm_agent.run.id": opening.id}
        if self.name:
            attributes["gen_ai.agent.name"] = self.name
        with self._span("invoke_agent", self.name, attributes) as span:
            yield lambda event: self._note(span, event)

    @contextlib.contextmanager
    def model_call(
        self, model: str, request: Request
    ) -> Iterator[Callable[[Reply | ModelError], None]]:
        attributes = _model(model)
        with self._span(
            "chat", attributes["gen_ai.request.model"], attributes, client=True
        ) as span:
            self._capture(span, "gen_ai.input.messages", lambda: [*map(_message, request.messages)])
            yield lambda outcome: self._note_reply(span, outcome)

    @contextlib.contextmanager
    def tool_call(self, call: ToolCall) -> Iterator[Callable[[ToolResult], None]]:
        attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        with self._span("execute_tool", call.name, attributes) as span:

            def note(result: ToolResult) -> None:
                self._capture(span, "gen_ai.tool.call.result", lambda: result.content)
                if result.is_error:
                    self._fail(span, "tool_error", result.content)

            self._capture(span, "gen_ai.tool.call.arguments", lambda: call.arguments)
            yield note

    @contextlib.contextmanager
    def _span(
        self, operation: str, subject: str | None, attributes: dict[str, str], client: bool = False
    ) -> Iterator["trace.Span"]:
        with self.tracer.start_as_current_span(
            f"{operation} {subject}" if subject else operation,
            kind=trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL,
            attributes={"gen_ai.operation.name": operation, **attributes},
            record_exception=False,  # its text is content
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Exception as error:
                self._fail(span, type(error).__name__, str(error))
                raise

    def _note(self, span: "trace.Span", event: events.Event) -> None:
        match event:
            case events.StateChanged(source, target, cause):
                span.add_event(
                    "fsm_agent.transition", {"from": source, "to": target, "event": cause}
                )
            case events.LoopDetected(rung, tool, count):
                span.add_event(
                    "fsm_agent.loop", {"rung": rung, "tool": preview(tool), "count": count}
                )
            case events.RetryScheduled(attempt, seconds):
                span.add_event("fsm_agent.retry", {"attempt": attempt, "seconds": seconds})
            case events.RunFinished(result):
                self._note_result(span, result)

    def _note_result(self, span: "trace.Span", result: Result[Any]) -> None:
        span.set_attribute("fsm_agent.stop_reason", result.stop_reason.value)
        span.set_attribute("fsm_agent.iterations", result.iterations)
        span.set_attribute("gen_ai.response.finish_reasons", [result.stop_reason.value])
        _count(span, result.usage)
        if result.error is not None:
            self._fail(span, "_OTHER", result.error)

    def _note_reply(self, span: "trace.Span", outcome: Reply | ModelError) -> None:
        if outcome.usage is not None:
            _count(span, outcome.usage)
        if isinstance(outcome, ModelError):
            return self._fail(span, str(outcome.status or outcome.kind), str(outcome))
        calls = outcome.finish == "stop" and outcome.message.tool_calls
        reason = "tool_call" if calls else _FINISH_REASONS.get(outcome.finish, outcome.finish)
        span.set_attribute("gen_ai.response.finish_reasons", [reason])
        self._capture(
            span,
            "gen_ai.output.messages",
            lambda: [{**_message(outcome.message), "finish_reason": reason}],
        )

    def _capture(self, span: "trace.Span", key: str, make: Callable[[], object]) -> None:
        if self.content and span.is_recording():
            value = make()
            text = value if isinstance(value, str) else json.dumps(value)
            span.set_attribute(key, redact(text, self.secrets))

    def _fail(self, span: "trace.Span", kind: str, text: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(
            trace.StatusCode.ERROR, redact(text, self.secrets) if self.content else None
        )


def _model(name: str) -> dict[str, str]:
    provider, _, model = name.partition("/")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model or provider,
    }


def _count(span: "trace.Span", usage: Usage) -> None:
    span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
    span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
    span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens)
    span.set_attribute("fsm_agent.usage.estimated", usage.estimated)


def _message(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = []
    if message.role == "tool":
        parts.append(
            {"type": "tool_call_response", "id": message.tool_call_id, "response": message.content}
        )
    elif message.content:
        parts.append({"type": "text", "content": message.content})
    for call in message.tool_calls:
        parts.append(
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": _arguments(call)}
        )
    return {"role": message.role, "parts": parts}


def _arguments(call: ToolCall) -> object:
    try:
        return arguments.parse(call.arguments)
    except arguments.UnparseableError:
        return call.arguments
