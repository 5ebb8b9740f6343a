"""Plays the steps of a finding on the real runtime, with a scripted model and stand-in tools."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from attrs import evolve

from fsm_agent import events
from fsm_agent.agent import Agent
from fsm_agent.conversation.messages import Message, ToolCall, ToolSchema
from fsm_agent.core.phases import NO_LIMITS, Phase
from fsm_agent.core.rules import Earlier, Rule
from fsm_agent.core.settings import LoopDetection
from fsm_agent.providers.model import ModelError, Request
from fsm_agent.providers.scripted import ScriptedModel, Turn, call
from fsm_agent.result import ParsedCall
from fsm_agent.tools import Tool, ToolContext, ToolError

if TYPE_CHECKING:
    from fsm_agent.verification import Step

_ANY_ARGUMENTS = {"type": "object", "additionalProperties": True}
_UNBOUNDED: dict[str, Any] = {"limits": NO_LIMITS, "loop_detection": LoopDetection(enabled=False)}


def reproduces(agent: Agent[Any], steps: "Iterable[Step | Mapping[str, Any]]") -> bool:
    """Whether each call of a violation's `steps` runs, in order, under this agent's guards.

    No real tool, hook or model is used. Each condition has the value that its step gives it, and a
    person approves only where a step says so.
    """
    from fsm_agent.verification import Step

    return _Stage(agent, [x if isinstance(x, Step) else Step(**x) for x in steps]).play()


class _Script:
    """The model. A call's id is its place among the steps, and its phase's name is the prompt."""

    def __init__(self, steps: "Sequence[Step]", stays: Mapping[str, int]) -> None:
        self._steps, self._stays, self._idled = steps, stays, 0
        self._waiting, self._phase = deque(range(len(steps))), next(iter(stays), "")
        self._is_hurried = any(0 < each <= len(steps) for each in stays.values())

    def take(self, *kinds: str) -> int | None:
        """The place of the next step, if it is of one of these kinds."""
        if not self._waiting or self._steps[self._waiting[0]].kind not in kinds:
            return None
        self._phase, self._idled = self._steps[self._waiting[0]].to or self._phase, 0
        return self._waiting.popleft()

    def __call__(self, request: Request) -> Turn:
        """One call a reply, unless a phase's limit may leave too few replies for that."""
        while self._waiting and self._steps[self._waiting[0]].kind == "spent":
            is_there = request.messages[0].content.strip() == self._phase
            if is_there and self._idled < self._stays.get(self._phase, 0):
                self._idled += 1
                return call("no_such_tool")
            self.take("spent")
        calls: list[ToolCall] = []
        while (self._is_hurried or not calls) and (at := self.take("call", "start")) is not None:
            last = at
            while self._steps[at].kind == "start" and self._steps[last].kind != "end":
                if (inner := self.take("call", "end")) is None:
                    break
                last = inner
            calls.append(_call(self._steps[at].tool, at, last))
        return calls or ModelError("The steps have no more calls for this run.")


