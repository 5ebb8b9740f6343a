"""OpenTelemetry traces and metrics of an agent's runs, by the GenAI semantic conventions."""

import contextlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from attrs import define, evolve, field

from fsm_agent import events
from fsm_agent.agent import Agent
from fsm_agent.conversation import arguments
from fsm_agent.conversation.messages import Message, ToolCall, Usage
from fsm_agent.providers import ModelError, ModelOptions, Reply, Request
from fsm_agent.result import Result
from fsm_agent.runtime.entries import Opening
from fsm_agent.runtime.listeners import Tracer
from fsm_agent.runtime.models import same_provider
from fsm_agent.support.extras import require
from fsm_agent.support.text import preview, redact
from fsm_agent.tools import ToolResult

if TYPE_CHECKING:
    from opentelemetry import metrics, trace
else:
    trace = require("opentelemetry.trace", extra="otel", purpose="Tracing")
    metrics = require("opentelemetry.metrics", extra="otel", purpose="Tracing")

__all__ = ["instrument"]

A = TypeVar("A", bound=Agent[Any])

_PROVIDERS = {"openai-responses": "openai", "gemini": "gcp.gemini", "mistral": "mistral_ai"}
_FINISH_REASONS = {"refused": "content_filter"}
_MAX_TOKENS_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

# The bucket boundaries that the conventions advise.
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]


def instrument(
    agent: A,
    *,
    tracer_provider: "trace.TracerProvider | None" = None,
    meter_provider: "metrics.MeterProvider | None" = None,
    name: str | None = None,
    capture_content: bool = False,
) -> A:
    """Record spans and metrics of the agent's later runs, by default with the global providers.

    Messages, arguments, results and the text of errors are left out unless `capture_content`.
    """
    meter = metrics.get_meter("fsm_agent", meter_provider=meter_provider)
    models = agent._builder.models
    agent._builder.tracer = _Recorder(
        tracer=trace.get_tracer("fsm_agent", tracer_provider=tracer_provider),
        durations=meter.create_histogram(
            "gen_ai.client.operation.duration",
            unit="s",
            description="How long an attempt at a model call took",
            explicit_bucket_boundaries_advisory=_SECONDS,
        ),
        tokens=meter.create_histogram(
            "gen_ai.client.token.usage",
            unit="{token}",
            description="The input and output tokens of a model call",
            explicit_bucket_boundaries_advisory=_TOKENS,
        ),
        name=name,
        content=capture_content,
        own_model=models.own,
        options=None if models.resolver else models.options,
    )
    return agent


