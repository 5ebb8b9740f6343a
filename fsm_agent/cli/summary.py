"""Summary tables for many replays. Only counts are kept, so memory does not grow with the input."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table

from fsm_agent.cli.common import plain
from fsm_agent.conversation.messages import Usage
from fsm_agent.core.rules import PHASE_RULE
from fsm_agent.core.settings import Settings
from fsm_agent.support.text import counted, preview
from fsm_agent.transcripts.replay import Replay, findings
from fsm_agent.transcripts.replay.timeline import ANSWERING

MAX_ROWS = 10
MAX_RULES = 1_001  # all that one file can have, and `phase`

_LABELS = {True: "succeeded", False: "failed", None: "no label"}
_RUNGS = ("nudge", "reprompt", "stop")

Cells = Sequence[str | int]


class Summary:
    """Totals over the replays that are added, and the worst few of them."""

    def __init__(self, audited: Settings | None = None) -> None:
        self._totals = Counter[str]()
        self._usage = Usage()
        self._endings = Counter[str]()
        self._labels = defaultdict[bool | None, Counter[str]](Counter)
        self._tools = defaultdict[str, Counter[str]](Counter)
        self._policies = defaultdict[str, Counter[str]](Counter)
        self._rules = defaultdict[tuple[str, str], Counter[str]](Counter)  # by name and action
        for book in audited.rulebooks if audited else ():
            self._rules |= {(PHASE_RULE, "refuse"): Counter[str]()} if book.phases else {}
            self._rules |= {(rule.name, rule.otherwise): Counter[str]() for rule in book.rules}
        self._notes = Counter[str]()
        self._worst: list[tuple[findings.Severity, int, Cells]] = []

    def add(self, replay: Replay) -> None:
        self._totals.update(
            recordings=1,
            turns=replay.turns,
            calls=len(replay.tool_calls),
            saved=replay.tokens_saved,
            doubted=bool(replay.warnings),
            unpriced=not replay.usage.dollars,
        )
        self._usage += replay.usage
        self._endings[replay.stop_reason or findings.ending(replay)[0]] += 1
        reached = {"all", *(each.rung for each in replay.interventions)}
        reached |= {"wait" for each in replay.interventions if each.rung == "stop" and each.waits}
        self._labels[replay.success].update(reached)
        for each in replay.interventions:
            self._tools[each.tool or ANSWERING][each.rung] += 1
        self._add_breaches(replay)
        self._notes.update({note.rpartition(": ")[0] or note: 1 for note in replay.notes})
        if (rank := findings.severity(replay)).has_findings:
            ending = findings.ending(replay)[0]
            cells = (replay.id, ending, len(replay.violations), rank.tokens, replay.tokens_saved)
            heapq.heappush(self._worst, (rank, -self._totals["recordings"], cells))
            if len(self._worst) > MAX_ROWS:
                heapq.heappop(self._worst)

    def _add_breaches(self, replay: Replay) -> None:
        label, touched = _LABELS[replay.success], {}
        for column, calls in (("ran", replay.violations), ("refused", replay.refusals)):
            for call in calls:
                key = call.rule, call.action
                tally = self._policies[call.policy] if call.by_policy else self._rules[key]
                tally.update((column, label))
                touched[key, call.by_policy] = tally
        for tally in touched.values():
            tally.update(("recordings", f"{label} recordings"))

    def _rule_table(self) -> Iterator[RenderableType]:
        labels = [name for label, name in _LABELS.items() if label in self._labels]
        refusals = ["refused"] if any(each["refused"] for each in self._rules.values()) else []
        if self._rules:
            yield ""
            yield plain("Breaches of each rule, and in how many recordings, by their label:")
        rows: list[Cells] = [
            (
                *rule,
                *(f"{n[x]:,} in {n[f'{x} recordings']:,}" if n[x] else "0" for x in labels),
                *(n[x] for x in refusals),
            )
            for rule, n in self._rules.items()
        ]
        yield from _table(
            ("Rule", "Action", *map(str.capitalize, labels + refusals)), rows, MAX_RULES
        )

    def parts(self) -> Iterator[RenderableType]:
        totals, tokens = self._totals, self._usage.total_tokens
        yield plain(
            f"{counted(totals['recordings'], 'recording')}: {counted(totals['turns'], 'turn')}, "
            f"{counted(totals['calls'], 'tool call')}, {findings.spent(self._usage)}",
            "bold",
        )
        if self._usage.dollars and (unpriced := totals["unpriced"]):
            yield plain(f"The money leaves out {counted(unpriced, 'recording')} of unknown cost.")
        if doubted := totals["doubted"]:
            amount = counted(doubted, "recording")
            yield plain(f"The findings on {amount} are incomplete: see the warnings.", "red")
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
        yield from self._rule_table()
        yield from _table(
            ("Worst", "Ending", "Violations", "Tokens", "Saved"),
            [cells for _, _, cells in sorted(self._worst, reverse=True)],
        )
        yield from _table(("Note", "Recordings"), self._notes.most_common())


def _ranked(counts: dict[str, Counter[str]], columns: Sequence[str]) -> list[Cells]:
    ranked = sorted(counts.items(), key=lambda each: -sum(each[1][x] for x in columns))
    return [(name, *(tally[column] for column in columns)) for name, tally in ranked]


def _table(
    headings: Sequence[str], rows: Sequence[Cells], most: int = MAX_ROWS
) -> Iterator[RenderableType]:
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading, cell in zip(headings, rows[0], strict=True):
        figure = isinstance(cell, int)
        table.add_column(heading, justify="right" if figure else "left", overflow="fold")
    for row in rows[:most]:
        table.add_row(*(f"{c:,}" if isinstance(c, int) else plain(preview(c, 200)) for c in row))
    yield ""
    yield table
    if len(rows) > most:
        yield plain(f"and {len(rows) - most:,} more; --json has all", "dim")