class _Stage:
    def __init__(self, agent: Agent[Any], steps: "Sequence[Step]") -> None:
        from fsm_agent.checking.subjects import Subject
        from fsm_agent.verification.agent.guesses import Conditions

        self._steps, self._ran = steps, list[int]()
        self._outline = Subject.of(agent).outline
        self._conditions = Conditions(self._outline.book)
        self._functions: dict[object, Any] = {}

    def play(self) -> bool:
        book, policies = self._outline.book, self._outline.settings.policies
        phases = {name: self._phase(name, each) for name, each in book.phases.items()}
        script = _Script(self._steps, {name: x.limits.iterations for name, x in phases.items()})
        tools = (x for name, x in self._outline.tools().items() if name not in book.choices)
        agent = Agent[str](
            ScriptedModel([script], repeat=True),
            tools=[self._tool(each.name, each.approval, each.reaches) for each in tools],
            policies=[each for each in policies if not each.arguments],
            rules=[self._rule(each) for each in book.rules if each.otherwise != "warn"],
            failed_when={k: self._truth(x, absent=False) for k, x in book.failed_when.items()},
            phases=phases,
            parallel_tool_calls=False,
            approve=self._approve,
            **_UNBOUNDED,
        )
        history: list[Message] = []
        while not history or script.take("next run") is not None:
            history = agent.run_sync("Go on.", history=history, on_event=self._hear).messages
        calls = [at for at, x in enumerate(self._steps) if x.kind in ("call", "start")]
        return sorted(self._ran) == calls

    def _hear(self, event: events.Event) -> None:
        if isinstance(event, events.ToolStarted) and event.call.name in self._outline.book.choices:
            self._ran.append(int(event.call.id))

    def _approve(self, asked: ParsedCall) -> bool:
        return self._steps[int(asked.id)].approved

    def _tool(self, name: str, approval: bool, reaches: Sequence[str]) -> Tool:
        async def execute(arguments: dict[str, Any], context: ToolContext) -> str:
            first, last = arguments["first"], arguments["last"]
            self._ran.append(first)
            if reaches:
                inner = [x for x in range(first + 1, last + 1) if self._steps[x].kind == "call"]
                child = Agent[str](
                    ScriptedModel([*(_call(self._steps[x].tool, x, x) for x in inner), "Done."]),
                    tools=[self._tool(each, False, ()) for each in reaches],
                    **_UNBOUNDED,
                )
                await child.as_tool().execute({"task": "Go on."}, context)
            if self._steps[last].outcome == "fails":
                raise ToolError("the steps have it fail.")
            return "Done."

        schema = ToolSchema(name, "", _ANY_ARGUMENTS)
        return Tool(schema, execute, approval=approval, reaches=reaches, spends=bool(reaches))

    def _phase(self, name: str, phase: Phase) -> Phase:
        """A limit on tokens or time becomes one on replies, which a script can use up."""
        replies = phase.limits.iterations or (len(self._steps) + 1 if phase.when_spent else 0)
        moves = [evolve(each, when=self._truth(each.when, late=True)) for each in phase.next]
        limits = evolve(NO_LIMITS, iterations=replies)
        return evolve(phase, instructions=name, model=None, limits=limits, next=moves)

    def _rule(self, rule: Rule) -> Rule:
        def scripted(calls: Iterable[Earlier]) -> list[Earlier]:
            return [Earlier(each.tool, self._truth(each.when)) for each in calls]

        return evolve(
            rule,
            when=self._truth(rule.when),
            check=self._truth(rule.check),
            per=self._scripted(rule.per, "values", [""], None),
            requires=scripted(rule.requires),
            requires_any=scripted(rule.requires_any),
            never_after=scripted(rule.never_after),
            reset_by=scripted(rule.reset_by),
        )

    def _truth(self, condition: str | None, absent: bool | None = None, late: bool = False) -> Any:
        from fsm_agent.verification.agent.guesses import REMEMBERED

        return self._scripted(condition, "given", [REMEMBERED, ""] if late else [""], absent)

    def _scripted(self, condition: str | None, part: str, endings: list[str], absent: Any) -> Any:
        """A function in place of the condition, which looks its value up in the call's step."""
        if condition is None or self._conditions.is_fixed(condition):
            return condition
        labels = [self._conditions.label(condition) + each for each in endings]

        def value(args: dict[str, Any]) -> Any:
            places = (args["last"], args["first"])
            known = {k: x for at in places for k, x in getattr(self._steps[at], part).items()}
            if (found := next((known[x] for x in labels if x in known), absent)) is None:
                raise ValueError("the steps give it no value")
            return found

        return self._functions.setdefault((part, *labels, absent), value)


def _call(tool: str, first: int, last: int) -> ToolCall:
    return evolve(call(tool, first=first, last=last), id=str(first))
