"""Writes the HTML page of a replay: a table of every run, and the messages of as many as fit."""

import base64
import heapq
import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fsm_agent.core.settings import Settings
from fsm_agent.diagrams.figure import draw
from fsm_agent.diagrams.page import data_block, page
from fsm_agent.diagrams.values import Values
from fsm_agent.spec.table import Spec
from fsm_agent.support.text import counted, preview, printable
from fsm_agent.transcripts.replay.findings import Severity, severity
from fsm_agent.transcripts.replay.page.run import run_data
from fsm_agent.transcripts.replay.page.table import Table
from fsm_agent.transcripts.replay.timeline import DetailedReplay

ROOM = 20_000_000  # bytes for the packed runs, though the worst is always kept
MAX_NOTICES = 100

_SCRIPTS = ("common.js", "table.js", "cards.js", "run.js", "search.js", "page.js")


class _Held(NamedTuple):
    rank: tuple[Severity, int]
    packed: str
    figure: int


class Page:
    """Collects replays. Once it is full, the messages of the least bad runs make way."""

    def __init__(self, audited: Settings | None = None) -> None:
        self._table = Table(audited)
        self._ranks: list[tuple[Severity, int]] = []  # by row; of equals, the earlier is worse
        self._held: list[_Held] = []  # a heap
        self._dropped: tuple[Severity, int] | None = None  # the worst run that had to make way
        self._figures: dict[tuple[Spec, Settings], tuple[int, str]] = {}
        self._size = 0

    def offer(self, detailed: DetailedReplay, pick: str) -> None:
        """Add a run. `pick` is the part of a command line that picks it."""
        self._table.add(detailed, pick)
        self._ranks.append(rank := (severity(detailed.replay), -len(self._ranks)))
        if self._dropped and rank < self._dropped:
            return
        figure = self._figure(detailed.timeline.spec, detailed.timeline.settings)
        packed = _pack(run_data(detailed) | {"figure": figure})
        heapq.heappush(self._held, _Held(rank, packed, figure))
        self._size += len(packed)
        while self._size > ROOM and len(self._held) > 1:
            self._dropped, packed, _ = heapq.heappop(self._held)
            self._size -= len(packed)

    @property
    def scope(self) -> str:
        every, held = counted(len(self._ranks), "recording"), len(self._held)
        if held == len(self._ranks):
            return every
        return f"{every}, and the messages of the worst {held:,}"

    def html(self, command: tuple[str, str], notices: Sequence[str] = ()) -> str:
        """`command` is what goes before and after a `pick`. `notices` concern the whole input."""
        held = {-each.rank[1]: each for each in self._held}
        order, runs = [-at for _, at in sorted(self._ranks, reverse=True)], self._table.runs
        data = {
            "runs": [runs[at] | {"held": at in held, "block": at} for at in order],
            "rules": self._table.rules,
            "command": command,
            "notices": [printable(preview(each, 1_000)) for each in notices[:MAX_NOTICES]],
            "moreNotices": max(len(notices) - MAX_NOTICES, 0),
        }
        drawn = {each.figure for each in self._held}
        body = [
            _asset("page.html"),
            *(data_block(f"run-{at}", each.packed) for at, each in held.items()),
            *(data_block(f"figure-{at}", x) for at, x in self._figures.values() if at in drawn),
            data_block("data", _pack(data)),
        ]
        subject = preview(runs[0]["id"]) if len(runs) == 1 else counted(len(runs), "run")
        script = "".join(map(_asset, _SCRIPTS))
        return page(f"Replay of {subject}", "\n".join(body), css=_asset("page.css"), script=script)

    def _figure(self, spec: Spec, settings: Settings) -> int:
        if (spec, settings) not in self._figures:
            figure = draw(spec, Values.of(settings.to_dict()))
            rows = [
                {
                    "text": printable(str(row)),
                    "line": figure.rows.get(row),
                    "state": row.target or row.source,
                    "node": figure.states.get(row.target or row.source),
                }
                for row in spec.rows
            ]
            packed = _pack({"svg": figure.svg, "rows": rows})
            self._figures[spec, settings] = len(self._figures), packed
            self._size += len(packed)
        return self._figures[spec, settings][0]


def _pack(data: Any) -> str:
    """JSON as `unpack` in common.js reads it. A browser unpacks only the run that is opened."""
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
