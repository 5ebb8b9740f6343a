"""The interface of a model: the request, the chunks of a reply, and the error."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal, Protocol

from attrs import field, frozen

from fsm_agent.conversation.messages import Message, ToolSchema, Usage
from fsm_agent.errors import FsmAgentError

Finish = Literal["stop", "length", "refused", "continue"]
Fault = Literal["retry", "context_overflow", "repetition", "fatal"]


@frozen
class Request:
    """One model call. A system prompt is the first message.

    `cache` is the provider's to fill. It lasts for one run, in which a message that has not
    changed is the same object from call to call, so that it need be encoded only once.

    Under phases, `tools` are those on offer now, and `all_tools` those of every phase, in a fixed
    order. `must_call` asks for a reply with a call. The loop enforces both, so a model may ignore
    `all_tools` and `must_call`.
    """

    messages: Sequence[Message]
    tools: Sequence[ToolSchema] = ()
    cache: dict[Any, Any] = field(factory=dict, eq=False, repr=False)
    all_tools: Sequence[ToolSchema] = field(default=(), kw_only=True, repr=False)
    must_call: bool = field(default=False, kw_only=True)


@frozen
class TextDelta:
    """More of the reply's visible text."""

    text: str


@frozen
class ReasoningDelta:
    """More of the model's reasoning, which is no part of the answer."""

    text: str


@frozen
class Progress:
    """The stream is still active. `characters` counts other output, such as tool arguments."""

    characters: int = 0


@frozen
class Reply:
    """The whole reply. `finish` is "stop" also where it has calls; "continue" asks to go on."""

    message: Message
    finish: Finish = "stop"
    usage: Usage | None = None
    model: str = field(default="", eq=False)  # the provider's name for the model that answered
    id: str = field(default="", eq=False)  # the provider's id for this reply


Chunk = TextDelta | ReasoningDelta | Progress | Reply


def deltas(reasoning: str, text: str) -> list[TextDelta | ReasoningDelta]:
    """A delta for each of the two that is not empty."""
    first: list[TextDelta | ReasoningDelta] = [ReasoningDelta(reasoning)] if reasoning else []
    return [*first, TextDelta(text)] if text else first


class ModelError(FsmAgentError):
    """A failed model call.

    `kind` says what could help: waiting, a shorter request, telling the model that its reply kept
    repeating itself, or nothing.
    """

    def __init__(
        self,
        message: str,
        kind: Fault = "fatal",
        *,
        status: int | None = None,
        request_id: str | None = None,
        retry_after: float | None = None,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message)
        self.kind: Fault = kind
        self.status = status
        self.request_id = request_id
        self.retry_after = retry_after
        self.usage = usage


class Model(Protocol):
    """A provider. One object may serve many runs at once, on more than one event loop.

    It may also have `name` ("provider/model", for journals and traces), `secrets` (strings to keep
    out of journals and errors, which may change during a run) and `async def prepare()`, which is
    awaited before each run's clock starts and may raise `ConfigError`.
    """

    def stream(self, request: Request) -> AsyncIterator[Chunk]:
        """Yield deltas and then one `Reply`, or raise `ModelError`.

        Never retry: the machine does. Any other exception is fatal. A stream that ends with no
        `Reply` counts as dropped. The loop may cancel or close the stream at any point.
        """
        ...
