"""Puts each property of an agent as a goal for the search, and each answer as a finding."""

from collections.abc import Iterator, Sequence
from typing import Literal

from attrs import field, frozen

from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.rules import Rule
from fsm_agent.verification.agent.dead_ends import WaysOut
from fsm_agent.verification.agent.gates import Call, Gate, OnceGate, Side, ToolGate, calls_of
from fsm_agent.verification.agent.guesses import TooLarge
from fsm_agent.verification.agent.outline import Outline
from fsm_agent.verification.agent.search import Answer, Goal, Searcher
from fsm_agent.verification.agent.steps import Step, steps_of
from fsm_agent.verification.agent.world import Move, State, World

Kind = Literal["assertion", "dead_end", "unreachable_phase", "impossible_tool", "widened"]

_EITHER_WAY = " This rests on conditions that are taken to go either way."
_ALLOWED = "{tool} runs {how} where {gate} {verb} it."
_FORBIDDEN = "{tool} ran {how} where it is now {verb} by {gate}."
_NOT_SHORTEST = " A shorter sequence may exist."


@frozen
class Finding:
    """`subject` is the assertion, phase or tool. One that is not `decided` may or may not be so."""

    property: Kind
    subject: str
    message: str
    steps: tuple[Step, ...] = ()
    decided: bool = True


@frozen
class Questions:
    searcher: Searcher = field(factory=Searcher)

    def about(self, agent: Outline) -> list[Finding]:
        side = Side(agent)
        broken = [x for rule in side.book.assertions for x in self._assertion(side, rule)]
        return [*broken, *self._dead_end(side), *self._out_of_reach(side)]

    def allowed(
        self, agent: Outline, old: Outline, *, asked: bool = False, words: str = _ALLOWED
    ) -> Iterator[Finding]:
        """What the agent runs unasked, that the old one refused or asked about.

        With `asked`, what the agent asks about, that the old one refused.
        """
        new = Side(agent, old)
        sides = new, (before := Side(old, agent, first=new))
        for gate, tools in _watchers(new, before):
            if asked and gate.action == "ask":
                continue
            if any(x.implies(gate) and not (asked and x.action == "ask") for x in new.gates):
                continue
            verb = "refused" if gate.action == "refuse" else "asked about"
            how = "with a person's approval" if asked else "unasked"

            def test(_: World, move: Move, __: State, tools: Sequence[str] = tools) -> bool:
                return move.caught and move.asked == asked and _tool(move) in tools

            asking = [x for x in new.gates if asked and x.action == "ask"]
            if asked and not asking:
                return
            goal = Goal(test=test, watcher=gate, tools=tools, gates=asking, is_monotone=not asked)
            try:
                answer = self.searcher.decide(sides, goal)
            except TooLarge:
                yield _undecided("widened", tools[0], f"the two agents differ on {gate.name}")
                continue
            if answer.path:
                tool = _tool(answer.path[-1][0])
                message = words.format(tool=_shown(new, tool), how=how, gate=gate.name, verb=verb)
                yield _found("widened", tool, message, answer, new)

    def forbidden(self, agent: Outline, old: Outline, *, asked: bool = False) -> Iterator[Finding]:
        """The same, the other way round. The steps are those of the old agent."""
        return self.allowed(old, agent, asked=asked, words=_FORBIDDEN)

    def _assertion(self, side: Side, rule: Rule) -> Iterator[Finding]:
        name, answers, is_decided = str(rule.name), [], True

        def test(_: World, move: Move, __: State) -> bool:
            return move.caught and not (move.asked and rule.otherwise == "ask")

        for gate in side.of_rule(rule):
            try:
                if not any(each.implies(gate) for each in side.gates):
                    goal = Goal(test=test, watcher=gate, tools=_judged(side, gate))
                    answers.append(self.searcher.decide([side], goal))
            except TooLarge:
                is_decided = False
        if broken := [each for each in answers if each.path]:
            answer = min(broken, key=lambda each: len(each.path or ()))
            message = f"The last of these calls breaks the assertion {name!r}."
            yield _found("assertion", name, message, answer, side)
        elif not is_decided:
            yield _undecided("assertion", name, f"the assertion {name!r} holds")

    def _dead_end(self, side: Side) -> Iterator[Finding]:
        if all(each.may_finish for each in side.book.phases.values()):
            return
        ways = WaysOut(side, self.searcher)
        try:
            if ways.are_always_open():
                return
            first = World([side], ways.gates, exact=True)
            answer = Answer([], [])
            if not ways.is_stuck(first, first.start):
                goal = Goal(
                    test=lambda world, _, state: ways.is_stuck(world, state),
                    gates=ways.gates,
                    is_monotone=False,
                )
                answer = self.searcher.decide([side], goal)
        except TooLarge:
            yield _undecided("dead_end", "", "the agent can always complete")
            return
        if answer.path is not None:
            name = side.book.phase_names[answer.path[-1][1].phase if answer.path else 0]
            when = "After these steps" if answer.path else "From the start"
            message = f"{when}, in the phase {name}, no sequence of calls lets the run complete."
            yield _found("dead_end", name, message, answer, side)

    def _out_of_reach(self, side: Side) -> Iterator[Finding]:
        book, reached = side.book, set[object]([0])

        def ask(kind: Kind, name: str, target: object, claim: str) -> Iterator[Finding]:
            def test(_: World, move: Move, state: State) -> bool:
                return target in (state.phase, _own_tool(move))

            goal = Goal(test=test, tools=[name], wants_shortest=False)
            try:
                answer = self.searcher.decide([side], goal)
            except TooLarge:
                yield _undecided(kind, name, claim.replace("never", "ever"))
                return
            for move, state in answer.path or ():
                reached.update((state.phase, _own_tool(move)))
            if answer.path is None:
                names = [*["the phases"] * bool(book.phases), *(x.name for x in answer.gates)]
                cause = f"no sequence of calls gets past {'; '.join(dict.fromkeys(names))}"
                yield Finding(kind, name, f"{claim}: {cause}.")

        for place, name in enumerate(book.phase_names):
            if place not in reached:
                claim = f"the phase {name} can never be entered"
                yield from ask("unreachable_phase", name, place, claim)
        places = [at for at in range(len(book.phases)) if at in reached]
        unnamed = {"any_other_tool", *(each.any_other for each in side.outline.sources)}
        found: list[Finding] = []
        for name in reversed(side.tools):  # later tools tend to need earlier ones
            is_moot = name in book.choices and not any(book.offers(at, name) for at in places)
            is_free = not book.phases and not any(x.judges(Call(name)) for x in side.gates)
            if not (name in reached or name in unnamed or is_moot or is_free):
                claim = f"{_shown(side, name)} can never be called"
                found += ask("impossible_tool", name, name, claim)
        yield from reversed(found)


