"""Summary tables for many replays. Only counts are kept, so memory does not grow with the input."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table

from fsm_agent.cli.common import plain
from fsm_agent.conversation.messages import Usage
from fsm_agent.support.text import counted, preview
from fsm_agent.transcripts.replay import Replay, findings

MAX_ROWS = 10

_LABELS = {True: "succeeded", False: "failed", None: "no label"}
_RUNGS = ("nudge", "reprompt", "stop")

Cells = Sequence[str | int]


class Summary:
    """Totals over the replays that are added, and the worst few of them."""

    def __init__(self) -> None:
        self._totals = Counter[str]()
        self._usage = Usage()
        self._endings = Counter[str]()
        self._labels = defaultdict[bool | None, Counter[str]](Counter)
        self._tools = defaultdict[str, Counter[str]](Counter)
        self._policies = defaultdict[str, Counter[str]](Counter)
        self._notes = Counter[str]()
        self._worst: list[tuple[tuple[int, ...], int, Cells]] = []

    def add(self, replay: Replay) -> None:
        self._totals.update(
            recordings=1,
            turns=replay.turns,
            calls=len(replay.tool_calls),
            saved=replay.tokens_saved,
        )
        self._usage += replay.usage
        self._endings[replay.stop_reason or findings.ending(replay)[0]] += 1
        reached = {"all", *(each.rung for each in replay.interventions)}
        reached |= {"wait" for each in replay.interventions if each.rung == "stop" and each.waits}
        self._labels[replay.success].update(reached)
        for each in replay.interventions:
            self._tools[each.tool][each.rung] += 1
        for column, calls in (("ran", replay.violations), ("refused", replay.refusals)):
            for call in calls:
                self._policies[call.policy][column] += 1
        for policy in {each.policy: 1 for each in (*replay.violations, *replay.refusals)}:
            self._policies[policy]["recordings"] += 1
        self._notes.update({note.rpartition(": ")[0] or note: 1 for note in replay.notes})
        if any(rank := findings.severity(replay)):
            ending = findings.ending(replay)[0]
            cells = (replay.id, ending, len(replay.violations), replay.tokens_saved)
            heapq.heappush(self._worst, (rank, -self._totals["recordings"], cells))
            if len(self._worst) > MAX_ROWS:
                heapq.heappop(self._worst)

    def parts(self) -> Iterator[RenderableType]:
        totals, tokens = self._totals, self._usage.total_tokens
        yield plain(
            f"{counted(totals['recordings'], 'recording')}: {counted(totals['turns'], 'turn')}, "
            f"{counted(totals['calls'], 'tool call')}, {findings.tokens(tokens, self._usage)}",
            "bold",
        )
        if saved := totals["saved"]:
            amount = findings.tokens(saved, self._usage)
            yield plain(f"Stopping would have saved {amount} ({saved / max(tokens, saved):.1%}).")
        yield from _table(("Stop reason", "Recordings"), self._endings.most_common())
        yield from _table(
            ("Label", "Recordings", "Nudged", "Re-prompted", "Stopped", "Stopped on a wait"),
            [
                (name, *(self._labels[label][key] for key in ("all", *_RUNGS, "wait")))
                for label, name in _LABELS.items()
                if label in self._labels and self._labels.keys() != {None}
            ],
        )
        yield from _table(("Tool", "Nudges", "Re-prompts", "Stops"), _ranked(self._tools, _RUNGS))
        yield from _table(
            ("Policy", "Violations", "Refusals", "Recordings"),
            _ranked(self._policies, ("ran", "refused", "recordings")),
        )
        yield from _table(
            ("Worst", "Ending", "Violations", "Tokens saved"),
            [cells for _, _, cells in sorted(self._worst, reverse=True)],
        )
        yield from _table(("Note", "Recordings"), self._notes.most_common())


def _ranked(counts: dict[str, Counter[str]], columns: Iterable[str]) -> list[Cells]:
    ranked = sorted(counts.items(), key=lambda each: -each[1].total())
    return [(name, *(tally[column] for column in columns)) for name, tally in ranked]


def _table(headings: Sequence[str], rows: Sequence[Cells]) -> Iterator[RenderableType]:
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading, cell in zip(headings, rows[0], strict=True):
        figure = isinstance(cell, int)
        table.add_column(heading, justify="right" if figure else "left", overflow="fold")
    for row in rows[:MAX_ROWS]:
        table.add_row(*(f"{c:,}" if isinstance(c, int) else plain(preview(c, 200)) for c in row))
    yield ""
    yield table
    if len(rows) > MAX_ROWS:
        yield plain(f"and {len(rows) - MAX_ROWS:,} more; --json has all", "dim")
