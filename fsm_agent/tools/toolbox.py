"""Holds the tools of a run, validates calls to them, and runs each call to one result."""

import asyncio
import itertools
import json
import logging
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import msgspec
from attrs import evolve, frozen

from fsm_agent.conversation import arguments
from fsm_agent.conversation.messages import ToolCall, ToolSchema
from fsm_agent.conversation.names import bare_name
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import clip, describe, encodable, preview, suggestion
from fsm_agent.tools.context import ToolContext
from fsm_agent.tools.json_values import as_json
from fsm_agent.tools.repairs import repaired
from fsm_agent.tools.results import ToolError, ToolResult, causes, result_of
from fsm_agent.tools.tool import MAX_NAME, FunctionTool, Tool, legal_name, tool

GRACE_SECONDS = 0.05  # how long a cancelled tool is waited for
CLEAN_UP_SECONDS = 5.0  # how long it may then go on alone, before it is cancelled again

_log = logging.getLogger(__name__)
_abandoned: set[asyncio.Task[ToolResult]] = set()  # the event loop holds its tasks only weakly


@frozen(eq=False)
class Prepared:
    """A valid call: its arguments after any repair, and the values that its tool gets."""

    tool: Tool
    written: dict[str, Any]
    values: dict[str, Any]

    def changes(self) -> dict[str, Any]:
        """The arguments that validation added or changed, as JSON data."""
        properties = self.tool.schema.parameters.get("properties") or {}
        defaults = {  # a tool that was made from a schema may apply these itself
            name: schema["default"]
            for name, schema in properties.items()
            if isinstance(schema, dict) and "default" in schema and name not in self.written
        }
        return {
            name: value
            for name, value in (defaults | as_json(self.values, self.written)).items()
            if name not in self.written or not same_json(value, self.written[name])
        }


def same_json(one: object, other: object) -> bool:
    """Unlike `==`, this tells 1 from 1.0 and true."""
    return one is other or json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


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
        self.need_approval = tuple(name for name, each in named.items() if each.approval)
        notes = dict.fromkeys(each.instructions for each in named.values() if each.instructions)
        self.instructions = "\n\n".join(notes)

    def extended(self, more: Iterable[Tool]) -> "Toolbox":
        """These tools and more. An added tool whose name is taken becomes `source_name`."""
        more = list(more)
        named = dict(self.tools)
        taken = {*named, *(each.name for each in more)}
        for each in more:
            if each.name in named:
                each = tool(each, name=_free_name(each, taken))
                taken.add(each.name)
            named[each.name] = each
        return Toolbox(named.values())

    def repair(
        self, call: ToolCall, offered: Collection[str] | None = None
    ) -> tuple[ToolCall, Prepared | str]:
        """The call with the repairs that have one meaning, and what `check` makes of that."""
        chosen = self.tools.get(call.name) or self.tools.get(bare_name(call.name))
        if chosen is None or chosen.strict or (offered is not None and chosen.name not in offered):
            return call, self.check(call, offered)
        if chosen.name != call.name:
            call = evolve(call, name=chosen.name)
        # A tool that was made from a schema may let pass what its schema rules out.
        first = self.check(call) if isinstance(chosen, FunctionTool) else None
        if isinstance(first, Prepared):
            return call, first
        if (text := repaired(call.arguments, chosen.schema.parameters)) is call.arguments:
            return call, first or self.check(call)
        second = self.check(mended := evolve(call, arguments=text))
        if isinstance(second, Prepared):
            return mended, second
        first = first or self.check(call)
        return call, first if isinstance(first, Prepared) else second

    def prepare(self, call: ToolCall, *, offered: Collection[str] | None = None) -> Prepared | str:
        """The call ready to run, or else the error result that tells the model what to change."""
        return self.repair(call, offered)[1]

    def check(self, call: ToolCall, offered: Collection[str] | None = None) -> Prepared | str:
        """Like `prepare`, but nothing is repaired."""
        chosen = self.tools.get(call.name)
        if chosen is None or (offered is not None and call.name not in offered):
            known = [name for name in self.tools if offered is None or name in offered]
            hint = suggestion(call.name, known) or " No tools are available."
            return result_of(f"Error: unknown tool {preview(call.name)!r}.{hint}").content
        try:
            given = arguments.parse_for_tool(call.arguments)
            # `written` shares no list or dict with `given`, which a validator may change.
            is_flat = {dict, list}.isdisjoint(map(type, given.values()))
            written = dict(given) if is_flat else arguments.parse(call.arguments)
            return Prepared(chosen, written, chosen.validate(given))
        except arguments.UnparseableError as error:
            cause = f"the arguments of {chosen.name} {error}"
        except (Exception, SystemExit) as error:
            reason = str(error) if isinstance(error, ValueError) else describe(error)
            cause = f"invalid arguments for {chosen.name}: {clip(reason, 2_000)}"
        expected = clip(msgspec.json.encode(chosen.schema.parameters, enc_hook=str).decode(), 2_000)
        stop = "" if cause.endswith((".", "?")) else "."
        return encodable(f"Error: {cause}{stop} Call it with a JSON object that fits {expected}")

    async def run(
        self,
        call: Prepared,
        context: ToolContext,
        *,
        read: Callable[[object], ToolResult] = result_of,
        unless: Callable[[], bool] = lambda: False,
    ) -> ToolResult:
        """Run a call to a result, whatever the tool does. Only a cancellation is raised.

        `read` makes a result of the tool's value. If `unless()` is true at the last moment, the
        tool is not started.
        """
        chosen = call.tool
        # A task of its own, so that a tool that ignores cancellation can be left behind.
        task = asyncio.create_task(_outcome(call, context, read, unless))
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
        return read(
            _failure(
                f"{chosen.name} timed out after {chosen.timeout:g} s, and may have done part of its"
                f" work. Try a smaller step or another way.{_cancellation_notes(task)}"
            )
        )


def _usable(candidate: Tool | Callable[..., Any]) -> Tool:
    made = candidate if isinstance(candidate, Tool) else tool(candidate)
    if isinstance(made, FunctionTool) and made.signature.needs_instance:
        raise ConfigError(f"{made.name} is a method: take it from an instance, not from its class.")
    return made


def _free_name(added: Tool, taken: Collection[str]) -> str:
    stem = legal_name(f"{added.source}_{added.name}" if added.source else added.name)
    numbered = (f"{stem[: MAX_NAME - 6]}_{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)


def _failure(message: str) -> ToolResult:
    return ToolResult(f"Error: {message.removeprefix('Error: ')}", is_error=True)


async def _outcome(
    call: Prepared,
    context: ToolContext,
    read: Callable[[object], ToolResult],
    unless: Callable[[], bool],
) -> ToolResult:
    if unless():
        raise asyncio.CancelledError
    try:
        return read(await call.tool.execute(call.values, context))
    except ToolError as error:
        return read(_failure(str(error)))
    except (asyncio.CancelledError, KeyboardInterrupt):
        raise
    except BaseException as error:
        _log.debug("The tool %s raised %s", call.tool.name, type(error).__name__)
        return read(_failure("; ".join(map(describe, causes(error)))))


def _cancellation_notes(task: asyncio.Task[ToolResult]) -> str:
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
