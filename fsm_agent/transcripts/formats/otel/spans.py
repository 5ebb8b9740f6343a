"""Reads spans and log records, from OTLP's JSON or from the SDK's console exporters."""

import contextlib
from collections.abc import Iterator
from typing import Any

from attrs import define

from fsm_agent.transcripts.fields import Fields, ShapeError

_LISTS = {
    "resourceSpans": ("scopeSpans", "spans"),
    "resource_spans": ("scope_spans", "spans"),
    "batches": ("scopeSpans", "spans"),  # Tempo
    "resourceLogs": ("scopeLogs", "logRecords"),
    "resource_logs": ("scope_logs", "log_records"),
}
_METRICS = ("resourceMetrics", "resource_metrics")
_START = ("startTimeUnixNano", "start_time_unix_nano", "start_time")
_ERROR = (2, "2", "ERROR", "STATUS_CODE_ERROR")


@define(eq=False)
class Span:
    """A span, or a log record, which has its span's id and is its own only event."""

    line: int
    trace: str
    id: str
    parent: str
    name: str
    start: float
    end: float
    failed: bool
    attributes: dict[str, Any]
    events: list[tuple[str, dict[str, Any]]]  # each a name and its fields
    is_log: bool = False

    def get(self, *keys: str) -> Any:
        """The value of the first of these attributes that is set."""
        return next((self.attributes[k] for k in keys if self.attributes.get(k) is not None), None)


def is_telemetry(record: Fields) -> bool:
    batches = record.peek("batches")
    first = batches[0] if isinstance(batches, list) and batches else None
    batch = first if isinstance(first, dict) else {}
    return (
        any(key in record for key in (*_LISTS, *_METRICS) if key != "batches")
        or any(key in batch for key in ("scopeSpans", "instrumentationLibrarySpans"))
        or record.peek("trace", "resourceSpans") is not None
        or record.peek("context", "span_id") is not None
        or (("spanId" in record or "span_id" in record) and "attributes" in record)
    )


def spans_in(record: Fields) -> Iterator[Span]:
    if not is_telemetry(record):
        raise ShapeError("this record is neither spans, logs nor metrics.")
    record = record.object("trace") or record
    if not any(key in record for key in (*_LISTS, *_METRICS)):
        yield _span(record)
    for outer, (middle, inner) in _LISTS.items():
        for resource in record.objects(outer):
            for scope in resource.objects(middle) + resource.objects("instrumentationLibrarySpans"):
                yield from map(_span, scope.objects(inner))


def _span(span: Fields) -> Span:
    def first(*keys: str) -> Any:
        return next(filter(None, (span.peek(*key.split(".")) for key in keys)), None)

    attributes = _attributes(span, "attributes")
    events = [(x.text("name"), _attributes(x, "attributes")) for x in span.objects("events")]
    if is_log := "name" not in span and not first(*_START):
        body = _value(span.peek("body"))
        name = first("eventName", "event_name") or attributes.get("event.name")
        events = [(str(name), attributes | (body if isinstance(body, dict) else {}))]
    status = first("status.code", "status.status_code")
    start = _time(first(*_START, "timeUnixNano", "timestamp", "observedTimeUnixNano"))
    return Span(
        span.line,
        _id(first("traceId", "trace_id", "context.trace_id")),
        _id(first("spanId", "span_id", "context.span_id")),
        _id(first("parentSpanId", "parent_span_id", "parent_id")),
        span.text("name"),
        start,
        _time(first("endTimeUnixNano", "end_time_unix_nano", "end_time")) or start,
        status in _ERROR or "error.type" in attributes,
        attributes,
        events,
        is_log,
    )


def _id(value: object) -> str:
    """An id without the console's prefix. One that is all zeros stands for none."""
    text = str(value or "")
    text = text[2:] if text.startswith("0x") and len(text) in (18, 34) else text
    return text if text.strip("0") else ""


def _time(value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return int(value) / 1e9
    return Fields({"time": value}).time("time") or 0


def _attributes(holder: Fields, key: str) -> dict[str, Any]:
    if isinstance(holder.peek(key), list):
        return {each.text("key"): _value(each.peek("value")) for each in holder.objects(key)}
    return dict(holder.object(key).data)


def _value(value: Any) -> Any:
    """The plain form of one of OTLP's tagged values. Anything else is returned as it is."""
    if not (isinstance(value, dict) and len(value) == 1):
        return None if value == {} else value
    ((tag, inner),) = value.items()
    match tag.lower().replace("_", ""):
        case "stringvalue" | "boolvalue" | "doublevalue" | "bytesvalue":
            return inner
        case "intvalue":
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                return int(inner)
        case "arrayvalue":
            return [_value(each.data) for each in Fields(value).object(tag).objects("values")]
        case "kvlistvalue":
            return _attributes(Fields(value).object(tag), "values")
    return value
