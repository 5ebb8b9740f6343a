"""The model, tools, hooks and callbacks that one run uses, and connecting to them."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from contextvars import ContextVar
from typing import Any

from attrs import define, field, frozen

from fsm_agent.conversation.history import Input
from fsm_agent.conversation.messages import ToolCall, Usage
from fsm_agent.core.policies import unknown_names
from fsm_agent.core.settings import Settings
from fsm_agent.errors import ConfigError
from fsm_agent.providers.model import Model
from fsm_agent.providers.prices import Price
from fsm_agent.result import ParsedCall
from fsm_agent.rules.facts import Facts
from fsm_agent.rules.names import check_names
from fsm_agent.runtime.entries import Child
from fsm_agent.runtime.hooks import HookChain, Methods
from fsm_agent.runtime.lineup import Lineup
from fsm_agent.runtime.listeners import Tracer
from fsm_agent.runtime.loop import Reporter
from fsm_agent.runtime.state import RunState
from fsm_agent.runtime.timing import Pace
from fsm_agent.support.patterns import Timer
from fsm_agent.support.text import suggestion
from fsm_agent.tools import Tool, Toolbox, ToolSource
from fsm_agent.tools.answers import AnswerType
from fsm_agent.tools.toolbox import Prepared

MAX_DEPTH = 4


class Secrets:
    """The keys to blank in a run, longest first. A model may renew its own at any time.

    A run and its sub-agents share their models, so each blanks the keys of all.
    """

    def __init__(
        self, models: Iterable[Model], fixed: Iterable[str], parent: "Secrets | None"
    ) -> None:
        self._fixed: set[str] = {*fixed, *(parent._fixed if parent else ())}
        self._models: dict[int, Model] = parent._models if parent else {}
        self._models.update({id(each): each for each in models})

    def __iter__(self) -> Iterator[str]:
        live = (getattr(model, "secrets", ()) for model in list(self._models.values()))
        return iter(sorted(self._fixed.union(*live) - {""}, key=len, reverse=True))


async def _nothing() -> None:
    pass


@frozen
class ParentRun:
    """What a sub-agent inherits from the call that started it."""

    depth: int = 0  # how many agents are above
    allowance: int | None = None  # its share of the parent's tokens, if the parent has a budget
    spend: Callable[[Usage], None] = lambda usage: None
    has_ended: Callable[[], bool] = lambda: False  # the parent, or an agent above that
    secrets: Secrets | None = None
    # Each run above that has rules, with the slots of the calls that lead down from it: "2/".
    ruled_by: tuple[tuple["Work", str], ...] = ()
    said: str | None = None  # by a person, to the topmost run
    dollars: float | None = None  # its share of the parent's, if the parent has a budget
    prices: Mapping[str, Price] = field(factory=dict)
    needs_prices: bool = False  # an agent above limits dollars
    make_durable: Callable[[], Awaitable[None]] = _nothing  # the journals above
    confirm: Callable[[], Awaitable[None]] | None = None  # as in `Resources`
    pause: Callable[[Child], None] | None = None  # if every spec above lets a sub-agent pause
    # If it had paused: its journal, the decisions on its calls, and those of them that were
    # approved for the topmost run, which alone can answer for the rules of every agent.
    lines: Sequence[str] = ()
    decisions: Mapping[str, bool | str] = field(factory=dict)
    approved: Collection[str] = ()


NO_PARENT = ParentRun()
PARENT_RUN = ContextVar("fsm_agent_parent_run", default=NO_PARENT)


# True approves, False denies, text denies with that reason, and None leaves the call waiting.
Decision = bool | str | None
Approver = Callable[[ParsedCall], Decision | Awaitable[Decision]]

Batch = Input | Iterable[Input] | None
Source = Callable[[], Batch | Awaitable[Batch]]


@define(kw_only=True)
class Resources:
    """What one run uses that is not in its journal."""

    lineup: Lineup
    prices: Mapping[str, Price]  # those that this agent, or one above, was given
    toolbox: Toolbox  # grows once, when the tool sources have connected
    tool_sources: tuple[ToolSource, ...]
    tool_places: asyncio.Semaphore | None  # shared by the runs of one agent
    pace: Pace = field(factory=Pace)
    hooks: Methods
    hook_timeout: float
    answer: AnswerType[Any] | None
    check_output: Callable[[Any], object] | None = None
    approve: Approver | None
    steering_source: Source | None
    follow_up_source: Source | None
    state: Any
    tracer: Tracer
    # Whether an agent above this one has ended. Its cancel is then on the way, but takes a while.
    is_orphaned: Callable[[], bool] = lambda: False
    secrets: Secrets
    timer: Timer = field(factory=Timer)  # for the patterns, anew at each reply
    cache: dict[Any, Any] = field(factory=dict)  # for the provider: see `Request`
    prepared: dict[ToolCall, Prepared] = field(factory=dict)  # the open calls of the last reply
    parent: ParentRun = NO_PARENT
    # In a store: saves the steps so far, and raises if the conversation is no longer held.
    confirm: Callable[[], Awaitable[None]] | None = None
    asked_before: Collection[str] = ()  # the ids that awaited approval in earlier runs
    once_started: dict[str, tuple[int, int]] = field(factory=dict)  # their operations and slots
    facts: dict[str, list[Facts]] = field(factory=dict)  # of the calls between verdict and result


class Work:
    """What a handler gets. It reads the run, and changes it only by reporting entries."""

    def __init__(self, run: RunState, resources: Resources, reporter: Reporter) -> None:
        self.run, self.resources, self.reporter = run, resources, reporter
        self.hooks = HookChain(
            resources.hooks,
            run,
            reporter,
            resources.state,
            resources.hook_timeout,
            resources.secrets,
        )
        self.charge: Callable[[], Usage | None] = lambda: None  # for a model call that is cut short


async def connect(
    run: RunState,
    resources: Resources,
    *,
    loaded: Callable[[], None],
    ready: Callable[[], None],
    release: asyncio.Event,
) -> None:
    """Load the model and connect the tool sources, then disconnect, in this task, at `release`."""
    models = {id(each.model): each.model for each in resources.lineup}
    for model in models.values():
        if prepare := getattr(model, "prepare", None):
            await prepare()
    loaded()
    # A resumed run may start a tool before any request, and that tool could print the key.
    for model in models.values() if run.control.slots else ():
        if learn_key := getattr(model, "learn_key", None):
            await learn_key()
    async with AsyncExitStack() as stack:
        found: list[Tool] = []
        for source in resources.tool_sources:
            found += await stack.enter_async_context(source.connect())
        resources.toolbox = resources.toolbox.extended(found) if found else resources.toolbox
        try:
            check_tools(run.settings, run, resources.toolbox)
            if not release.is_set():  # else a source went on connecting after the run had ended
                ready()
        except ConfigError:
            await stack.aclose()  # first, so that no source can wrap the error in its own
            raise
        await release.wait()


def check_tools(settings: Settings, run: RunState, toolbox: Toolbox) -> None:
    """Raise `ConfigError` if a guard or an open call names a tool or argument that is missing."""
    for book in settings.rulebooks:
        if book.cache.get(check_tools) is not toolbox:
            reached = {name: None for each in toolbox.tools.values() for name in each.reaches}
            check_names(book, {k: _arguments(each) for k, each in toolbox.tools.items()} | reached)
            book.cache[check_tools] = toolbox
    policies = settings.policies
    for complaint in unknown_names(policies, toolbox.tools):
        raise ConfigError(complaint[0].upper() + complaint[1:])
    for policy in policies:
        names = _arguments(toolbox.tools[policy.tool])
        for name in policy.arguments:
            if names is not None and name not in names:
                raise ConfigError(
                    f"A policy names the argument {name!r}, which {policy.tool} does not "
                    f"have.{suggestion(name, names)}"
                )
    for slot in run.control.slots:
        if slot.call.valid and not slot.answered and slot.call.tool not in toolbox.tools:
            raise ConfigError(
                f"The run has an open call of {slot.call.tool!r}, and this agent has no such tool."
            )


def _arguments(tool: Tool) -> Collection[str] | None:
    """The names of a tool's arguments, or None if it takes any."""
    schema = tool.schema.parameters
    return None if schema.get("additionalProperties") else schema.get("properties")
