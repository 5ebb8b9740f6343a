"""What the three request encoders share: call ids, and encoding each message only once."""

import hashlib
import itertools
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from attrs import define, evolve, field, frozen

from fsm_agent.conversation import arguments
from fsm_agent.conversation.messages import Message, ToolCall, ToolSchema
from fsm_agent.conversation.roles import alternating
from fsm_agent.providers.dialects import Dialect
from fsm_agent.providers.model import Request
from fsm_agent.providers.options import ModelOptions
from fsm_agent.providers.protocols import schemas
from fsm_agent.providers.protocols.offer import Mode, Offer, has_thinking_budget, in_phase
from fsm_agent.providers.protocols.values import Json, encode, mappings

CACHE = {"type": "ephemeral"}

_NO_IMAGE = "[An image was left out here: this model cannot read images.]"
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


@frozen
class Turn:
    """A reply and all that follows it until the next. The first turn may have no reply.

    The calls, and the id beside each result, are ready to send. `stale` says that the reply's
    thinking must be left out, since what came before it may have changed.
    """

    reply: Message | None
    native: Any
    calls: list[ToolCall]
    results: list[tuple[str, Message]]
    inputs: list[Message]
    stale: bool

    def layout(self, call_type: str, text_of: Callable[[Json], str]) -> list[Json]:
        """The reply's stored blocks, or none if they do not match its text and calls."""
        blocks = mappings(self.native)
        kinds = [block.get("type") for block in blocks]
        matches = (
            self.reply
            and blocks == self.native
            and all(isinstance(kind, str) for kind in kinds)
            and kinds.count(call_type) == len(self.calls)
            and "".join(map(text_of, blocks)) == self.reply.content
        )
        return blocks if matches else []


@define
class _Memo:
    """One run's last request. The lists of ends, ids and parts have an entry for each turn."""

    offer: Offer = field(factory=Offer)
    head: bytes = b""
    messages: Sequence[Message] = ()
    ends: list[int] = field(factory=list)
    ids: list[list[str]] = field(factory=list)
    parts: list[bytes] = field(factory=list)  # each is empty, or starts with a comma
    taken: set[str] = field(factory=set)


