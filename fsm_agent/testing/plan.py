"""A script for one run: replies, outside input and crashes. Times are virtual seconds."""

from typing import Literal

from attrs import frozen

from fsm_agent.conversation.messages import ToolCall, Usage
from fsm_agent.core.budgets import Limits
from fsm_agent.providers.model import Fault, Finish

Action = Literal[
    "steer",
    "follow_up",
    "clear",
    "cancel",
    "cancel_after_turn",
    "cancel_retry",
    "retry_off",
    "retry_on",
]


@frozen
class Attempt:
    """The model's answer to one request. `delay` passes before each piece of it.

    A `fault` strikes once the text and the calls have streamed: with neither, before the stream.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    finish: Finish = "stop"
    usage: Usage | None = None
    fault: Fault | None = None
    retry_after: float | None = None
    delay: float = 0


@frozen
class Move:
    """What the embedder does `after` so many events, then `delay`, then `ticks` of the loop."""

    action: Action
    after: int = 0
    delay: float = 0
    ticks: int = 0
    text: str = "And one more thing."


@frozen
class Plan:
    """One run. Once the `attempts` are used up, the model gives the `answer`.

    `decisions` answer the requests for approval in turn, as an `approve` callback would; None
    pauses the run, which is then resumed. Any further request is approved. `tool_delays` hold back
    the results of the executions in turn. At each of `crashes` the run dies with that many steps in
    its journal, and is resumed. `limits` stand in for the agent's. The attempts go on across
    fallback models. `summaries` answer the requests for a summary in turn; any further one gets a
    short text.
    """

    attempts: tuple[Attempt, ...] = ()
    moves: tuple[Move, ...] = ()
    decisions: tuple[bool | str | None, ...] = ()
    tool_delays: tuple[float, ...] = ()
    crashes: tuple[int, ...] = ()
    limits: Limits | None = None
    prompt: str = "Go."
    answer: str = "Done."
    summaries: tuple[Attempt, ...] = ()
