"""Scores each finished batch of tool calls for how much it repeats earlier ones.

The machine's ladder decides what a score leads to. docs/loop-detection.md gives the two rules.
"""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal

from attrs import define, frozen

from fsm_agent.conversation import arguments, heuristics
from fsm_agent.conversation.masking import masked
from fsm_agent.conversation.messages import Message, ToolCall

SCATTERED_DISCOUNT = 2  # repeats with new work between them count half
WAIT_DISCOUNT = 4
FRUITLESS_ALLOWANCE = 2  # turns that may try other arguments against the same error
# Refusals by rules begin so. They count as one answer, whichever rule gave them.
BROKE_RULE = "Error: this call was refused, and was not run. Rule "


@frozen
class Traits:
    """What a tool declares: that it waits, that it is never counted, and its cosmetic fields."""

    waits: bool = False
    exempt: bool = False
    cosmetic: tuple[str, ...] = ()


@frozen
class Finding:
    """A batch's highest score, and the `slot` in the batch of the first call that has it.

    `count` is how often that call was seen or, if `fruitless`, how many turns in a row got the
    same error or the same "nothing found".
    """

    score: int = 0
    slot: int = 0
    count: int = 0
    fruitless: bool = False


@frozen
class _Outcome:
    """A call and its result. `key` is equal for those that repeat each other."""

    slot: int
    key: bytes
    answer: bytes  # a digest of the masked result alone
    waits: bool
    result: Message


@define
class _Tally:
    total: int = 0
    last_turn: int = 0


_UNDECLARED = Traits()
_NO_REPEAT = Finding()


class Detector:
    """Scores the batches of one run. It keeps digests and counts, never a text."""

    def __init__(
        self, match: Literal["outcome", "arguments"], traits: Mapping[str, Traits]
    ) -> None:
        self._match, self._traits = match, traits
        self.clear()

    def clear(self) -> None:
        """Forget every call."""
        self._turn = self._last_wait = 0
        self._tallies: dict[Hashable, _Tally] = {}
        self._recent: dict[bytes, int] = {}
        self._streaks: dict[bytes, int] = {}
        self._fruitless: dict[bytes, bool] = {}

    def key(self, call: ToolCall, result: Message) -> Hashable:
        """A value that is equal for calls that repeat each other."""
        if self._match == "arguments":
            return _digest(call.name, arguments.canonical(call.arguments))
        return self._outcome_of(0, call, result).key

    def observe(self, batch: Sequence[tuple[ToolCall, Message]]) -> Finding:
        """Count one turn's calls, each with its result, and score them."""
        self._turn += 1
        counted = [
            (slot, call, result)
            for slot, (call, result) in enumerate(batch)
            if not self._traits.get(call.name, _UNDECLARED).exempt
        ]
        if self._match == "arguments":
            findings = [self._by_arguments(*each) for each in counted]
        else:
            findings = self._by_outcome([self._outcome_of(*each) for each in counted])
        best = max(findings, key=lambda finding: finding.score, default=_NO_REPEAT)
        return best if best.score else _NO_REPEAT

    def _by_arguments(self, slot: int, call: ToolCall, result: Message) -> Finding:
        if not result.content:
            return _NO_REPEAT
        tally = self._tallies.setdefault(self.key(call, result), _Tally())
        tally.total += tally.last_turn != self._turn
        tally.last_turn = self._turn
        return Finding(tally.total, slot, tally.total)

    def _by_outcome(self, outcomes: list[_Outcome]) -> list[Finding]:
        if not outcomes:
            return []
        distinct: dict[bytes, _Outcome] = {}
        for outcome in outcomes:
            distinct.setdefault(outcome.key, outcome)
        # The calls of a batch have no order in time, so a new one or a wait affects them all.
        new = [each for each in distinct.values() if each.key not in self._tallies]
        if new:
            self._recent = {}
        if any(each.waits for each in outcomes):
            self._last_wait = self._turn
        repeats = [self._count(each) for each in distinct.values()]
        return repeats + self._extend_streaks(outcomes, new)

    def _count(self, outcome: _Outcome) -> Finding:
        tally = self._tallies.setdefault(outcome.key, _Tally())
        waited = outcome.waits or 0 < tally.last_turn <= self._last_wait
        tally.last_turn = self._turn
        tally.total += not waited
        recent = self._recent[outcome.key] = self._recent.get(outcome.key, 0) + 1
        if waited or _is_empty(outcome.result):
            return Finding(recent // WAIT_DISCOUNT, outcome.slot, recent)
        score = max(recent, tally.total // SCATTERED_DISCOUNT)
        return Finding(score, outcome.slot, max(recent, tally.total))

    def _extend_streaks(self, outcomes: list[_Outcome], new: list[_Outcome]) -> list[Finding]:
        """Count the turns in a row that got the same error or the same empty search result."""
        before, self._streaks = self._streaks, {}
        if self._last_wait == self._turn:
            return []
        self._streaks = {each.answer: 1 for each in outcomes}
        # Searching a result for errors is costly, so only an answer that recurs is searched.
        again = [each for each in outcomes if each.answer in before and self._is_fruitless(each)]
        if not again or not all(map(self._is_fruitless, new)):
            return []
        findings = []
        for each in again:
            turns = self._streaks[each.answer] = before[each.answer] + 1
            findings.append(Finding(turns - FRUITLESS_ALLOWANCE, each.slot, turns, fruitless=True))
        return findings

    def _is_fruitless(self, outcome: _Outcome) -> bool:
        result = outcome.result
        if result.is_error:
            return not _is_empty(result)
        if outcome.answer not in self._fruitless:
            self._fruitless[outcome.answer] = heuristics.is_fruitless(result.content)
        return self._fruitless[outcome.answer]

    def _outcome_of(self, slot: int, call: ToolCall, result: Message) -> _Outcome:
        traits = self._traits.get(call.name, _UNDECLARED)
        try:
            fields = arguments.parse(call.arguments)
        except arguments.UnparseableError:
            fields = {}
        cosmetic = {"timeout", *traits.cosmetic}
        if "description" in fields and not heuristics.keeps_description(call.name, fields):
            cosmetic.add("description")
        spelling = arguments.canonical(call.arguments, omit=cosmetic)
        refused = result.is_error and result.content.startswith(BROKE_RULE)
        text = BROKE_RULE if refused else masked(result.content)
        answer = _digest(text, *(image.url for image in result.images))
        waits = not refused and (traits.waits or heuristics.is_wait(call.name, fields))
        return _Outcome(slot, _digest(call.name, spelling) + answer, answer, waits, result)


def _is_empty(result: Message) -> bool:
    return not result.images and (not result.content or result.content.isspace())


def _digest(*texts: str) -> bytes:
    digest = hashlib.sha256()
    for text in texts:
        data = text.encode(errors="surrogatepass")
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return digest.digest()[:16]
