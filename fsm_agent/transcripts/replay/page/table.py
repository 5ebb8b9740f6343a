"""What the page knows of every run, even of one whose messages it has no room for."""

import math
from collections import Counter
from typing import Any

from fsm_agent.core.settings import Settings
from fsm_agent.support.text import preview, printable
from fsm_agent.transcripts.replay import findings
from fsm_agent.transcripts.replay.names import Names
from fsm_agent.transcripts.replay.page.run import meanings, rule_key
from fsm_agent.transcripts.replay.timeline import DetailedReplay


class Table:
    def __init__(self, audited: Settings | None) -> None:
        self.runs: list[dict[str, Any]] = []
        self.rules: dict[str, dict[str, str]] = {}  # by the key that an address has for each
        self._names = Names()
        if audited:
            self._add_rules(audited)

    def add(self, detailed: DetailedReplay, pick: str) -> None:
        replay, usage = detailed.replay, detailed.replay.usage
        self._add_rules(detailed.timeline.settings)
        breaches = [(each, False) for each in replay.violations]
        breaches += [(each, True) for each in replay.refusals]
        for each, _ in breaches:
            self.rules.setdefault(rule_key(each), {"name": printable(each.rule), "meaning": ""})
        rungs = Counter(each.rung for each in replay.interventions)
        ending, tone = findings.ending(replay)
        remarks = [
            *findings.findings(replay),
            *((f"Note: {note}.", "muted") for note in replay.notes),
        ]
        self.runs.append(
            {
                "name": self._names.give(replay.id, replay.file),
                "id": printable(preview(replay.id or replay.file, 200)),
                "file": printable(replay.file),
                "about": printable(f"{replay.format} · {findings.size(replay)}"),
                "pick": pick,
                "ending": replay.stop_reason or ending,
                "stoppedAt": replay.stopped_at,
                "tone": tone,
                "cause": printable(preview(findings.cause(replay), 1_000)),
                "success": replay.success,
                "turns": replay.turns,
                "tokens": usage.total_tokens,
                "estimated": usage.estimated,
                "dollars": usage.dollars if 0 < usage.dollars < math.inf else None,
                "rungs": rungs,
                "breaches": [
                    (rule_key(each), each.turn, printable(preview(each.tool)), refused)
                    for each, refused in sorted(breaches, key=lambda each: each[0].turn)
                ],
                "warning": printable(preview(" ".join(replay.warnings), 200)),
                "remarks": [(printable(preview(text, 4_000)), tone) for text, tone in remarks],
            }
        )

    def _add_rules(self, settings: Settings) -> None:
        """List rules that nothing broke too. Journals may give one name several meanings."""
        for key, (name, meaning) in meanings(settings).items():
            known = self.rules.setdefault(key, {"name": name, "meaning": meaning})
            if known["meaning"] != meaning:
                known["meaning"] = "It differs between runs."
