"""A small diagram, with a few words on each arrow: the overview of a spec, or an agent's phases."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile

from attrs import evolve, frozen

from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.phases import FINISH, Move, Phase
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.diagrams import sentences
from fsm_agent.diagrams.labels import legible
from fsm_agent.diagrams.picture import SHARED_BY, main_cycle
from fsm_agent.spec.table import TERMINATED, Row, Spec

OVERVIEW_LEGEND = (
    "Left out: input from outside such as a cancel; resuming; what follows a failed model "
    "call, other than a retry; compaction, other than a summary; "
    "and the ladder for answers that are sent back."
)
_RARE = {"recovered", "failed", "overspent", "retry_cancelled", "answer_sent_back"}
_RARE |= {"oversized", "can_fall_back"}
_PHRASES_ON_AN_ARROW = 2
# By the last guard of a row, else its last action, else its event. Other names stand as they are.
_WORDS = {
    **{name: "budget spent" for each in BUDGETS for name in (each.guard, each.stay_guard)},
    **dict.fromkeys(("needs_approval", "held_up_by_approval"), "needs approval"),
    **dict.fromkeys(("not_yet_corrected", "answer_invalid", "may_not_finish"), "reply sent back"),
    **dict.fromkeys(("steering_queued", "follow_up_queued", "asked_to_continue"), "more input"),
    **dict.fromkeys(("model_refused", "output_cut", "reply_unusable"), "no usable reply"),
    "last_turn_over": "budget spent",
    "call_model": "budget left",
    "has_calls": "tool calls",
    "batch_scored": "results",
    "can_retry": "call failed",
    "retry_due": "retry",
    "finish_completed": "answer",
    "finish_due": "finished",
    "nudge_due": "repeats",
    "reprompt_due": "repeats again",
    "stop_due": "stuck",
    "next": "",
}


@frozen
class Shape:
    name: str
    kind: str  # main, side or end
    lines: tuple[str, ...] = ()
    mark: str = ""

    @property
    def title(self) -> str:
        return f"{self.name} ({self.mark})" if self.mark else self.name


@frozen
class Arrow:
    source: str
    target: str
    words: str
    main: bool = False
    mark: str = ""

    @property
    def label(self) -> str:
        return f"{self.mark.upper()} {self.words}" if self.mark else self.words


@frozen
class Sketch:
    """It starts at the first shape."""

    shapes: tuple[Shape, ...]
    arrows: tuple[Arrow, ...]


def overview(spec: Spec) -> Sketch:
    cycle = main_cycle(spec)
    steps = set(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    moves = [row for row in spec.rows if row.target not in (None, row.source)]
    shared = Counter((row.event, row.guards, row.target) for row in moves if row.event != "next")
    usual = [
        row
        for row in moves
        if _RARE.isdisjoint((row.event, *row.guards))
        and shared[row.event, row.guards, row.target] < SHARED_BY
    ]
    entered, left = {row.target for row in usual}, {row.source for row in usual} | {TERMINATED}
    phrases: dict[tuple[str, str], list[str]] = {}
    for row in moves:
        if row in usual or row.target not in entered or row.source not in left:
            # A row with no guard takes the usual case, so its words come first.
            found = phrases.setdefault((row.source, str(row.target)), [])
            found.insert(len(found) if row.guards else 0, _phrase(row))
    kinds = dict.fromkeys(cycle, "main") | {TERMINATED: "end"}
    others = (name for name in spec.states if name != TERMINATED)
    names = dict.fromkeys((spec.initial, *cycle, *others, TERMINATED))
    return Sketch(
        tuple(Shape(name, kinds.get(name, "side")) for name in names),
        tuple(Arrow(*pair, _few(words), pair in steps) for pair, words in phrases.items()),
    )


def phases(book: Rulebook, before: Rulebook | None = None) -> Sketch:
    """The phases, with what has changed since `before` marked."""
    new, old = _phases(book), _phases(before or book)
    known = {each.name: each for each in old.shapes}
    shapes = [
        x if x == known.get(x.name) else evolve(x, mark="changed" if x.name in known else "added")
        for x in new.shapes
    ]
    kept = {each.name for each in shapes}
    shapes += [evolve(each, mark="removed") for each in old.shapes if each.name not in kept]
    arrows = [each if each in old.arrows else evolve(each, mark="added") for each in new.arrows]
    arrows += [evolve(each, mark="removed") for each in old.arrows if each not in new.arrows]
    return Sketch(tuple(sorted(shapes, key=lambda each: each.kind == "end")), tuple(arrows))


def wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(legible(text), width, break_on_hyphens=False, break_long_words=width > 20)


def _phrase(row: Row) -> str:
    if row.guards:
        return _WORDS.get(row.guards[-1], row.guards[-1].replace("_", " "))
    known = (_WORDS[name] for name in (*row.actions[-1:], row.event) if name in _WORDS)
    return next(known, row.event.replace("_", " "))


def _few(phrases: Iterable[str]) -> str:
    found = list(dict.fromkeys(phrases))
    found = list(takewhile(bool, found))  # a usual case that needs no words covers the rest
    return ", ".join(found[:_PHRASES_ON_AN_ARROW] + ["…"] * (len(found) > _PHRASES_ON_AN_ARROW))


def _phases(book: Rulebook) -> Sketch:
    shapes, arrows = [], []
    for name, phase in book.phases.items():
        shapes.append(Shape(str(name), "main", tuple(_facts(phase))))
        arrows += [Arrow(name, each.to, _words(each)) for each in phase.next]
        if phase.when_spent:
            arrows.append(Arrow(name, phase.when_spent, "when its limits are spent"))
    if any(each.target == FINISH for each in arrows):
        shapes.append(Shape(FINISH, "end"))
    return Sketch(tuple(shapes), tuple(arrows))


def _facts(phase: Phase) -> Iterator[str]:
    yield "all tools" if phase.tools is None else ", ".join(phase.tools) or "no tools"
    if not phase.may_finish:
        yield "may not finish here"
    if limits := sentences.limits(phase.limits):
        yield f"at most {limits} a stay"
    if phase.model:
        yield f"model {phase.model}"


def _words(move: Move) -> str:
    if move.choice:
        return "the model chooses"
    ways = [(move.after, "succeeds"), (move.after_failure, "fails")]
    calls = ", or ".join(f"{' or '.join(tools)} {how}" for tools, how in ways if tools)
    return calls + (f" and {sentences.shown(move.when)}" if move.when else "")