@define
class _Recorder(Tracer):
    """Records runs, model calls and tool calls. `keeping_out` makes a copy for each run."""

    active = True

    tracer: "trace.Tracer"
    durations: "metrics.Histogram"
    tokens: "metrics.Histogram"
    name: str | None
    content: bool
    own_model: object
    options: ModelOptions | None
    secrets: Iterable[str] = field(default=(), repr=False)

    def keeping_out(self, secrets: Iterable[str]) -> Tracer:
        return evolve(self, secrets=secrets)

    @contextlib.contextmanager
    def run(self, opening: Opening) -> Iterator[Callable[[events.Event], None]]:
        if "model" in opening.launch.in_code:  # an object or a resolver, which gets no options
            self.options = None
        attributes: dict[str, Any] = _model_attributes(opening.model)
        attributes["fsm_agent.run.id"] = opening.id
        if calls := sum(len(each.tool_calls) for each in opening.messages):
            attributes["fsm_agent.history.calls"] = calls
        if self.name:
            attributes["gen_ai.agent.name"] = self.name
        with self._span("invoke_agent", self.name, attributes) as span:
            yield lambda event: self._record_event(span, event)

    @contextlib.contextmanager
    def model_call(
        self, model: str, request: Request
    ) -> Iterator[Callable[[Reply | ModelError], None]]:
        labels = {"gen_ai.operation.name": "chat", **_model_attributes(model)}  # of the metrics
        attributes = {**labels, **self._request_attributes(model)}
        started = time.perf_counter()
        with self._span("chat", labels["gen_ai.request.model"], attributes, client=True) as span:
            self._capture(span, "gen_ai.input.messages", lambda: [*map(_message, request.messages)])
            try:
                yield lambda outcome: self._record_reply(span, labels, outcome)
            except BaseException as error:  # a cancelled call must not count as a quick success
                labels["error.type"] = type(error).__name__
                raise
            finally:
                self.durations.record(time.perf_counter() - started, labels)

    @contextlib.contextmanager
    def tool_call(self, call: ToolCall) -> Iterator[Callable[[ToolResult], None]]:
        attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        with self._span("execute_tool", call.name, attributes) as span:

            def record(result: ToolResult) -> None:
                self._capture(span, "gen_ai.tool.call.result", lambda: result.content)
                if result.is_error:
                    self._fail(span, "tool_error", result.content)

            self._capture(span, "gen_ai.tool.call.arguments", lambda: call.arguments)
            yield record

    @contextlib.contextmanager
    def _span(
        self, operation: str, subject: str | None, attributes: dict[str, Any], client: bool = False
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

    def _record_event(self, span: "trace.Span", event: events.Event) -> None:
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
                self._record_result(span, result)

    def _record_result(self, span: "trace.Span", result: Result[Any]) -> None:
        span.set_attribute("fsm_agent.stop_reason", result.stop_reason.value)
        span.set_attribute("fsm_agent.iterations", result.iterations)
        span.set_attribute("gen_ai.response.finish_reasons", [result.stop_reason.value])
        _set_usage(span, result.usage)
        if result.error is not None:
            self._fail(span, "_OTHER", result.error)

    def _request_attributes(self, model: str) -> dict[str, Any]:
        """The temperature and token limit of the agent's options, if they apply to this model."""
        if self.options is None or not same_provider(model, self.own_model):
            return {}
        body, limit = self.options.extra_body, self.options.max_output_tokens
        limit = next((body[key] for key in _MAX_TOKENS_KEYS if key in body), limit)
        found = {
            "gen_ai.request.temperature": body.get("temperature", self.options.temperature),
            "gen_ai.request.max_tokens": limit,
        }
        return {key: value for key, value in found.items() if isinstance(value, int | float)}

    def _record_reply(
        self, span: "trace.Span", labels: dict[str, str], outcome: Reply | ModelError
    ) -> None:
        """Record a reply or an error. Its model or error type is also added to `labels`."""
        if isinstance(outcome, Reply) and outcome.model:
            labels["gen_ai.response.model"] = outcome.model
            span.set_attribute("gen_ai.response.model", outcome.model)
        if (usage := outcome.usage) is not None:
            _set_usage(span, usage)
            if not usage.estimated:
                self.tokens.record(usage.input_tokens, {**labels, "gen_ai.token.type": "input"})
                self.tokens.record(usage.output_tokens, {**labels, "gen_ai.token.type": "output"})
        if isinstance(outcome, ModelError):
            labels["error.type"] = str(outcome.status or outcome.kind)
            return self._fail(span, labels["error.type"], str(outcome))
        if outcome.id:
            span.set_attribute("gen_ai.response.id", outcome.id)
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


def _model_attributes(name: str) -> dict[str, str]:
    provider, _, model = name.partition("/")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model or provider,
    }


def _set_usage(span: "trace.Span", usage: Usage) -> None:
    span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
    span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
    span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens)
    # Zero may mean that the provider does not report these two.
    if usage.cache_write_tokens:
        span.set_attribute("gen_ai.usage.cache_write.input_tokens", usage.cache_write_tokens)
    if usage.reasoning_tokens:
        span.set_attribute("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens)
    span.set_attribute("fsm_agent.usage.estimated", usage.estimated)
    if usage.dollars:
        span.set_attribute("fsm_agent.usage.dollars", usage.dollars)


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
    named = {"name": message.name} if message.role == "user" and message.name else {}
    return {"role": message.role, "parts": parts, **named}


def _arguments(call: ToolCall) -> object:
    try:
        return arguments.parse(call.arguments)
    except arguments.UnparseableError:
        return call.arguments