def raised_budgets(agent: Outline, old: Outline) -> Iterator[str]:
    """The search leaves budgets aside, so a change to one is told apart."""
    pairs = [("", agent.settings.limits, old.settings.limits)]
    for name in (name for name in agent.book.phases if name in old.book.phases):
        limits = agent.book.phases[name].limits, old.book.phases[name].limits
        pairs.append((f" in the phase {name}", *limits))
    for place, new, before in pairs:
        for budget in BUDGETS:
            now, was = budget.limit(new), budget.limit(before)
            if was and not 0 < now <= was:
                to = f"{now:,.10g}" if now else "none"
                yield f"The limit on {budget.field}{place} goes from {was:,.10g} to {to}."


def _watchers(new: Side, old: Side) -> Iterator[tuple[Gate, list[str]]]:
    """Each gate of the old agent, with the tools for which it gives one finding."""
    calls = dict.fromkeys(call for _, call in calls_of(new) if call.tool not in old.unseen)
    had = {(call.tool, call.by_child) for _, call in calls_of(old)}
    lacking = dict.fromkeys((x.tool, x.by_child) for x in calls if (x.tool, x.by_child) not in had)
    yield from ((ToolGate(old, tool, "refuse", by_child), [tool]) for tool, by_child in lacking)
    tools = dict.fromkeys(call.tool for call in calls if (call.tool, call.by_child) in had)
    yield from ((old.phases, [tool]) for tool in tools if old.book.phases)
    once = (x for x, each in old.tools.items() if each.once and x in new.tools)
    for gate in (*old.gates, *(OnceGate(old, x) for x in once if not new.tools[x].once)):
        if judged := _judged(new, gate):
            yield gate, judged


def _judged(side: Side, gate: Gate) -> list[str]:
    return [*dict.fromkeys(call.tool for _, call in calls_of(side) if gate.judges(call))]


def _tool(move: Move) -> str:
    return move.action.tool if isinstance(move.action, Call) else ""


def _own_tool(move: Move) -> str:
    return "" if isinstance(move.action, Call) and move.action.by_child else _tool(move)


def _shown(side: Side, tool: str) -> str:
    glob = side.tools[tool].stands_for if tool in side.tools else ""
    return glob if glob.strip("*") else tool


def _found(kind: Kind, subject: str, message: str, answer: Answer, side: Side) -> Finding:
    steps = steps_of(answer.path or [], side)
    message += _EITHER_WAY * any(each.given or each.values for each in steps)
    return Finding(kind, subject, message + _NOT_SHORTEST * (not answer.is_shortest), steps)


def _undecided(kind: Kind, subject: str, claim: str) -> Finding:
    message = f"Whether {claim} was not decided: the search was cut short at its limit."
    return Finding(kind, subject, message, decided=False)
