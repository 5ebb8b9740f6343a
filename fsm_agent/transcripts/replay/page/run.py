"""One run as the page shows it: a card for each passage, and the machine's steps."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fsm_agent.conversation import heuristics
from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.core.budgets import BUDGETS, Limits
from fsm_agent.core.rules import PHASE_RULE
from fsm_agent.core.settings import Settings
from fsm_agent.diagrams import sentences
from fsm_agent.spec.table import Row
from fsm_agent.support.text import clip, counted, preview, printable
from fsm_agent.transcripts.replay.host import arguments_of
from fsm_agent.transcripts.replay.passages import Exchange, Passage, passages
from fsm_agent.transcripts.replay.report import JOURNAL, Violation
from fsm_agent.transcripts.replay.timeline import Decision, DetailedReplay, Timeline
from fsm_agent.transcripts.transcript import is_unrecorded

MAX_TEXT = 50_000_000  # characters in one run; past that, its longest texts are cut
SHORTEST_CUT = 200
MAX_ARGUMENTS = 30  # a call with more is shown as it was written


class Part(NamedTuple):
    """A text on a card. `kind` is its CSS class."""

    kind: str
    label: str
    text: str


def rule_key(breach: Violation) -> str:
    return f"{'policy' if breach.by_policy else 'rule'}:{printable(breach.rule)}"


def meanings(settings: Settings) -> dict[str, tuple[str, str]]:
    """The name of each rule and policy, and what it says, by `rule_key`."""
    found = [("policy", str(each), "") for each in settings.policies]
    for book in settings.rulebooks:
        if book.phases:
            found.append(("rule", PHASE_RULE, "A tool runs only in a phase that offers it."))
        for rule in book.rules:
            found.append(("rule", rule.name, sentences.rule(rule).replace(sentences.CODE, "")))
    return {f"{kind}:{printable(name)}": (printable(name), text) for kind, name, text in found}


def run_data(detailed: DetailedReplay) -> dict[str, Any]:
    timeline, found = detailed.timeline, passages(detailed)
    rules, guess = meanings(timeline.settings), detailed.replay.format != JOURNAL
    parts = [[*_breaches(each, rules), *_texts(each, guess)] for each in found]
    sizes = [len(part.text) for each in parts for part in each]
    room, place = _room(sizes), {each: at for at, each in enumerate(found)}
    cards = []
    for passage, texts in zip(found, parts, strict=True):
        kind, title = _heading(passage)
        card: dict[str, Any] = {
            "kind": kind,
            "title": printable(preview(title, 400)),
            "turn": passage.turn,
            "parts": [(x.kind, printable(x.label), printable(clip(x.text, room))) for x in texts],
        }
        more = {
            "id": isinstance(passage.item, Exchange) and printable(preview(passage.item.call.id)),
            "unplayed": not passage.played,
            "finding": passage.is_finding,
            "rules": [rule_key(each.violation) for each in passage.breaches],
            "loop": passage.loop and (passage.repeat, len(passage.loop), place[passage.loop[0]]),
        }
        cards.append(card | {key: value for key, value in more.items() if value})
    limits = {timeline.settings.limits: 0}  # a resume can lower them
    steps = list(_steps(timeline, found, limits))
    return {
        "cards": cards,
        "steps": steps,
        "budgets": [budget.field.capitalize() for budget in BUDGETS],
        "limits": [[budget.limit(each) for budget in BUDGETS] for each in limits],
        "phases": {turn: printable(name) for turn, name in timeline.phases.items()},
        "cut": sum(size > room for size in sizes),
    }


def _room(sizes: Sequence[int]) -> int:
    """The length to which the longest texts must be cut, for all to fit in MAX_TEXT."""
    left = MAX_TEXT
    for done, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - done)):
            return max(share, SHORTEST_CUT)
        left -= size
    return MAX_TEXT


def _steps(
    timeline: Timeline, found: Sequence[Passage], limits: dict[Limits, int]
) -> Iterator[tuple[Any, ...]]:
    """A step for each state that the run passes through, and for each card. See run.js."""
    rows = {row: at for at, row in enumerate(timeline.spec.rows)}
    in_frame, card = defaultdict[int, list[Passage]](list), -1
    for passage in found:
        in_frame[passage.frame].append(passage)
    for at, frame in enumerate(timeline.frames):
        used = [round(amount, 6) for amount in frame.used]
        limit = limits.setdefault(frame.limits, len(limits)) if frame.limits else 0
        states, shown = _state_by_state(frame.rows), in_frame[at]
        counts = [len(shown)] + [0] * (len(states) - 1)
        if shown and isinstance(last := shown[-1].item, Decision) and last.kind == "end":
            counts[0] -= 1
            counts[-1] += 1
        for taken, count in zip(states, counts, strict=True):
            for _ in range(count or bool(taken)):
                card += bool(count)
                yield frame.turn, card, [rows[row] for row in taken], used, limit


def _state_by_state(rows: Sequence[Row]) -> list[Sequence[Row]]:
    cuts = [at + 1 for at, row in enumerate(rows[:-1]) if row.target]
    return [rows[start:end] for start, end in itertools.pairwise([0, *cuts, len(rows)])]


def _heading(passage: Passage) -> tuple[str, str]:
    """A card's CSS class and title."""
    match item := passage.item:
        case Exchange():
            return "call", item.call.name
        case Decision():
            return (
                "end" if item.completes else "move" if item.kind == "move" else "moment",
                f"{item}",
            )
        case Message(role="user"):
            return ("person", "person") if item.from_person else ("harness", "harness")
        case Message():
            who = {"assistant": "model", "system": "system"}.get(item.role)
            return who or "harness", who or f"a result of {item.name or 'a tool'}, without its call"
    return "call", "a call that is not on record"


def _breaches(passage: Passage, rules: dict[str, tuple[str, str]]) -> Iterator[Part]:
    for each in passage.breaches:
        _, meaning = rules.get(rule_key(each.violation), ("", ""))
        advice = each.violation.advice and f"Here: {each.violation.advice}"
        yield Part("breach", str(each), "\n".join(filter(None, (meaning, advice))))


def _texts(passage: Passage, guess: bool) -> Iterator[Part]:
    """With `guess`, a result may read as an error: most formats flag none."""
    match passage.item:
        case Exchange(call, result, amended):
            yield from _arguments(call)
            if amended:
                yield Part("argument", "changed by a hook or a person to", amended)
            if result is None or is_unrecorded(result):
                yield Part("missing", "no result on record", "")
            elif result.is_error:
                yield Part("error", "error", _text(result))
            elif guess and heuristics.is_failed_check(result.content):
                yield Part("error", "result, which reads as an error", _text(result))
            else:
                yield Part("result", "result", _text(result))
        case Decision(cause=cause) if cause:
            yield Part("error", "cause", cause)
        case Message() as message:
            yield Part("said", "", _text(message))


def _arguments(call: ToolCall) -> Iterator[Part]:
    """Each argument by itself, and a string without JSON's escapes."""
    fields = arguments_of(call)
    if fields is None or len(fields) > MAX_ARGUMENTS:
        yield Part("argument", "", call.arguments)
        return
    for name, value in fields.items():
        is_text = isinstance(value, str) and value.strip()
        yield Part("argument", name, value if is_text else json.dumps(value, ensure_ascii=False))


def _text(message: Message) -> str:
    images = f"\n({counted(len(message.images), 'image')})" if message.images else ""
    return text.strip("\n") if (text := message.content + images).strip() else "(empty)"
