"""Reads the streams of OpenAI Responses."""

import io
from collections import defaultdict, deque
from typing import Any

from attrs import define, field

from fsm_agent.providers.dialects import Dialect
from fsm_agent.providers.model import Finish, ModelError
from fsm_agent.providers.protocols import failures
from fsm_agent.providers.protocols.decoder import OBJECTS, Call, Decoder, argument_text, index
from fsm_agent.providers.protocols.values import Json, damaged, mapping, mappings, string

_CALL_FIELDS = ("call_id", "name", "arguments", "status")


@define
class _Slot:
    """An item as it was last sent, and its text or arguments as they have streamed."""

    place: int
    item: Json = field(factory=dict)
    streamed: io.StringIO = field(factory=io.StringIO)
    done: bool = False
    anonymous: bool = False  # it began with a delta that named no item


class ResponsesDecoder(Decoder):
    def __init__(self, origin: str, output_limit: int | None, dialect: Dialect) -> None:
        super().__init__(origin, output_limit, dialect)
        self._slots: list[_Slot] = []
        self._by_key: dict[int | str, _Slot] = {}
        self._indexed = False  # some event has had an output_index

    def _read(self, data: str) -> None:
        if data.startswith("[DONE]"):
            return
        event = self._decode(data, OBJECTS)
        if response := mapping(event.get("response")):
            self._identify(response.get("model"), response.get("id"))
        match string(event.get("type")).removeprefix("response."):
            case "output_text.delta" | "refusal.delta" as kind:
                self._refused |= kind == "refusal.delta"
                slot = self._slot(event, "message")
                self._add_text(string(event.get("delta")), slot.streamed)
            case "function_call_arguments.delta":
                slot = self._slot(event, "function_call")
                self._add_arguments(string(event.get("delta")), slot.streamed)
            case "reasoning_summary_text.delta" | "reasoning_text.delta" | "reasoning.delta":
                self._add_reasoning(string(event.get("delta")))
            case "output_item.added" | "output_item.done" as kind:
                item = mapping(event.get("item"))
                slot = self._slot(event, string(item.get("type")), item)
                self._fill(slot, item, done=kind == "output_item.done")
            case "completed" | "incomplete" | "failed" | "cancelled" as status:
                self._end(status, response)
            case kind if kind == "error" or event.get("error"):
                raise failures.from_event(event)
            case "" if "choices" in event:
                raise ModelError("The server answered in Chat Completions, not in Responses.")

    def _slot(self, event: Json, kind: str, item: Json | None = None) -> _Slot:
        """The item that an event belongs to. Copilot's ids vary, and llama.cpp sends no index."""
        place = index(event.get("output_index"))
        self._indexed |= place is not None
        name = (item.get("id") or item.get("call_id")) if item else event.get("item_id")
        key = string(name) if place is None else place
        if key not in self._by_key or (key == "" and self._by_key[key].done):
            last = self._slots[-1] if self._slots else None
            alike = last and not last.done and last.item["type"] == kind
            # Deltas that do not say where they belong are those of the last item.
            if last and alike and (last.anonymous if item else place is None):
                return last
            slot = self._by_key[self._checked(key)] = self._add(place)
            slot.item, slot.anonymous = {"type": kind}, not item and place is None
        return self._by_key[key]

    def _add(self, place: int | None) -> _Slot:
        self._count_part()
        self._slots.append(_Slot(len(self._slots) if place is None else place))
        return self._slots[-1]

    def _fill(self, slot: _Slot, item: Json, *, done: bool) -> None:
        if not string(item.get("type")):
            raise damaged("an item has no type.")
        if slot.done and slot.item.get("call_id") != item.get("call_id"):
            raise damaged("two items have one place.")
        slot.item = self._checked(
            {name: value for name, value in item.items() if value is not None}
        )
        slot.done, slot.anonymous = done, False
        if done and item["type"] == "message":
            self._refused |= any(part.get("refusal") for part in mappings(item.get("content")))
            if not slot.streamed.tell():
                self._add_text(text_of(item), slot.streamed)

    def _end(self, status: str, response: Json) -> None:
        self._usage = mapping(response.get("usage"))
        statuses = (status, response.get("status"))
        if response.get("error") or "failed" in statuses or "cancelled" in statuses:
            raise failures.from_event({"error": response.get("error") or "The response failed."})
        self._take_missed(mappings(response.get("output")))
        reason = mapping(response.get("incomplete_details")).get("reason")
        self._finish, self.ended = self._outcome("incomplete" in statuses, reason), True

    def _take_missed(self, output: list[Json]) -> None:
        """The last event repeats the items, but only those not yet done are taken from it."""
        known: dict[str, deque[_Slot]] = defaultdict(deque)
        for slot in self._ordered():
            known[slot.item["type"]].append(slot)
        for place, item in enumerate(output):
            if alike := known[string(item.get("type"))]:
                slot = alike.popleft()
            else:
                slot = self._add(place)
            if not slot.done:
                self._fill(slot, item, done=True)

    def _outcome(self, incomplete: bool, reason: object) -> Finish:
        if self._refused or reason == "content_filter":
            return "refused"
        # llama.cpp, known by its lack of indexes, says "completed" even at the limit.
        limit = None if self._indexed else self._output_limit
        if incomplete or (limit and self._usage.get("output_tokens") == limit):
            return "length"
        items = [slot.item for slot in self._ordered() if slot.item["type"] != "reasoning"]
        calls = any(item["type"] == "function_call" for item in items)
        more = items and not calls and items[-1].get("phase") == "commentary"
        return "continue" if more else "stop"

    def _ordered(self) -> list[_Slot]:
        return sorted(self._slots, key=lambda slot: slot.place)

    def _contents(self) -> tuple[str, list[Call], Any]:
        """The stored items mark only where each call was. The message has the call itself."""
        calls, layout = [], []
        for slot in self._ordered():
            item = slot.item
            if item["type"] == "function_call":
                calls.append(_call(slot))
                layout.append({name: item[name] for name in item if name not in _CALL_FIELDS})
            elif item["type"] == "message" and not (slot.done and text_of(item)):
                text = slot.streamed.getvalue()
                layout.append({"type": "message", "role": "assistant", "content": text})
            elif slot.done:
                layout.append(item)
        plain = all(
            item["type"] in ("message", "function_call") and "phase" not in item for item in layout
        )
        return "".join(map(text_of, layout)), calls, None if plain else layout


def text_of(item: Json) -> str:
    """What an item says to the user, refusals included."""
    content = item.get("content") if item.get("type") == "message" else None
    if isinstance(content, str):
        return content
    texts = (part.get("text") or part.get("refusal") for part in mappings(content))
    return "".join(text for text in texts if isinstance(text, str))


def _call(slot: _Slot) -> Call:
    item = slot.item
    whole = argument_text(item.get("arguments")) if slot.done else ""
    text = io.StringIO(whole) if whole else slot.streamed
    cut = not slot.done or item.get("status") == "incomplete"
    return Call(string(item.get("call_id")), string(item.get("name")), text, cut)