class Encoder(ABC):
    """Writes one model's requests. The history comes last, so each extends the one before."""

    ONE_CALL: ClassVar[Json] = {}  # the fields that ask for one call at most
    HISTORY_FIELD: ClassVar[bytes] = b"messages"

    def __init__(self, model: str, options: ModelOptions, dialect: Dialect, origin: str) -> None:
        self._model, self.options, self.dialect, self.origin = model, options, dialect, origin
        self._is_valid_id = re.compile(dialect.id_pattern).fullmatch
        cached = dialect.cached_models and re.search(dialect.cached_models, model, re.IGNORECASE)
        self._fixed = {
            "model": model,
            "stream": True,
            "temperature": options.temperature,
            dialect.limit_field: options.max_output_tokens,
            # At the top level the marker covers the whole history, which it leaves unchanged.
            "cache_control": CACHE if cached and options.prompt_caching else None,
            **self._settings(),
        }

    def headers(self) -> dict[str, str]:
        """The protocol's own headers."""
        return {}

    def _extra_body(self) -> Mapping[str, Any]:
        return self.options.extra_body

    def _omits_stale_thinking(self) -> bool:
        return self.dialect.stale_thinking == "omit"

    @abstractmethod
    def _settings(self) -> Json:
        """The protocol's own fields. Those that are None are left out."""

    @abstractmethod
    def _tool(self, tool: ToolSchema) -> Json: ...

    @abstractmethod
    def _choice(self, mode: Mode, allowed: Sequence[str]) -> Json | str:
        """The value of `tool_choice`."""

    def _offer(self, request: Request, prompts: list[Message]) -> Offer:
        return in_phase(request, prompts, self.dialect, self.options)

    @abstractmethod
    def _system(self, prompt: str) -> tuple[Json, list[Json]]:
        """The system prompt, as fields of the request or as the first entries of its history."""

    @abstractmethod
    def _turn(self, turn: Turn) -> list[Json]: ...

    def encode(self, request: Request) -> bytes:
        if self.dialect.alternates:
            turns = alternating(request.messages, system_role=self.dialect.system_role)
            request = evolve(request, messages=turns)
        memo: _Memo = request.cache.get(self) or request.cache.setdefault(self, _Memo())
        prompts = list(itertools.takewhile(_is_system, request.messages))
        messages, omits = request.messages[len(prompts) :], self._omits_stale_thinking()
        if request.all_tools or request.must_call:
            offer = self._offer(request, prompts)
        else:
            offer = Offer(prompts, tuple(request.tools))
        if omits and not memo.offer.notes.items() <= offer.notes.items():
            memo = request.cache[self] = _Memo()
        if not (memo.head and memo.offer == offer and _same(memo.offer.tools, offer.tools)):
            head = self._head(offer)
            if omits and head != memo.head:
                memo = request.cache[self] = _Memo()
            memo.head = head
        # Only the reply to the last request is known to have been made for what precedes it here.
        fresh = len(memo.messages) if _forget_changes(memo, messages) and memo.messages else None
        start = memo.ends[-1] if memo.ends else 0
        for end in range(start + 1, len(messages) + 1):
            if end == len(messages) or messages[end].role == "assistant":
                turn = self._prepare(messages[start:end], memo.taken, omits and start != fresh)
                entries = encode(self._turn(turn))[1:-1]
                memo.parts.append(entries and b"," + entries)
                memo.ids.append([call.id for call in turn.calls])
                memo.ends.append(start := end)
        memo.messages, memo.offer, parts = messages, offer, memo.parts
        if notes := offer.notes:
            parts = [part + notes.get(end, b"") for end, part in zip(memo.ends, parts, strict=True)]
        return _joined(memo.head, parts)

    def _head(self, offer: Offer) -> bytes:
        system, entries = self._system(prompt) if (prompt := offer.prompt) else ({}, [])
        extra = {key: each for key, each in self._extra_body().items() if key not in offer.left_out}
        offered = [
            self._tool(evolve(each, parameters=schemas.acceptable(each.parameters)))
            | ({"defer_loading": True} if each.name in offer.deferred else {})
            for each in offer.tools
        ]
        offered += extra.pop("tools", ())
        fields = {**self._fixed, "tools": offered or None, **system}
        for name, value in extra.items():
            ours = fields.get(name)
            both = isinstance(ours, dict) and isinstance(value, dict)
            fields[name] = _without_none(ours | value) if both else value
        mode, limited = offer.mode, self.dialect.forced_calls == "without_budget"
        if mode == "required" and limited and has_thinking_budget(fields, self.dialect):
            mode = "auto"
        if mode != "auto" or offer.allowed:
            fields.setdefault("tool_choice", self._choice(mode, offer.allowed))
        # A small model would try to do the whole task with the only tool that it sees.
        if mode == "required" and len(offered) == 1 and self.dialect.single_calls:
            fields = {**self.ONE_CALL, **fields}
        return b'%s,"%s":%s' % (
            encode(_without_none(fields))[:-1],
            self.HISTORY_FIELD,
            encode(entries)[:-1],
        )

    def _prepare(self, messages: Sequence[Message], taken: set[str], stale: bool) -> Turn:
        reply = messages[0] if messages[0].role == "assistant" else None
        calls: list[ToolCall] = []
        waiting: dict[str, list[str]] = {}
        if not self.dialect.unique_ids:
            taken = set()
        for call in reply.tool_calls if reply else ():
            sent = self._wire_id(call.id, taken)
            waiting.setdefault(call.id, []).append(sent)
            name = _NOT_IN_A_NAME.sub("_", call.name[:128]) or "unnamed"
            calls.append(ToolCall(sent, name, _valid_arguments(call.arguments)))
        results, inputs = [], []
        for message in messages[bool(reply) :]:
            if message.role == "tool":
                if message.images and not self.dialect.tool_images:
                    text = f"{message.content}\n{_NO_IMAGE}".lstrip("\n")
                    message = evolve(message, content=text, images=())
                ids = waiting.get(message.tool_call_id)
                results.append((ids.pop(0) if ids else message.tool_call_id, message))
            else:
                inputs.append(message)
        native = reply.native if reply else None
        own = native.data if native and native.origin == self.origin else None
        return Turn(reply, own, calls, results, inputs, stale)

    def _wire_id(self, stored: str, taken: set[str]) -> str:
        """An id that the server accepts. It is the same in every request with this history."""
        sent = stored
        while sent in taken or not self._is_valid_id(sent):
            seed = f"{len(taken)} {sent}".encode(errors="replace")
            sent = hashlib.sha256(seed).hexdigest()[:9]  # which every dialect accepts
        taken.add(sent)
        return sent


def _joined(head: bytes, parts: list[bytes]) -> bytes:
    """The whole body, joined once: it is large, and each copy takes new memory at every turn."""
    pieces = [head, *filter(None, parts), b"]}"]
    if head.endswith(b"["):
        pieces[1] = pieces[1].removeprefix(b",")
    return b"".join(pieces)


def _forget_changes(memo: _Memo, messages: Sequence[Message]) -> bool:
    """Drop the turns from the first that has changed. True if messages were only added."""
    shared = min(len(memo.messages), len(messages))
    changes = map(operator.is_not, memo.messages, messages)
    kept = next(itertools.compress(itertools.count(), changes), shared)
    extended = kept == len(memo.messages)
    if kept < len(messages) and messages[kept].role != "assistant":
        kept -= 1  # the turn before has grown
    while memo.ends and memo.ends[-1] > kept:
        memo.ends.pop()
        memo.parts.pop()
        memo.taken.difference_update(memo.ids.pop())
    return extended


def _is_system(message: Message) -> bool:
    return message.role == "system"


def _same(known: Sequence[ToolSchema], tools: Sequence[ToolSchema]) -> bool:
    return len(known) == len(tools) and all(map(operator.is_, known, tools))


def _without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _valid_arguments(text: str) -> str:
    """The arguments, or {} if they are no JSON, for which some servers refuse the request."""
    try:
        return text if arguments.parse(text) else "{}"
    except arguments.UnparseableError:
        return "{}"
