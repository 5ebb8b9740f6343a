"""Reads a provider's error, and classes it by what could help."""

import email.utils
import json
import math
import re
import time
from collections.abc import Mapping
from datetime import UTC
from typing import Any

from fsm_agent.providers.model import Fault, ModelError
from fsm_agent.providers.protocols.values import Json, mapping, mappings

MAX_TEXT = 64 << 10

TOO_MANY_TOOLS = re.compile(
    r"(?i)tools\W+(array too long|maximum number of items)|too many tools|maximum tools limit"
    r"|(at most|more than|maximum of) \d+ (tools|function)"
)
FEWER_TOOLS = (
    "Give the agent fewer tools: filter those of its MCP servers, or offer only some at a time "
    "with a before_model_call hook."
)

_OVERFLOW_CODES = {
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
    "too_many_prompt_tokens",
}
_OVERFLOW_WORDS = re.compile(
    r"(prompt|input|request|conversation) (is |was )?too long"
    r"|max(imum)? (context|prompt|model) (length|size|window)"
    r"|exceed\w* .{0,40}context (window|length|size|limit)"
    r"|context (window|length|size|limit) .{0,20}exceed"
    r"|(greater|longer|larger) than .{0,30}context (window|length|size)"
    r"|input (token count|length) .{0,30}exceeds"
    r"|reduce the length of the messages"
    r"|max_(completion_|output_)?tokens must be at least 1, got -\d"
    r"|exceeded model token limit"
    r"|`inputs` tokens \+ `max_new_tokens` must be"
)
_NO_CREDIT_CODES = {
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit_reached",
    "billing_not_active",
}
# Fatal although the status calls for a retry: an account with no credit, or llama.cpp's set-up.
_FATAL_WORDS = re.compile(
    r"insufficient balance|used all available credits|monthly spending limit|--jinja|mmproj"
)
_REPETITION_WORDS = re.compile(
    r"token repeat limit|repetition[ _](was )?detected|repeating the same chunk"
)
# For an error inside a stream, which often has no status.
_FATAL_CODES = re.compile(
    r"invalid|authenticat|permission|not_?found|bad_?request|unsupported|content_filter|policy"
    r"|image|data_residency"
)
_MARKUP = re.compile(r"<(script|style)\b.*?(</\1>|$)|<[^<>]*(>|$)", re.S | re.I)


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
    """The failure in a response with a status of 300 or more."""
    if 300 <= status < 400:
        target = re.sub(r"[?#].*|(?<=//)[^/]*@", "", headers.get("location", "elsewhere"))
        return ModelError(f"The server redirects to {target}. If you trust it, set base_url to it.")
    return _failure(_parse(body.decode("utf-8-sig", "replace")), status, headers)


def from_event(payload: Any) -> ModelError:
    """The failure that an event of a stream reports."""
    return _failure(_parse(payload) if isinstance(payload, str) else payload, None, {})


def from_other_body(body: str) -> ModelError:
    """The failure in a successful response whose body is not an event stream."""
    payload = _parse(body)
    top = _top(payload)
    if top.get("error") or top.get("object") == "error":
        return from_event(payload)
    kind = {"<": "an HTML page", "{": "plain JSON", "[": "plain JSON"}.get(body.lstrip()[:1])
    return ModelError(
        f"The server sent {kind or 'something else'} where an event stream was due. "
        f"Check base_url, and that the server can stream. It sent: {_message(payload)}"
    )


def _parse(body: str) -> Any:
    text = body[:MAX_TEXT].strip()
    try:
        return json.loads(text.removeprefix("data:"))
    except (ValueError, RecursionError):
        return _MARKUP.sub(" ", text).strip() or "An HTML page." if text[:1] == "<" else text


def _top(payload: Any) -> Json:
    return mapping(payload[0] if isinstance(payload, list) and payload else payload)


def _error(payload: Any) -> Json:
    top = _top(payload)
    return mapping(top.get("error")) or top


def _message(payload: Any) -> str:
    error = _error(payload)
    said = error.get("message") or error.get("error") or error.get("detail") or payload
    upstream = mapping(error.get("metadata")).get("raw")  # OpenRouter's own message says little
    try:
        words = [
            each if isinstance(each, str) else json.dumps(each) for each in (said, upstream) if each
        ]
    except RecursionError:
        words = []
    return ": ".join(words)[:MAX_TEXT] or "The server gave no reason."


def _failure(payload: Any, status: int | None, headers: Mapping[str, str]) -> ModelError:
    error, message = _error(payload), _message(payload)
    labels = [error.get(name) for name in ("status_code", "code", "status", "type")]
    codes = {label.lower() for label in labels if isinstance(label, str)}
    numbers = (str(label) for label in labels if isinstance(label, str | int))
    status = status or next((int(n) for n in numbers if re.fullmatch("[45][0-9][0-9]", n)), None)
    request_id = _top(payload).get("request_id")
    return ModelError(
        message,
        _kind(status, codes, message.lower(), headers.get("x-should-retry", "").lower()),
        request_id=request_id if isinstance(request_id, str) else None,
        retry_after=_delay(headers, error),
    )


def _kind(status: int | None, codes: set[str], words: str, should_retry: str) -> Fault:
    if _overflows(status, codes, words):
        return "context_overflow"
    if _REPETITION_WORDS.search(words) or codes & {"repetition", "repetition_detected"}:
        return "repetition"
    if should_retry in ("true", "false"):
        return "retry" if should_retry == "true" else "fatal"
    if codes & _NO_CREDIT_CODES or _FATAL_WORDS.search(words):
        return "fatal"
    if "tool_use_failed" in codes:  # the fault is in this sample, not in the request
        return "retry"
    if status is None:
        return "fatal" if any(map(_FATAL_CODES.search, codes)) else "retry"
    return "retry" if status in (408, 409, 429) or status >= 500 else "fatal"


def _overflows(status: int | None, codes: set[str], words: str) -> bool:
    # One request above a whole minute's allowance is coded as a rate limit, but no wait helps.
    if status == 413 or codes & _OVERFLOW_CODES or words.startswith("request too large"):
        return True
    limited = status in (401, 402, 403, 429) or any("rate_limit" in code for code in codes)
    return not limited and bool(_OVERFLOW_WORDS.search(words))


def _delay(headers: Mapping[str, str], error: Json) -> float | None:
    if milliseconds := _number(headers.get("retry-after-ms")):  # Azure sends 0 beside a real delay
        return milliseconds / 1000
    written = headers.get("retry-after", "")
    in_body = (str(each.get("retryDelay")).rstrip("s") for each in mappings(error.get("details")))
    delays = (_number(written), _seconds_until(written), *map(_number, in_body), milliseconds)
    return next((delay for delay in delays if delay is not None), None)


def _number(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


def _seconds_until(date: str) -> float | None:
    try:
        moment = email.utils.parsedate_to_datetime(date)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time(), 0)
    except (ValueError, OverflowError):
        return None
