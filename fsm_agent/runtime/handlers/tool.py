"""One tool call, from the hooks before it to `tool_done` or `amended`."""

import asyncio
import contextlib
import logging
from typing import Any, Literal

import msgspec
from attrs import evolve

from fsm_agent import events as news
from fsm_agent.conversation import arguments, wording
from fsm_agent.conversation.edits import edited
from fsm_agent.conversation.messages import Message, ToolCall, Usage
from fsm_agent.core import events
from fsm_agent.core.effects import StartTool
from fsm_agent.errors import StoreError
from fsm_agent.hooks import ToolCallContext, ToolResultContext
from fsm_agent.runtime.entries import Child, Entry, Ruling, charged
from fsm_agent.runtime.handlers import rules
from fsm_agent.runtime.handlers.reply import judge
from fsm_agent.runtime.journal.format import BLANK, redacted
from fsm_agent.runtime.lineup import limits_dollars
from fsm_agent.runtime.resources import PARENT_RUN, ParentRun, Work
from fsm_agent.support.signal import CancelSignal
from fsm_agent.support.text import redact
from fsm_agent.tools import ToolContext
from fsm_agent.tools.results import ToolResult, result_of, whole_result
from fsm_agent.tools.toolbox import Prepared, same_json

_log = logging.getLogger(__name__)


