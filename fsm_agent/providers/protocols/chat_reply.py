"""Reads the streams of OpenAI Chat Completions, as the many servers that speak it send them."""

import io
import re
from collections import defaultdict
from typing import Any

import msgspec

from fsm_agent.conversation import arguments
from fsm_agent.providers.dialects import Dialect
from fsm_agent.providers.model import Finish, ModelError
from fsm_agent.providers.protocols import failures
from fsm_agent.providers.protocols.decoder import OBJECTS, Call, Decoder, argument_text
from fsm_agent.providers.protocols.values import Json, mapping, mappings, string

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refused",
    "refusal": "refused",
    "safety": "refused",
    "sensitive": "refused",
}
_SERVER_FAILURES = {"error", "abort", "network_error", "insufficient_system_resource"}
_REPETITION = {"repetition", "repetition_detected", "repetition_truncation"}
# Gemini's reasons for a call that it discarded. The text before such a call is no answer.
_LOST_CALL = re.compile("(?i)function_call_filter|malformed_|unexpected_tool_call")
_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}  # by type of detail


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Fragment(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _Delta(msgspec.Struct, gc=False):
    content: str | list[Json] | None = None
    refusal: str | None = None
    tool_calls: list[_Fragment] | None = None
    function_call: _Function | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: list[Json] | None = None
    extra_content: Json | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    stop_reason: Any = None  # vLLM's
    error: Any = None


class _Event(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    id: Any = None
    model: Any = None
    usage: Any = None
    x_groq: Any = None
    error: Any = None


_EVENTS = msgspec.json.Decoder(_Event)


class ChatDecoder(Decoder):
    def __init__(self, origin: str, output_limit: int | None, dialect: Dialect) -> None:
        super().__init__(origin, output_limit, dialect)
        self._text = io.StringIO()
        self._reasoning: dict[str, io.StringIO] = defaultdict(io.StringIO)  # by its field's name
        self._details: list[tuple[Json, io.StringIO]] = []
        self._thought = io.StringIO()  # Mistral's, which comes as parts of the content
        self._thought_signature: Json = {}
        self._extra: Json | None = None
        self._drafts: list[Call] = []
        self._call_extras: dict[int, Json] = {}
        self._latest: dict[int | None, int] = {}  # the place in the drafts, by index
        self._places: dict[tuple[int | None, str], int] = {}  # the same, by index and id

    def _read(self, data: str) -> None:
        if data[:6] == "[DONE]":
            self._end("stop")
            self.ended = True
            return
        event = self._decode(data, _EVENTS)
        if not (self._model and self._id):
            self._identify(event.model, event.id)
        if event.usage or event.x_groq:
            self._usage = mapping(event.usage or mapping(event.x_groq).get("usage")) or self._usage
        if event.error or (event.choices is None and self._is_flat_error(data)):
            raise failures.from_event(data)
        for choice in event.choices or ():
            if choice.index:  # an alternative that extra_body asked for
                continue
            if choice.delta is not None:
                self._delta(choice.delta)
            if choice.error:
                raise failures.from_event({"error": choice.error})
            if choice.finish_reason:
                self._finish_for(choice.finish_reason, choice.native_finish_reason or "")
                said = (choice.finish_reason, choice.native_finish_reason, choice.stop_reason)
                if word := next((x for x in said if str(x).lower() in _REPETITION), None):
                    # The stream is read on, for its usage.
                    message = f"The server cut off a reply that kept repeating itself: {word}"
                    self._failure = ModelError(message, "repetition")

    def _is_flat_error(self, data: str) -> bool:
        event = self._decode(data, OBJECTS)
        return "error" in (event.get("object"), event.get("type"))

    def _finish_for(self, reason: str, upstream: str) -> None:
        if reason.lower() in _SERVER_FAILURES or _LOST_CALL.search(f"{reason} {upstream}"):
            raise ModelError(f"The server gave up on the reply: {reason} {upstream}", "retry")
        kind = reason.lower().partition(":")[0]  # Gemini adds its own reason after a colon
        self._end(_FINISHES.get(kind) or _FINISHES.get(upstream.lower(), "stop"))

    def _end(self, finish: Finish) -> None:
        """Record the finish. Where a server sends two, "stop" does not replace another."""
        if self._refused:
            self._finish = "refused"
        elif self._finish in (None, "stop"):
            self._finish = finish

    def _delta(self, delta: _Delta) -> None:
        if delta.reasoning_content or delta.reasoning or delta.reasoning_details:
            self._reasoning_delta(delta)
        if isinstance(delta.content, str):
            self._add_text(delta.content, self._text)
        elif delta.content:
            self._content_parts(delta.content)
        if delta.refusal:
            self._refused = True
            self._add_text(delta.refusal, self._text)
        if delta.tool_calls:
            for fragment in delta.tool_calls:
                self._fragment(fragment)
        elif delta.function_call and (delta.function_call.name or delta.function_call.arguments):
            self._fragment(_Fragment(function=delta.function_call))
        if delta.extra_content:
            self._extra = self._checked(delta.extra_content)

    def _content_parts(self, parts: list[Json]) -> None:
        for part in parts:
            if part.get("type") == "thinking":
                for thought in mappings(part.get("thinking")):
                    self._add_reasoning(string(thought.get("text")), self._thought)
                if signature := string(part.get("signature")):
                    self._thought_signature = {"signature": self._checked(signature)}
            else:
                self._add_text(string(part.get("text")), self._text)

    def _reasoning_delta(self, delta: _Delta) -> None:
        """Take the reasoning from one field only: a server that sends several repeats it."""
        detailed = "".join(map(self._detail, delta.reasoning_details or ()))
        if delta.reasoning_content:
            self._add_reasoning(delta.reasoning_content, self._reasoning["reasoning_content"])
        elif delta.reasoning and isinstance(delta.reasoning, str):
            self._add_reasoning(delta.reasoning, self._reasoning["reasoning"])
        else:
            self._add_reasoning(detailed)

    def _detail(self, fragment: Json) -> str:
        """Add to the last entry if this continues it. Returns the new text."""
        text_field = _TEXT_FIELDS.get(string(fragment.get("type")))
        text = string(fragment.pop(text_field, None)) if text_field else ""
        last = self._details[-1][0] if self._details else {}
        alike = all(last.get(name) == fragment.get(name) for name in ("type", "index"))
        if not (text_field and alike) or (text and last.get("signature")):
            self._count_part()
            self._details.append(({}, io.StringIO()))
        entry, streamed = self._details[-1]
        added = {name: value for name, value in fragment.items() if not entry.get(name)}
        entry.update(self._checked(added) if added else added)
        self._count_characters(streamed.write(text))
        return text

    def _fragment(self, fragment: _Fragment) -> None:
        function = fragment.function or _Function()
        call_id = "" if fragment.id is None else str(fragment.id)
        name, text = function.name or "", argument_text(function.arguments)
        place = self._places.get((fragment.index, call_id), self._latest.get(fragment.index))
        if place is None and not (call_id or name):
            if fragment.index is None and self._drafts:
                place = len(self._drafts) - 1
            elif not text:
                return
        if place is None or (name and _is_new_call(self._drafts[place], call_id, text)):
            if place is not None and _is_repeat(self._drafts[place], call_id, name, text):
                return
            self._count_part()
            place = len(self._drafts)
            self._drafts.append(Call())
        call = self._drafts[place]
        self._latest[fragment.index] = place
        if call_id and not call.id:
            call.id, self._places[fragment.index, call_id] = self._checked(call_id), place
        if name and not call.name:
            call.name = self._checked(name)
        if fragment.extra_content:
            self._call_extras[place] = self._checked(fragment.extra_content)
        self._add_arguments(text, call.arguments)

    def _contents(self) -> tuple[str, list[Call], Any]:
        native: Json = {"extra_content": self._extra} if self._extra else {}
        has_output = self._drafts or self._text.getvalue().strip()
        wanted = self._dialect.keeps_reasoning or self._dialect.needs_reasoning
        if has_output and self._thought.tell():
            parts = [{"type": "text", "text": self._thought.getvalue()}]
            native["thinking"] = [
                {"type": "thinking", "thinking": parts, **self._thought_signature}
            ]
        if self._details:
            native["reasoning_details"] = [
                {**entry, _TEXT_FIELDS[entry["type"]]: streamed.getvalue()}
                if entry.get("type") in _TEXT_FIELDS
                else entry
                for entry, streamed in self._details
            ]
        elif self._drafts or (has_output and wanted):  # most servers want it back only beside calls
            native.update((name, text.getvalue()) for name, text in self._reasoning.items())
        if self._call_extras:
            native["calls"] = [self._call_extras.get(place) for place in range(len(self._drafts))]
        return self._text.getvalue(), self._drafts, native


def _is_new_call(call: Call, call_id: str, text: str) -> bool:
    """Whether a fragment with a name opens a new call, although it has the index of `call`."""
    if not call.name:
        return False
    if call_id and call.id and call_id != call.id:
        return True
    if not text.lstrip().startswith("{"):
        return False
    so_far = call.arguments.getvalue()
    if not so_far.rstrip().endswith("}"):
        return False
    try:
        arguments.parse(so_far)
    except arguments.UnparseableError:
        return False
    return True


def _is_repeat(call: Call, call_id: str, name: str, text: str) -> bool:
    """Whether a whole call is sent once more, id and all. It must not run twice."""
    known = call.id, call.name, call.arguments.getvalue()
    return bool(call_id) and (call_id, name, text) == known
