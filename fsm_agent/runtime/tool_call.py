"""One tool call, from the hooks before it to `tool_done` or `amended`."""

import asyncio
import contextlib
import logging
from typing import Literal

import msgspec
from attrs import evolve

from fsm_agent import events as news
from fsm_agent.conversation import arguments, wording
from fsm_agent.conversation.messages import Message, Usage
from fsm_agent.core import events
from fsm_agent.core.effects import StartTool
from fsm_agent.hooks import ToolCallContext, ToolResultContext
from fsm_agent.runtime import facts
from fsm_agent.runtime.entries import Entry
from fsm_agent.runtime.hook_chain import HookChain
from fsm_agent.runtime.journal_format import BLANK
from fsm_agent.runtime.kit import Kit
from fsm_agent.runtime.lineage import LINEAGE, Lineage
from fsm_agent.runtime.port import Port
from fsm_agent.runtime.state import RunState
from fsm_agent.support.signal import CancelSignal
from fsm_agent.support.text import redact
from fsm_agent.tools import ToolContext, ToolResult, result_of

_log = logging.getLogger(__name__)


class ToolCallRun:
    def __init__(
        self, effect: StartTool, run: RunState, kit: Kit, hooks: HookChain, port: Port
    ) -> None:
        self._effect, self._run, self._kit, self._hooks, self._port = effect, run, kit, hooks, port
        self._call = run.record.calls[effect.slot]
        self._tool = kit.toolbox.tools[self._call.name]

    async def perform(self) -> None:
        if BLANK in self._call.arguments:  # read back from a journal, and so no longer as written
            return self._post(self._denied(wording.denied("a key in its arguments was lost.")))
        result = None
        if self._hooks.has("before_tool_execution") and not self._effect.amended:
            context = ToolCallContext(self._run.parsed_call(self._effect.slot))
            stop, error = await self._hooks.round("before_tool_execution", context)
            if entry := self._instead_of_running(context, stop, error):
                return self._post(entry, stop)
            result = context._response
        with self._kit.tracer.tool_call(self._call) as trace:
            result, halt = await self._vetted(self._without_keys(result or await self._execute()))
            trace(result)
        self._post(self._done(result), halt)

    async def _vetted(self, result: ToolResult) -> tuple[ToolResult, Entry | None]:
        if not self._hooks.has("after_tool_execution"):
            return result, None
        context = ToolResultContext(self._run.parsed_call(self._effect.slot), result)
        halt = await self._hooks.call("after_tool_execution", context)
        if halt is not None and isinstance(halt.event, events.HookFailed):
            return ToolResult(wording.WITHHELD, is_error=True), halt
        return context.result, halt

    def _instead_of_running(
        self, context: ToolCallContext, stop: Entry | None, error: BaseException | None
    ) -> Entry | None:
        if error is not None:
            cause = self._hooks.quote(error)
            _log.warning("The hook before_tool_execution failed, so the call is denied: %s", cause)
            return self._denied(wording.denied(f"a check failed ({cause})."))
        if context._denial is not None:
            return self._denied(wording.denied(context._denial))
        if stop is not None:
            return self._denied(wording.NOT_STARTED)
        return self._amendment(context) if context._response is None else None

    def _amendment(self, context: ToolCallContext) -> Entry | None:
        try:
            text = msgspec.json.encode(context.arguments, enc_hook=str).decode()
        except (TypeError, ValueError, RecursionError) as error:
            return self._denied(wording.denied(f"a hook set arguments that are no JSON ({error})."))
        if arguments.canonical(text) == arguments.canonical(self._call.arguments):
            return None
        call = evolve(self._call, arguments=text)
        if (complaint := self._kit.toolbox.check(call)) is not None:
            return self._denied(wording.denied(f"a hook changed its arguments. {complaint}"))
        event = events.Amended(
            operation=self._effect.operation,
            slot=self._effect.slot,
            rejected_by=facts.broken_pattern(call, self._tool, self._run.settings.policies),
        )
        return Entry(event, text=text)

    async def _execute(self) -> ToolResult:
        kit, call, loop = self._kit, self._call, asyncio.get_running_loop()

        def progress(text: str) -> None:
            event = news.ToolProgress(call, redact(str(text), kit.secrets))
            with contextlib.suppress(RuntimeError):  # an abandoned tool can outlive the loop
                loop.call_soon_threadsafe(self._port.publish, event)

        if self._tool.spends:
            LINEAGE.set(self._lineage())
        # A sub-agent only waits for other work, which could need the place that it held.
        place = None if self._tool.spends else kit.tool_places
        async with place or contextlib.nullcontext():
            if not self._tool.idempotent:
                await self._port.make_durable()
            await self._hooks.settle()
            self._port.publish(news.ToolStarted(call))
            context = ToolContext(call, CancelSignal(), kit.state, progress)
            return await kit.toolbox.run(call, context, unless=kit.is_orphaned)

    def _lineage(self) -> Lineage:
        return Lineage(
            depth=LINEAGE.get().depth + 1,
            allowance=self._effect.allowance,
            spend=self._spend,
            has_ended=lambda: self._run.ended or self._kit.is_orphaned(),
            secrets=self._kit.secrets,
        )

    def _spend(self, usage: Usage) -> None:
        spent = events.Spent(operation=self._effect.operation, tokens=usage.total_tokens)
        self._port.post(Entry(spent, usage=usage))

    def _without_keys(self, result: ToolResult) -> ToolResult:
        content = redact(result.content, self._kit.secrets)
        return result if content == result.content else evolve(result, content=content)

    def _denied(self, text: str) -> Entry:
        return self._done(result_of(ToolResult(text, is_error=True)), "denied")

    def _done(self, result: ToolResult, outcome: Literal["denied"] | None = None) -> Entry:
        event = events.ToolDone(
            operation=self._effect.operation,
            slot=self._effect.slot,
            outcome=outcome or ("error" if result.is_error else "ok"),
        )
        message = Message(
            "tool",
            result.content,
            result.images,
            tool_call_id=self._call.id,
            name=self._call.name,
            is_error=result.is_error,
        )
        return Entry(event, message)

    def _post(self, entry: Entry, halt: Entry | None = None) -> None:
        self._port.post(entry)
        if halt is not None:
            self._port.post(halt)
