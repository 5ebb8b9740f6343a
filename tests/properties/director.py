"""Makes a live run raise the events of a path, one by one, with only what an embedder has.

The one exception is a crash, which the recorder brings about.
"""

import asyncio
import json
from itertools import takewhile

from attrs import evolve

from fsm_agent import Agent, Message, ToolCall, ToolResult, Usage
from fsm_agent.core import events
from fsm_agent.core.control import Call
from fsm_agent.events import RetryScheduled
from fsm_agent.providers.model import ModelError, Progress, Reply, TextDelta
from fsm_agent.testing import run_virtual
from fsm_agent.testing.recorder import Recorder
from tests.properties.stage import GatedHooks, OffPath, Stage, name_of, tool_for

TICK = 2e-9  # a sleep ends only once all else is waiting
TOKENS = 20_000  # stands for the path's budget
LAST_MOMENT = 3e-7  # the stopwatch rounds to microseconds: this long before the deadline, it is up

HISTORY = [
    Message("user", "Read it."),
    Message("assistant", tool_calls=[ToolCall("old", "read")]),
    Message("tool", "Long. " * 200, tool_call_id="old"),
    Message("assistant", "It is long."),
]


def follow(path, payload, journal):
    """What was observed of a run along the path. One that is left unfinished is cancelled."""
    try:
        return run_virtual(Director(path, payload, journal).direct())
    finally:
        journal.unlink(missing_ok=True)


