"""Plays a conversation of several runs on the real runtime, and notes what the tools saw."""

import asyncio
import json
import re
import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from fsm_agent import Agent, Limits, LoopDetection, ToolCall, ToolContext, ToolError, events, tool
from fsm_agent.testing import ScriptedModel, run_virtual
from fsm_agent.testing.recorder import Recorder
from tests.rules import reference

ENDS = {
    "unknown": "outcome is unknown",
    "refused": "this call was refused",
    "denied": "this call was denied",
    "unstarted": "the run ended first",
}
FREE = {
    "limits": Limits(iterations=0, tokens=0, seconds=0),
    "loop_detection": LoopDetection(enabled=False),
}


@dataclass
class Step:
    """A call, what its tool does, and what a person says to it."""

    tool: str
    args: dict
    says: str | None = "12 passed"  # None raises
    seconds: int = 0
    approves: bool = True
    pauses: bool = False
    below: tuple = ()  # the batches of its sub-agent


@dataclass
class Chapter:
    """One run. An empty batch is an answer."""

    batches: list
    said: str = "Go"
    crashes: tuple = ()  # with so many steps in the journal
    cancel: tuple | None = None  # after so many events, and then seconds
    abandoned: bool = False  # at its first pause
    as_json: bool = False  # how the next run gets its history


class Story:
    """`tools` maps each name to whether it is idempotent. `make` builds the agent.

    With "delegate" among them there is a sub-agent, which has the second tool to itself.
    """

    def __init__(self, make, tools):
        self.of_child = None
        self.steps, self.seen, self.numbers = {}, {}, count()
        self.timeline = []  # of ("start" or "end", call), as it happened
        self.runs, self.observations, self.tools = [], [], tools
        made = [tool(self.act, name=name, idempotent=tools[name]) for name in tools]
        if "delegate" in tools:
            made = [each for each in made if each.name != "delegate"]
            model, own = ScriptedModel([self.child_reply], repeat=True), made.pop(1)
            child = Agent(model, tools=[*made, own], **FREE)
            self.of_child = own.name
            made.append(child.as_tool("delegate"))
        self.agent = make(tools=made, **FREE)

    def play(self, chapters):
        async def main(folder):
            history = ()
            for number, chapter in enumerate(chapters):
                result = await self.run(chapter, history, Path(folder, f"{number}.jsonl"))
                stored = json.loads(json.dumps(result.to_dict()))["messages"]
                history = stored if chapter.as_json else result.messages

        with tempfile.TemporaryDirectory() as folder:
            run_virtual(main(folder))
        return self

    async def act(self, context: ToolContext, path: str = "a", n: int = 1, target: str = "") -> str:
        step, seen = self.steps[context.call.id], self.seen[context.call.id]
        seen.starts, seen.args = seen.starts + 1, {"path": path, "n": n, "target": target}
        self.timeline.append(("start", seen))
        await asyncio.sleep(step.seconds)
        seen.text, seen.raised = json.dumps({"of": seen.id, "says": step.says}), step.says is None
        self.timeline.append(("end", seen))
        if seen.raised:
            seen.text = f"Error: {seen.id} broke"
            raise ToolError(f"{seen.id} broke")
        return seen.text

    def calls(self, batch):
        calls = []
        for step in batch:
            name = f"c{next(self.numbers)}x"
            args = {"task": name} if step.tool == "delegate" else step.args
            is_own = step.tool in self.tools and step.tool != "delegate"
            whole = {"path": "a", "n": 1, "target": ""} | args if is_own else args
            idempotent = self.tools.get(step.tool, True)
            self.steps[name] = step
            self.seen[name] = reference.Seen(name, step.tool, whole, step.approves, idempotent)
            calls.append(ToolCall(name, step.tool, json.dumps(args)))
        return calls

    def child_reply(self, request):
        name = next(each.content for each in request.messages if each.role == "user")
        above, done = self.seen[name], sum(x.role == "assistant" for x in request.messages)
        above.starts += not done
        self.note_results(request.messages)
        for batch in self.steps[name].below[done:]:
            calls = self.calls(batch)
            above.below += [self.seen[each.id] for each in calls]
            return calls
        above.text = f"{name} is done"
        return above.text

    def note_results(self, messages):
        for message in (each for each in messages if each.role == "tool"):
            seen, text = self.seen[message.tool_call_id], message.content
            if text == "Done.":  # of a choice
                seen.text, seen.end = text, "result"
            elif found := re.search(r"c\d+x", text):
                seen.end = "result" if found[0] == seen.id else "shared"
            else:
                (seen.end,) = (end for end, words in ENDS.items() if words in text)

    async def run(self, chapter, history, journal):
        offers, heard, open_calls, paused = [], count(1), [], set()

        def turn(batch):
            def reply(request):
                offers.append({each.name for each in request.tools})
                return [f"{len(offers) - 1}", *self.calls(batch)]

            return reply

        async def approve(call):
            self.seen[call.id].asked = True
            await asyncio.sleep(1)
            is_own = self.seen[call.id] in open_calls
            if self.steps[call.id].pauses and is_own and call.id not in paused:
                return paused.add(call.id)
            return self.steps[call.id].approves

        def listen(event):
            if isinstance(event, events.ReplyReceived):
                open_calls[:] = [self.seen[each.id] for each in event.message.tool_calls]
            elif isinstance(event, events.ToolFinished):
                open_calls.remove(self.seen[event.call.id])
            if chapter.cancel and next(heard) == chapter.cancel[0]:
                asyncio.get_running_loop().call_later(chapter.cancel[1], recorder.run.cancel)

        model = ScriptedModel([turn(each) for each in (*chapter.batches, ())])
        recorder = Recorder(self.agent, journal, model=model, approve=approve, listen=listen)
        recorder.start(chapter.said, history=history)
        crashes = sorted(chapter.crashes)
        while True:
            if crashes:
                recorder.crash_after(crashes[0])
            if (result := await recorder.wait()) is None:
                del crashes[0]
                for each in open_calls:
                    each.crashes += 1
            elif result.stop_reason != "paused" or chapter.abandoned:
                break
            await asyncio.sleep(10)
            pending = [each.id for each in result.pending] if result else []
            for name in pending:
                self.seen[name].asked = True
            recorder.resume({name: self.steps[name].approves for name in pending})
        if result.stop_reason != "paused":
            self.observations.append(await recorder.conclude(result))
        for each in open_calls:
            each.end = "unstarted"
        self.note_run(chapter, result, offers)
        return result

    def note_run(self, chapter, result, offers):
        start = max(at for at, each in enumerate(result.messages) if each.from_person)
        self.note_results(messages := result.messages[start:])
        for breach in result.violations:
            self.seen[breach.call_id].broke.add((breach.rule, breach.action))
        turns = [
            reference.Turn(offers[int(x.content)], [self.seen[each.id] for each in x.tool_calls])
            for x in messages
            if x.role == "assistant"
        ]
        run = reference.Run(chapter.said, turns, result.stop_reason, result.phase, result.text)
        self.runs.append(run)

    def check(self, book):
        reference.Reference(book, self.tools.keys() - {self.of_child}).check(self.runs)
        calls = [each for run in self.runs for turn in run.turns for each in turn.calls]
        known = {each.id for call in calls for each in (call, *call.below)}
        strays = [each for each in self.seen.values() if each.starts and each.id not in known]
        reference.need(not strays, f"ran, and is not in the conversation: {strays}")
