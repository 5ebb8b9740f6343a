"""The user's code and objects that one run works with."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

from attrs import define, field

from fsm_agent.conversation.history import Input
from fsm_agent.conversation.messages import ToolCall
from fsm_agent.providers.model import Model
from fsm_agent.result import ParsedCall
from fsm_agent.runtime.crowd import Pace
from fsm_agent.runtime.hook_chain import Methods
from fsm_agent.runtime.tracing import Tracer
from fsm_agent.tools import Toolbox, ToolSource
from fsm_agent.tools.answers import AnswerType
from fsm_agent.tools.toolbox import Prepared

# True approves, False denies, text denies with that reason, and None leaves the call waiting.
Decision = bool | str | None
Approver = Callable[[ParsedCall], Decision | Awaitable[Decision]]

Batch = Input | Iterable[Input] | None
Source = Callable[[], Batch | Awaitable[Batch]]


class Secrets:
    """The keys to blank in a run, longest first. The model may renew its own at any time."""

    def __init__(self, model: Model, others: tuple[str, ...]) -> None:
        self._model, self._others = model, others

    def __iter__(self) -> Iterator[str]:
        keys = {*self._others, *getattr(self._model, "secrets", ())} - {""}
        return iter(sorted(keys, key=len, reverse=True))


@define(kw_only=True)
class Kit:
    model: Model
    toolbox: Toolbox  # grows once, when the tool sources have connected
    tool_sources: tuple[ToolSource, ...]
    tool_places: asyncio.Semaphore | None  # shared by the runs of one agent
    pace: Pace = field(factory=Pace)
    hooks: Methods
    hook_timeout: float
    answer: AnswerType[Any] | None
    approve: Approver | None
    steering_source: Source | None
    follow_up_source: Source | None
    state: Any
    tracer: Tracer
    # Whether an agent above this one has ended. Its cancel is then on the way, but takes a while.
    is_orphaned: Callable[[], bool] = lambda: False
    secrets: Secrets
    prepared: dict[ToolCall, Prepared] = field(factory=dict)  # the open calls of the last reply
