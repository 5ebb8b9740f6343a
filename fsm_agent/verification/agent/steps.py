"""A counterexample as plain data, and in plain words."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal

from attrs import field, frozen

from fsm_agent.core.phases import FINISH, FINISHED
from fsm_agent.support.text import preview
from fsm_agent.verification.agent.gates import Call, Side
from fsm_agent.verification.agent.search import Path

_TRUTH = {True: "true", False: "false", None: "an error"}
_LONGEST_REPEAT = 6  # steps


@frozen(kw_only=True)
class Step:
    """A call of `tool`, a stay in a phase that is `spent`, or the start of the `next run`.

    Between the `start` and the `end` of a sub-agent's call come the calls that it makes.
    `given` has the conditions that the step rests on, and `values` numbers the values of each
    `per`. In both, None stands for one that cannot be worked out. `to` is the phase that it enters.
    """

    kind: Literal["call", "start", "end", "spent", "next run"] = "call"
    tool: str = ""
    outcome: Literal["succeeds", "fails", "counts as failed"] = "succeeds"
    approved: bool = False
    given: dict[str, bool | None] = field(factory=dict, hash=False)
    values: dict[str, int | None] = field(factory=dict, hash=False)
    to: str = ""

    def __str__(self) -> str:
        known = [f"`{preview(k, 160)}` is {_TRUTH[x]}" for k, x in self.given.items()]
        values = [
            f"`{preview(k, 160)}` is {'an error' if x is None else f'value {x}'}"
            for k, x in self.values.items()
        ]
        where = f", where {' and '.join([*values, *known])}" if known or values else ""
        call = f"The model calls {self.tool}{where}." + " A person approves." * self.approved
        ending = "returns what failed_when takes for a failure"
        ending = ending if self.outcome == "counts as failed" else self.outcome
        text = {
            "call": f"{call} It {ending}.",
            "start": f"{call} The next calls are its sub-agent's.",
            "end": f"The call of {self.tool} {ending}{where}.",
            "spent": "The model uses up the limits of the phase.",
            "next run": "The run ends, and another continues the conversation.",
        }[self.kind]
        move = "That completes the run." if self.to == FINISH else f"The phase is now {self.to}."
        return f"{text} {move}" if self.to else text


def steps_of(path: Path, side: Side) -> tuple[Step, ...]:
    steps, phase = [], 0
    sizes: dict[str, int] = {}  # of the pools
    numbers: dict[str, dict[int, int]] = {}
    for move, state in path:
        to = FINISH if state.phase == FINISHED else ""
        to = "" if state.phase == phase else to or side.book.phase_names[state.phase]
        phase, values = state.phase, dict[str, int | None]()
        for per, place in move.values.items():
            if place == 0:  # a new value, which goes to the end of its pool
                sizes[per] = (place := sizes.get(per, 2)) + 1
            known = numbers.setdefault(per, {})
            values[per] = None if place is None else known.setdefault(place, len(known) + 1)
        if isinstance(call := move.action, Call):
            step = Step(
                kind="call" if call.part == "whole" else call.part,
                tool=call.tool,
                outcome=move.outcome,
                approved=move.asked,
                given=dict(move.given),
                values=values,
                to=to,
            )
        else:
            step = Step(kind="spent" if call == "spend" else "next run", to=to)
        steps.append(step)
    return tuple(steps)


def in_words(steps: Sequence[Step]) -> str:
    """Numbered lines, in which steps that are repeated stand once."""
    return "".join(f"{line}\n" for line in _lines([str(each) for each in steps]))


def _lines(texts: list[str]) -> Iterator[str]:
    at = 0
    while at < len(texts):
        size, times = max(
            ((size, _repeats(texts, at, size)) for size in range(1, _LONGEST_REPEAT + 1)),
            key=lambda each: each[0] * each[1] if each[1] > 2 else -each[0],
        )
        times = times if times > 2 else 1
        yield from (f"{at + 1 + x}. {texts[at + x]}" for x in range(size))
        if times > 1:
            which = f"Step {at + 1}" if size == 1 else f"Steps {at + 1} to {at + size}"
            yield f"{at + size + 1} to {at + size * times}. {which}, {times - 1:,} more times."
        at += size * times


def _repeats(texts: list[str], at: int, size: int) -> int:
    parts = (texts[x : x + size] for x in range(at, len(texts), size))
    return sum(1 for _ in next(groupby(parts))[1])