class ToolCallRun:
    """Checks one call against what was judged, calls its hooks, runs it, and reports the result."""

    def __init__(self, effect: StartTool, work: Work) -> None:
        self._run, self._resources = work.run, work.resources
        self._effect, self._hooks, self._reporter = effect, work.hooks, work.reporter
        self._call = work.run.record.calls[effect.slot]
        self._work, self._waiting = work, False
        self._child: Child | None = None  # if the tool is a sub-agent, and has paused
        self._is_counted = bool(work.run.settings.rulebooks or work.resources.parent.ruled_by)

    async def perform(self) -> None:
        if BLANK in self._call.arguments:  # read back from a journal, and so no longer as written
            return self._post(self._denied(wording.denied("a key in its arguments was lost.")))
        if isinstance(prepared := self._as_judged(), str):
            return self._post(self._denied(prepared))
        result = None
        is_new = not self._effect.resumes
        if is_new and self._hooks.has("before_tool_execution") and not self._effect.amended:
            await self._note_waiting(True)
            context = ToolCallContext(self._run.parsed_call(self._effect.slot))
            stop, error = await self._hooks.round("before_tool_execution", context)
            if entry := self._hook_verdict(context, stop, error):
                return self._post(entry, stop)
            result = context._response
        if is_new and result is None and prepared.tool.once and (twin := self._twin()):
            return self._post(self._done(ToolResult(twin), "denied"))
        with self._resources.tracer.tool_call(self._call) as trace:
            result = self._without_keys(result or await self._execute(prepared))
            if self._child is not None:
                paused = self._effect.answer(events.CallPaused(), slot=self._effect.slot)
                return self._post(Entry(paused, child=self._child))
            result, halt = await self._after_hooks(result)
            ruling = None
            if self._is_counted:
                ruling = await rules.count(self._work, self._effect.slot, result)
            if ruling and ruling.outcome and not ruling.outcome.ok:
                result = evolve(result, is_error=True)
            trace(result := result_of(result))
        self._post(self._done(result, ruling=ruling), halt)

    def _as_judged(self) -> Prepared | str:
        """The call with exactly the arguments that were judged, or why it cannot have them."""
        call, run, slot = self._call, self._run, self._effect.slot
        if slot not in run.record.changes:  # from an older journal, and never judged in full
            if isinstance(found := judge(call, run, self._resources), str):
                return found
            if found.rejected_by is None:
                return found.prepared
            return wording.refused(run.settings.policies[found.rejected_by])
        prepared = self._resources.prepared.pop(call, None) or self._resources.toolbox.prepare(call)
        if isinstance(prepared, str) or not self._was_inspected():
            return prepared
        judged = run.record.arguments(slot)
        if differing := self._differing(prepared, judged):
            prepared = self._with_defaults(call, prepared, judged)[1]
        if differing and self._differing(prepared, judged):
            return wording.denied(f"{min(differing)} no longer has the value that was judged.")
        return prepared

    def _twin(self) -> str | None:
        """What to answer, if a hook or the rules' order has let a `once` call repeat another."""
        record, slot = self._run.record, self._effect.slot
        same = record.identities(self._call, record.changes.get(slot, {}))
        for each in (each for each in same if each in record.done_once):
            return wording.already_done(record.done_once[each])
        operation, other = self._resources.once_started.get(same[0], (None, slot))
        if operation == self._effect.operation and not self._run.control.slots[other].answered:
            return wording.UNDER_WAY
        self._resources.once_started[same[0]] = self._effect.operation, slot
        return None

    def _was_inspected(self) -> bool:
        """Whether a person, a rule, a pattern or a hook looks at this call's arguments."""
        return (
            self._is_counted
            or self._run.control.slots[self._effect.slot].approved
            or self._hooks.has("before_tool_execution")
            or any(each.tool == self._call.name for each in self._run.settings.policies)
        )

    def _differing(self, prepared: Prepared, judged: dict[str, Any]) -> set[str]:
        """The arguments whose values are not those on record, in which keys may be blanked."""
        now = prepared.written | prepared.changes()
        return (now.keys() ^ judged.keys()) | {
            key
            for key in now.keys() & judged.keys()
            if not same_json(now[key], judged[key])
            and not same_json(redacted(now[key], tuple(self._resources.secrets)), judged[key])
        }

    def _with_defaults(
        self, call: ToolCall, prepared: Prepared, wanted: dict[str, Any]
    ) -> tuple[ToolCall, Prepared]:
        """The call with the `wanted` values for defaults that vary, such as the time or a new id.

        It is left as it is if the tool would get them as another type, or a key was blanked.
        """
        now = redacted(prepared.written | prepared.changes(), tuple(self._resources.secrets))
        wanted = redacted(wanted, tuple(self._resources.secrets))
        fixed = evolve(call, arguments=edited(call.arguments, now, wanted, defaults_only=True))
        if BLANK in fixed.arguments or isinstance(
            new := self._resources.toolbox.prepare(fixed), str
        ):
            return call, prepared
        alike = all(type(new.values.get(key)) is type(old) for key, old in prepared.values.items())
        return (fixed, new) if alike else (call, prepared)

    async def _note_waiting(self, waiting: bool) -> None:
        """Put on record that the tool has not started, or that it is about to."""
        if waiting != self._waiting and not self._effect.resumes:
            self._waiting, effect = waiting, self._effect
            event = events.CallWaits(operation=effect.operation, slot=effect.slot, waiting=waiting)
            self._reporter.note_waiting(Entry(event))
            await self._reporter.settle()

    async def _after_hooks(self, result: ToolResult) -> tuple[ToolResult, Entry | None]:
        if not self._hooks.has("after_tool_execution"):
            return result, None
        context = ToolResultContext(self._run.parsed_call(self._effect.slot), result)
        halt = await self._hooks.call("after_tool_execution", context)
        if halt is not None and isinstance(halt.event, events.HookFailed):
            return ToolResult(wording.WITHHELD, is_error=True), halt
        return context.result, halt

    def _hook_verdict(
        self, context: ToolCallContext, stop: Entry | None, error: BaseException | None
    ) -> Entry | None:
        if error is not None:
            cause = self._hooks.quote(error)
            _log.warning("The hook before_tool_execution failed, so the call is denied: %s", cause)
            denial = self._denied(wording.denied(f"a check failed ({cause})."))
            event = events.CheckFailed(operation=self._effect.operation, slot=self._effect.slot)
            text = f"The hook before_tool_execution failed: {cause}"
            known = event.for_spec(self._run.opening.machine.spec)
            return Entry(known or event, denial.message, text=text)
        if context._denial is not None:
            return self._denied(wording.denied(context._denial))
        if stop is not None:
            return self._denied(wording.NOT_STARTED)
        return self._amendment(context) if context._response is None else None

    def _amendment(self, context: ToolCallContext) -> Entry | None:
        """The entry for arguments that a hook changed. The others stay as the model wrote them."""
        slot, judged = self._effect.slot, self._run.record.arguments(self._effect.slot)
        try:
            given = arguments.parse(msgspec.json.encode(context.arguments, enc_hook=str).decode())
        except (TypeError, ValueError, RecursionError) as error:
            return self._denied(wording.denied(f"a hook set arguments that are no JSON ({error})."))
        if same_json(given, judged):
            return None
        call = evolve(self._call, arguments=edited(self._call.arguments, judged, given))
        if arguments.canonical(call.arguments) == arguments.canonical(self._call.arguments):
            return None  # it only left out defaults
        if not isinstance(prepared := self._resources.toolbox.prepare(call), str):
            call = self._with_defaults(call, prepared, given)[0]
        if isinstance(found := judge(call, self._run, self._resources), str):
            return self._denied(wording.denied(f"a hook changed its arguments. {found}"))
        self._resources.prepared[call] = found.prepared
        event = events.Amended(
            operation=self._effect.operation, slot=slot, rejected_by=found.rejected_by
        )
        return Entry(event, text=call.arguments, changes={slot: found.changes})

    async def _execute(self, prepared: Prepared) -> ToolResult:
        resources, call, loop = self._resources, self._call, asyncio.get_running_loop()

        def progress(text: str) -> None:
            event = news.ToolProgress(call, redact(str(text), resources.secrets))
            with contextlib.suppress(RuntimeError):  # an abandoned tool can outlive the loop
                loop.call_soon_threadsafe(self._reporter.publish, event)

        if prepared.tool.spends:
            PARENT_RUN.set(self._parent_run())
        # A sub-agent only waits for other work, which could need the place that it held.
        place = None if prepared.tool.spends else resources.tool_places
        if place is not None and place.locked():
            await self._note_waiting(True)
        async with place or contextlib.nullcontext():
            await self._note_waiting(False)
            if place is not None and place.locked():
                await asyncio.sleep(0)  # lets the calls that find no place say so first
            try:
                await self._put_on_record(prepared)
            except StoreError:  # the steps may yet be saved, and must not say that the tool ran
                await self._note_waiting(True)
                raise
            await self._hooks.settle()
            if not self._effect.resumes:
                self._reporter.publish(news.ToolStarted(call))
            context = ToolContext(call, CancelSignal(), resources.state, progress)
            is_read = self._is_counted or self._hooks.has("after_tool_execution")
            read = whole_result if is_read else result_of
            return await resources.toolbox.run(
                prepared, context, read=read, unless=resources.is_orphaned
            )

    async def _put_on_record(self, prepared: Prepared) -> None:
        for each in rules.above(self._work, self._effect.slot) if self._is_counted else ():
            await each.announce()
            await each.owner.reporter.make_durable()
        # A rule must not lose count, a sub-agent's parent may have lost its journal, and a run in
        # a store its hold.
        watched = self._is_counted or self._resources.parent.depth or self._resources.confirm
        if watched or not prepared.tool.idempotent:
            await self._reporter.make_durable()

    def _parent_run(self) -> ParentRun:
        own = [(self._work, "")] if self._run.settings.rulebooks else []
        above = self._resources.parent
        owners = (*above.ruled_by, *own)
        may_pause = events.CallPaused().for_spec(self._run.opening.machine.spec) is not None
        return ParentRun(
            ruled_by=tuple((owner, f"{path}{self._effect.slot}/") for owner, path in owners),
            said=rules.said(self._work),
            depth=PARENT_RUN.get().depth + 1,
            allowance=self._effect.allowance,
            spend=self._spend,
            has_ended=lambda: self._run.ended or self._resources.is_orphaned(),
            secrets=self._resources.secrets,
            dollars=self._effect.dollars,
            prices=self._resources.prices,
            needs_prices=above.needs_prices or limits_dollars(self._run.settings),
            make_durable=self._reporter.make_durable,
            confirm=self._resources.confirm,
            pause=self._keep_child if may_pause and (above.pause or not above.depth) else None,
            **self._resumption() if self._effect.resumes else {},
        )

    def _resumption(self) -> dict[str, Any]:
        """What a paused sub-agent goes on with. A row that resumes it with no decision denies."""
        record, above = self._run.record, self._resources.parent
        child, prefix = record.children[self._effect.slot], f"{self._call.id}/"
        ids = [call.id for call in child.pending]
        given = {each: record.below[prefix + each] for each in ids if prefix + each in record.below}
        approved = [
            each
            for each, decision in given.items()
            if decision is True and (not above.depth or prefix + each in above.approved)
        ]
        decisions = given or dict.fromkeys(ids, False)
        return {"lines": child.lines, "decisions": decisions, "approved": approved}

    def _keep_child(self, child: Child) -> None:
        self._child = child

    def _spend(self, usage: Usage) -> None:
        spent = events.Spent(operation=self._effect.operation, **charged(usage))
        self._reporter.post(Entry(spent, usage=usage))

    def _without_keys(self, result: ToolResult) -> ToolResult:
        content = redact(result.content, self._resources.secrets)
        return result if content == result.content else evolve(result, content=content)

    def _denied(self, text: str) -> Entry:
        return self._done(result_of(ToolResult(text, is_error=True)), "denied")

    def _done(
        self,
        result: ToolResult,
        outcome: Literal["denied"] | None = None,
        ruling: Ruling | None = None,
    ) -> Entry:
        event = events.ToolDone(
            operation=self._effect.operation,
            slot=self._effect.slot,
            outcome=outcome or ("error" if result.is_error else "ok"),
            move=ruling.outcome.move if ruling and ruling.outcome else None,
        )
        message = Message(
            "tool",
            result.content,
            result.images,
            tool_call_id=self._call.id,
            name=self._call.name,
            is_error=result.is_error,
        )
        return Entry(event, message, ruling=ruling)

    def _post(self, entry: Entry, halt: Entry | None = None) -> None:
        self._reporter.post(entry)
        if halt is not None:
            self._reporter.post(halt)


HANDLERS = {StartTool: lambda effect, work: ToolCallRun(effect, work).perform()}