class Director:
    def __init__(self, path, payload, journal):
        self.path, self.payload, self.stage = path, payload, Stage()
        self.coming = list(path.events)
        self.turn, self.calls, self.countdown = 0, (), 0
        self.born = self.banked = 0  # when this life began, and the time used by earlier ones
        replies = [each for each in path.events if isinstance(each, events.Received)]
        self.typed = any(each.invalid_answer for each in replies)
        self.repeats = any(getattr(each, "score", 0) for each in path.events)
        self.recorder = Recorder(
            self.agent([call for each in replies for call in each.calls]),
            journal,
            model=self.stage,
            approve=self.stage.approve,
            listen=self.hear,
        )

    def agent(self, calls):
        settings, stage = self.path.settings, self.stage
        named = [Call(each.tool) for each in settings.policies]
        facts = {name_of(each): each for each in (Call("tool"), *named, *calls)}
        return Agent(
            stage,
            tools=[stage, *(tool_for(each, stage) for each in facts.values())],
            output=list[str] if self.typed else None,
            limits=evolve(settings.limits, tokens=settings.limits.tokens and TOKENS),
            loop_detection=settings.loop_detection,
            retry=evolve(settings.retry, idle_seconds=0, base_seconds=2 * settings.limits.seconds),
            policies=settings.policies,
            hooks=[GatedHooks(stage)],
            hook_timeout=0,
        )

    async def source(self):
        self.stage.fail_if_told()

    def hear(self, event):
        if isinstance(event, RetryScheduled):
            self.countdown = event.seconds

    async def direct(self):
        recorder, path = self.recorder, self.path.events
        # A stream that a crash cuts off is charged by the size of its request.
        heavy = any(isinstance(each, events.Recovered) and each.tokens for each in path)
        recorder.start(
            self.payload.text + "." * (heavy * 4 * TOKENS),
            history=HISTORY if any(getattr(each, "compactable", 0) for each in path) else (),
            state=self.stage,
            steering_source=self.source,
        )
        while self.coming:
            await self.pass_hooks()
            event = self.coming.pop(0)
            if event.elapsed and not isinstance(event, events.Recovered):
                await self.use_up_time()
            await self.cause(event)
        await asyncio.sleep(TICK)
        recorder.run.cancel()
        if (result := await recorder.wait()).stop_reason == "paused":
            recorder.resume()
            recorder.run.cancel()
            result = await recorder.wait()
        return await recorder.conclude(result)

    async def pass_hooks(self):
        """Let each call through, unless the path wants something of the hook before it."""
        await asyncio.sleep(TICK)
        for name in list(self.stage.gates):
            if name == ("request",):
                kinds = events.Report | events.Recovered | events.HookFailed
                wanted = isinstance(self.next_of(kinds), events.HookFailed)
            elif name[0] == "check":
                news = (each for each in self.coming if isinstance(each, events.CallReport))
                first = next((each for each in news if each.slot == name[1]), None)
                wanted = first is not None and getattr(first, "outcome", "denied") == "denied"
            else:
                continue
            if not wanted:
                self.stage.open(*name)
        await asyncio.sleep(TICK)

    def next_of(self, kinds):
        return next((each for each in self.coming if isinstance(each, kinds)), None)

    def time_left(self):
        used = self.banked + asyncio.get_running_loop().time() - self.born
        return self.path.settings.limits.seconds - used

    async def use_up_time(self):
        await asyncio.sleep(max(self.time_left() - LAST_MOMENT, 0))

    async def cause(self, event):
        stage, run, payload = self.stage, self.recorder.run, self.payload
        match event:
            case events.Next() | events.Replied() | events.Scored():
                stage.open("interlude")
            case events.FirstChunk():
                stage.open("model", value=TextDelta(payload.text))
            case events.Received():
                stage.open("model", value=self.reply(event))
            case events.Failed():
                stage.open("model", value=await self.failure(event))
            case events.Overspent():
                stage.open("model", value=Progress(4 * TOKENS + 1))
            case events.RetryDue():
                await asyncio.sleep(self.countdown)
            case events.Decided():
                await self.decide(event)
            case events.Unattended():
                await self.decide(events.Decided())
                if self.coming and not isinstance(self.coming[0], events.Recovered):
                    self.recorder.resume()  # nothing else can reach a run that was handed back
                    await self.cause(self.coming.pop(0))
            case events.CallWaits():  # every call begins to wait by itself, so this ends the wait
                stage.open("check", event.slot)
            case events.ToolDone(outcome="denied"):
                stage.open("check", event.slot, value=lambda context: context.deny(payload.reason))
            case events.ToolDone():
                stage.failing = [each.name for each in self.coming[:1]] == ["hook_failed"]
                text = "Same." if self.repeats else f"{payload.text} {'+' * self.turn}"
                stage.open("tool", event.slot, value=ToolResult(text, event.outcome == "error"))
            case events.CheckFailed():
                stage.open("check", event.slot, value=lambda context: 1 / 0)
            case events.Amended():
                stage.open("check", event.slot, value=lambda context: self.amend(context, event))
            case events.Spent():
                slots = [slot for slot, call in enumerate(self.calls) if call.spends]
                stage.open("tool", next(slot for slot in slots if ("tool", slot) in stage.gates))
            case events.Steer():
                assert run.steer(payload.text)
            case events.FollowUp():
                assert run.follow_up(payload.text)
            case events.Clear():
                run.clear(steering=event.steering, follow_ups=event.follow_ups)
            case events.SwitchRetry():
                run.set_retry(event.enabled)
            case events.RetryCancelled():
                run.cancel_retry()
            case events.WindDown() | events.Cancel():
                run.cancel(after_turn=isinstance(event, events.WindDown))
            case events.Deadline():
                await asyncio.sleep(2 * LAST_MOMENT)
            case events.Stop():
                await self.stop()
            case events.HookFailed():
                await self.fail()
            case events.Recovered():
                await self.crash(event)
            case _:
                raise AssertionError(f"the director cannot cause {event.name}")

    def usage(self, event):
        return Usage(TOKENS, 1) if event.tokens else self.payload.usage

    def reply(self, event):
        self.turn, self.calls = self.turn + 1, event.calls
        calls = []
        for slot, facts in enumerate(event.calls):
            key = "task" if facts.spends else "text"
            text = f"{self.payload.text} {'+' * (0 if self.repeats else self.turn)}_{slot}"
            arguments = json.dumps({key: text if facts.rejected_by is None else "no"})
            if not facts.valid:
                arguments = self.payload.bad_arguments
            elif facts.same_as is not None:
                arguments = calls[facts.same_as].arguments
            calls.append(ToolCall(f"call_{self.turn}_{slot}", name_of(facts), arguments))
        text = self.payload.unusable if event.unusable else self.payload.text
        if self.typed and not (event.unusable or event.invalid_answer):
            text = json.dumps([text])
        return Reply(Message("assistant", text, tool_calls=calls), event.finish, self.usage(event))

    async def failure(self, event):
        wait = event.retry_after or self.payload.retry_after or 0.5
        during = list(takewhile(lambda each: not isinstance(each, events.Report), self.coming))
        if any(each.elapsed for each in during):
            wait = None  # the countdown, unlike a provider's wait, may outlast the budget
        elif (due := self.next_of(events.Report)) and due.name == "retry_due" and due.elapsed:
            await self.use_up_time()
            wait = 0
        elif event.elapsed and not event.retry_after:
            wait = None
        return ModelError(self.payload.text, event.kind, retry_after=wait, usage=self.usage(event))

    async def decide(self, event):
        for slot in self.recorder.run._state.pending():
            denial = (self.payload.reason or False) if slot in event.denied else None
            self.stage.open("approver", value=True if slot in event.approved else denial)
            await asyncio.sleep(TICK)

    def amend(self, context, event):
        ((key, text),) = context.arguments.items()
        context.arguments = {key: f"Changed {text}" if event.rejected_by is None else "no"}

    async def stop(self):
        for context in self.stage.contexts:
            context.stop(self.payload.reason)
        await asyncio.sleep(TICK)
        for name in [name for name in self.stage.gates if name[0] in ("interlude", "request")]:
            self.stage.open(*name)  # a stop takes effect when its round of hooks is over

    async def fail(self):
        """Make every callback raise, and let all that waits go on."""
        self.stage.failing = True
        if self.recorder.run.snapshot().state == "BackingOff":
            await asyncio.sleep(self.countdown + TICK)  # the sources are drained at its end
        if not (self.stage.gates or self.recorder.run.done):
            raise OffPath("no callback is running")
        for name in list(self.stage.gates):
            self.stage.open(*name, value=TextDelta(".") if name == ("model",) else None)

    async def crash(self, event):
        recorder, stage = self.recorder, self.stage
        recorder.crash_after(0)
        recorder.run.cancel()
        await recorder.wait()
        self.banked = recorder.run.snapshot().seconds
        await asyncio.sleep(1_000)
        self.born = asyncio.get_running_loop().time()
        stage.contexts.clear()
        stage.connect_seconds = self.time_left() - LAST_MOMENT if event.elapsed else 0
        recorder.resume()
        await asyncio.sleep(stage.connect_seconds)
