"""Writes the HTML page that steps through replays. page.js describes the data that it reads."""

import heapq
import itertools
from pathlib import Path
from typing import Any

from attrs import evolve

from fsm_agent.conversation.messages import Message
from fsm_agent.core.budgets import BUDGETS, Limits
from fsm_agent.core.settings import Settings
from fsm_agent.diagrams.figure import Figure, draw
from fsm_agent.diagrams.page import data_block, page
from fsm_agent.diagrams.values import Values
from fsm_agent.spec.table import Row, Spec
from fsm_agent.support.text import clip, counted, preview, printable
from fsm_agent.transcripts.replay.findings import ending, findings, severity, size
from fsm_agent.transcripts.replay.report import Violation
from fsm_agent.transcripts.replay.timeline import Decision, DetailedReplay, Frame, Item

MAX_RECORDINGS = 50
MAX_STEPS = 400_000  # of all the recordings, though the worst one is always kept whole
MAX_TEXT = 16_000_000  # characters, shared out among the messages
LONGEST_TEXT, SHORTEST_TEXT = 20_000, 120
MAX_LISTED = 5  # violations above the diagram; all of them are among the messages

_CARDS = {"refusal": "violation", "move": "move"}


class Page:
    """Collects replays for a page. It keeps only the worst, which bounds the page's size."""

    def __init__(self) -> None:
        self._kept: list[tuple[tuple[int, ...], int, DetailedReplay]] = []  # a heap, by severity
        self._offered = self._steps = 0

    def offer(self, detailed: DetailedReplay) -> None:
        self._offered += 1
        self._steps += len(detailed.timeline.frames)
        heapq.heappush(self._kept, (severity(detailed.replay), -self._offered, detailed))
        while len(self._kept) > (1 if self._steps > MAX_STEPS else MAX_RECORDINGS):
            self._steps -= len(heapq.heappop(self._kept)[-1].timeline.frames)

    @property
    def scope(self) -> str:
        every, kept = counted(self._offered, "recording"), len(self._kept)
        return every if kept == self._offered else f"the worst {kept} of {every}"

    def html(self) -> str:
        kept = [each for *_, each in sorted(self._kept, reverse=True)]
        texts = sum(len(frame.items) for each in kept for frame in each.timeline.frames)
        room = min(max(MAX_TEXT // (texts or 1), SHORTEST_TEXT), LONGEST_TEXT)
        figures: dict[tuple[Spec, Settings], Figure] = {}
        recordings = []
        for detailed in kept:
            spec, settings = key = detailed.timeline.spec, detailed.timeline.settings
            if key not in figures:
                figures[key] = draw(spec, Values.of(settings.to_dict()))
            recording = _recording(detailed, figures[key], room)
            recordings.append(recording | {"figure": list(figures).index(key)})
        names = [budget.field.replace("_", " ").capitalize() for budget in BUDGETS]
        body = [
            _asset("page.html"),
            *(f'<template class="figure">{each.svg}</template>' for each in figures.values()),
            data_block("data", {"scope": self.scope, "budgets": names, "recordings": recordings}),
        ]
        title = f"Replay of {preview(kept[0].replay.id) if self._offered == 1 else self.scope}"
        return page(title, "\n".join(body), css=_asset("page.css"), script=_asset("page.js"))


def _recording(detailed: DetailedReplay, figure: Figure, room: int) -> dict[str, Any]:
    replay, timeline = detailed.replay, detailed.timeline
    rows: dict[Row, int] = {}
    limits: dict[Limits, int] = {timeline.settings.limits: 0}  # a resume can lower them
    steps = [
        [
            frame.turn,
            [rows.setdefault(row, len(rows)) for row in frame.rows],
            [round(amount, 2) for amount in frame.used],
            limits.setdefault(frame.limits, len(limits)) if frame.limits else 0,
            [card for item in frame.items for card in _cards(item, room)],
        ]
        for whole in timeline.frames
        for frame in _state_by_state(whole)
    ]
    listed = [(f"Turn {each.turn:,}: {each}.", "bad") for each in replay.violations[:MAX_LISTED]]
    if more := len(replay.violations) - len(listed):
        listed.append((f"And {counted(more, 'more violation')}.", "bad"))
    remarks = [*findings(replay), *listed, *((f"Note: {note}.", "muted") for note in replay.notes)]
    badge, tone = ending(replay)
    if replay.violations:
        badge, tone = f"{badge}, {counted(len(replay.violations), 'violation')}", "bad"
    return {
        "id": printable(preview(replay.id, 200)),
        "about": printable(f"{replay.file} · {replay.format} · {size(replay)}"),
        "ending": (badge, tone),
        "remarks": [(printable(clip(text, 1_000)), tone) for text, tone in remarks],
        "limits": [[budget.limit(each) for budget in BUDGETS] for each in limits],
        "estimated": replay.usage.estimated,
        "rows": [
            {
                "text": printable(str(row)),
                "line": figure.rows.get(row),
                "state": row.target or row.source,
                "node": figure.states.get(row.target or row.source),
            }
            for row in rows
        ],
        "steps": steps,
    }


def _state_by_state(frame: Frame) -> list[Frame]:
    """Split a step that passes through several states, so that the page can stop in each."""
    cuts = [at + 1 for at, row in enumerate(frame.rows[:-1]) if row.target]
    if not cuts:
        return [frame]
    bounds = itertools.pairwise([0, *cuts, len(frame.rows)])
    parts = [evolve(frame, items=[], rows=frame.rows[start:end]) for start, end in bounds]
    for item in frame.items:
        parts[-1 if isinstance(item, Decision) and item.kind == "end" else 0].items.append(item)
    return parts


def _cards(item: Item, room: int) -> list[tuple[str, str, str]]:
    """The item's cards in the list of messages: each a CSS class, a heading and a text."""
    match item:
        case Violation():
            cards = [("violation", str(item), "")]
        case Decision():
            kind = "end" if item.completes else _CARDS.get(item.kind, "moment")
            cards = [(kind, str(item), "")]
        case Message(role="assistant"):
            said = item.content.strip() or not item.tool_calls
            cards = [("model", "model", item.content or "(empty)")] if said else []
            cards += [("call", f"→ {call.name}", call.arguments) for call in item.tool_calls]
        case Message(role="tool"):
            cards = [("error" if item.is_error else "result", f"← {item.name}", _text(item))]
        case _:
            who = "system" if item.role == "system" else "person" if item.from_person else "harness"
            cards = [(who, who, _text(item))]
    return [
        (kind, printable(preview(heading, 400)), printable(clip(text, room)))
        for kind, heading, text in cards
    ]


def _text(message: Message) -> str:
    images = f"\n({counted(len(message.images), 'image')})" if message.images else ""
    return (message.content + images).strip() or "(empty)"


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
