"""The context that a running tool can take as a parameter."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, cast

from attrs import field, frozen

from fsm_agent.conversation.messages import ToolCall
from fsm_agent.support.signal import CancelSignal

if TYPE_CHECKING:
    from typing import Any

    from typing_extensions import TypeVar

    State = TypeVar("State", default=Any)  # so that a bare ToolContext passes a strict checker
else:
    from typing import TypeVar

    State = TypeVar("State")


def _ignore(message: str) -> None:
    pass


@frozen
class ToolContext(Generic[State]):
    """Given to the parameter that is annotated with it, which the model never sees.

    `signal` is raised when this call times out or is cancelled. `state` is the embedder's own
    object. `progress` tells the run's listeners how far the tool is.
    """

    call: ToolCall = field(default=ToolCall("", ""))
    signal: CancelSignal = field(factory=CancelSignal)
    state: State = field(default=cast(State, None), repr=False)
    progress: Callable[[str], None] = field(default=_ignore, repr=False)
