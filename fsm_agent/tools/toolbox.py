"""The tools of a run: which calls are valid, and running one to exactly one result."""

import asyncio
import itertools
import logging
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import msgspec

from fsm_agent.conversation import arguments
from fsm_agent.conversation.messages import ToolCall, ToolSchema
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import clip, describe, preview, suggestion
from fsm_agent.tools.context import ToolContext
from fsm_agent.tools.results import ToolError, ToolResult, causes, result_of
from fsm_agent.tools.tool import MAX_NAME, FunctionTool, Tool, legal_name, tool

GRACE_SECONDS = 0.05  # how long a cancelled tool is waited for
CLEAN_UP_SECONDS = 5.0  # how long it may then go on alone, before it is cancelled again

_log = logging.getLogger(__name__)
_abandoned: set[asyncio.Task[ToolResult]] = set()  # the event loop holds its tasks only weakly


class Toolbox:
    """Tools by name. It does not change, so runs can share it."""

    def __init__(self, tools: Iterable[Tool | Callable[..., Any]]) -> None:
        named: dict[str, Tool] = {}
        for each in map(_usable, tools):
            if each.name in named:
                raise ConfigError(
                    f'Two tools are named {each.name!r}. Rename one: tool(function, name="...").'
                )
            named[each.name] = each
        self.tools: Mapping[str, Tool] = types.MappingProxyType(named)
        self.schemas: tuple[ToolSchema, ...] = tuple(each.schema for each in named.values())
        self.secrets = tuple(key for each in named.values() for key in each.secrets)
        notes = dict.fromkeys(each.instructions for each in named.values() if each.instructions)
        self.instructions = "\n\n".join(notes)

    def extended(self, more: Iterable[Tool]) -> "Toolbox":
        """These tools and more. A newcomer whose name is taken becomes `source_name`."""
        more = list(more)
        named = dict(self.tools)
        taken = {*named, *(each.name for each in more)}
        for each in more:
            if each.name in named:
                each = tool(each, name=_free_name(each, taken))
                taken.add(each.name)
            named[each.name] = each
        return Toolbox(named.values())

    def check(self, call: ToolCall, *, offered: Collection[str] | None = None) -> str | None:
        """None if the call may run, else the error result that tells the model what to change."""
        try:
            self._validated(call, offered)
        except ToolError as error:
            return _failure(str(error)).content
        return None

    async def run(
        self, call: ToolCall, context: ToolContext, *, unless: Callable[[], bool] = lambda: False
    ) -> ToolResult:
        """The call's result, whatever the tool does. Only a cancellation gets through.

        `unless` is asked at the last moment, and can still keep the tool from starting.
        """
        try:
            chosen, values = self._validated(call, None)
        except ToolError as error:
            return _failure(str(error))
        # A task of its own, so that a tool that ignores cancellation can be left behind.
        task = asyncio.create_task(_outcome(chosen, values, context, unless))
        try:
            await asyncio.sleep(0)  # a tool that never waits is done by now, and needs no timer
            if not task.done():
                await asyncio.wait((task,), timeout=chosen.timeout or None)
        except BaseException:
            await _stop(task, context)
            raise
        if task.done():
            return _failure(f"{chosen.name} was cancelled.") if task.cancelled() else task.result()
        await _stop(task, context)
        return _failure(
            f"{chosen.name} timed out after {chosen.timeout:g} s, and may have done part of its"
            f" work. Try a smaller step or another way.{_last_words(task)}"
        )

    def _validated(
        self, call: ToolCall, offered: Collection[str] | None
    ) -> tuple[Tool, dict[str, Any]]:
        chosen = self.tools.get(call.name)
        if chosen is None or (offered is not None and call.name not in offered):
            known = [name for name in self.tools if offered is None or name in offered]
            hint = suggestion(call.name, known) or " No tools are available."
            raise ToolError(f"unknown tool {preview(call.name)!r}.{hint}")
        try:
            return chosen, chosen.validate(arguments.parse(call.arguments))
        except arguments.UnparseableError as error:
            cause = f"the arguments of {chosen.name} {error}"
        except (Exception, SystemExit) as error:
            reason = str(error) if isinstance(error, ValueError) else describe(error)
            cause = f"invalid arguments for {chosen.name}: {clip(reason, 2_000)}"
        expected = msgspec.json.encode(chosen.schema.parameters, enc_hook=str).decode()
        stop = "" if cause.endswith((".", "?")) else "."
        raise ToolError(
            f"{cause}{stop} Call it with a JSON object that fits {clip(expected, 2_000)}"
        )


def _usable(candidate: Tool | Callable[..., Any]) -> Tool:
    made = candidate if isinstance(candidate, Tool) else tool(candidate)
    if isinstance(made, FunctionTool) and made.signature.needs_instance:
        raise ConfigError(f"{made.name} is a method: take it from an instance, not from its class.")
    return made


def _free_name(newcomer: Tool, taken: Collection[str]) -> str:
    stem = legal_name(f"{newcomer.source}_{newcomer.name}" if newcomer.source else newcomer.name)
    numbered = (f"{stem[: MAX_NAME - 6]}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)


def _failure(message: str) -> ToolResult:
    return result_of(ToolResult(f"Error: {message.removeprefix('Error: ')}", is_error=True))


async def _outcome(
    chosen: Tool, values: dict[str, Any], context: ToolContext, unless: Callable[[], bool]
) -> ToolResult:
    if unless():
        raise asyncio.CancelledError
    try:
        return result_of(await chosen.execute(values, context))
    except ToolError as error:
        return _failure(str(error))
    except (asyncio.CancelledError, KeyboardInterrupt):
        raise
    except BaseException as error:
        _log.debug("The tool %s raised %s", chosen.name, type(error).__name__)
        return _failure("; ".join(map(describe, causes(error))))


def _last_words(task: asyncio.Task[ToolResult]) -> str:
    """The notes that a tool added to its cancellation, such as a command's output so far."""
    try:
        if task.cancelled():
            task.result()
    except asyncio.CancelledError as cancellation:
        return "".join(f"\n{note}" for note in getattr(cancellation, "__notes__", ()))
    return ""


async def _stop(task: asyncio.Task[ToolResult], context: ToolContext) -> None:
    task.cancel()
    try:
        context.signal.cancel()
    except Exception as error:
        _log.warning("A listener to a tool's signal raised %s", type(error).__name__)
    try:
        await asyncio.wait((task,), timeout=GRACE_SECONDS)
    finally:
        if not task.done():
            again = task.get_loop().call_later(CLEAN_UP_SECONDS, task.cancel)
            _abandoned.add(task)
            task.add_done_callback(_abandoned.discard)
            task.add_done_callback(lambda _: again.cancel())
