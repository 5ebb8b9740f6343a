"""Scores each finished batch of tool calls for how much it repeats earlier ones.

The machine's ladder decides what a score leads to. See docs/reference/loop-detection.md.
"""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal

from attrs import define, frozen

from fsm_agent.conversation import arguments, heuristics
from fsm_agent.conversation.masking import masked, unquoted
from fsm_agent.conversation.messages import Message, ToolCall

# A run is scored to its end, and replayed, by the version that it began with. Version 1 counts a
# success between new work, compares errors with what they quote, and never says that work is done.
VERSION = 2
SCATTERED_DISCOUNT = 2  # repeats with new work between them count half
WAIT_DISCOUNT = 4
FRUITLESS_ALLOWANCE = 2  # turns that may try other arguments against the same error
# Refusals by rules begin so. They count as one answer, whichever rule gave them.
BROKE_RULE = "Error: this call was refused, and was not run. Rule "
# The answer to a repeat of a `once` call. What the first one returned follows.
DONE_BEFORE = "This was already done, so it was not run again. Do not repeat it. It returned: "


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


@define
class _Outcome:
    """A call and its result. `key` is equal for those that repeat each other."""

    slot: int
    key: bytes
    call: bytes  # a digest of the tool and its arguments
    answer: bytes  # of the masked result alone
    dead_end: bytes | None  # of a fruitless result, without what it quotes of the call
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
        self,
        match: Literal["outcome", "arguments"],
        traits: Mapping[str, Traits],
        version: int = VERSION,
    ) -> None:
        self._match, self._traits, self._is_first_version = match, traits, version == 1
        self.clear()

    def clear(self) -> None:
        """Forget every call."""
        self._turn = self._last_wait = self._last_progress = 0
        self._tallies: dict[Hashable, _Tally] = {}
        self._recent: dict[bytes, int] = {}
        self._streaks: dict[bytes, int] = {}
        self._fruitless: dict[bytes, bool] = {}
        self._failures: dict[bytes, dict[bytes, _Tally]] = {}  # that recur, by call and key

    def key(self, call: ToolCall, result: Message) -> Hashable:
        """A value that is equal for calls that repeat each other."""
        if self._match == "arguments":
            return _digest(call.name, arguments.canonical(call.arguments))
        return self._outcome_of(0, call, result).key

    def answers(self, call: ToolCall, result: Message) -> set[bytes]:
        """Values of which fruitless calls share one, if they got the same answer."""
        outcome = self._outcome_of(0, call, result)
        return {outcome.answer, outcome.dead_end or outcome.answer}

    def is_done(self, call: ToolCall, result: Message) -> bool:
        """Whether a call has plainly done its work: it neither failed nor waits for something."""
        if self._is_first_version or result.is_error:
            return False
        text = result.content
        return text.startswith(DONE_BEFORE) or not (
            self._outcome_of(0, call, result).waits
            or _is_empty(result)
            or heuristics.is_failed_check(text)
            or heuristics.is_unfinished(text)
            or (heuristics.is_fruitless(text) and not heuristics.is_failure(text))
        )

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
        best = _NO_REPEAT
        for finding in findings:
            if finding.score > best.score:
                best = finding
        return best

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
        # The calls of a batch have no order in time, so a new one or a wait affects them all.
        new = []
        for each in outcomes:
            if each.waits:
                self._last_wait = self._turn
            if distinct.setdefault(each.key, each) is each and each.key not in self._tallies:
                new.append(each)
                self._recent = {}
                if not (each.dead_end or each.result.is_error or self._is_first_version):
                    self._last_progress = self._turn
        repeats = [self._count(each) for each in distinct.values()]
        return repeats + self._extend_streaks(outcomes, new)

    def _count(self, outcome: _Outcome) -> Finding:
        tally = self._tallies.setdefault(outcome.key, _Tally())
        waited = outcome.waits or 0 < tally.last_turn <= self._last_wait
        if outcome.call in self._failures or 0 < tally.last_turn < self._last_progress:
            self._forgive(outcome, tally)
        tally.last_turn = self._turn
        tally.total += not waited
        recent = self._recent[outcome.key] = self._recent.get(outcome.key, 0) + 1
        if waited or _is_empty(outcome.result):
            return Finding(recent // WAIT_DISCOUNT, outcome.slot, recent)
        score = max(recent, tally.total // SCATTERED_DISCOUNT)
        return Finding(score, outcome.slot, max(recent, tally.total))

    def _forgive(self, outcome: _Outcome, tally: _Tally) -> None:
        """A success after new work checks that work. It clears its total, and its failures'."""
        if _has_failed(outcome.result):
            self._failures.setdefault(outcome.call, {})[outcome.key] = tally
        elif tally.last_turn < self._last_progress:
            for each in (tally, *self._failures.pop(outcome.call, {}).values()):
                each.total = 0

    def _extend_streaks(self, outcomes: list[_Outcome], new: list[_Outcome]) -> list[Finding]:
        """Count the turns in a row that got the same error or the same empty search result."""
        before, self._streaks = self._streaks, {}
        if self._last_wait == self._turn:
            return []
        again = []
        for each in outcomes:
            self._streaks[each.answer] = self._streaks[each.dead_end or each.answer] = 1
            # A full search for errors is costly, so only an answer that recurs gets one.
            if each.dead_end in before or (each.answer in before and self._is_fruitless(each)):
                again.append(each)
        if not again or not all(map(self._is_fruitless, new)):
            return []
        findings = []
        for each in again:
            same = (each.answer, each.dead_end or each.answer)
            turns = max(before.get(x, 0) for x in same) + 1
            self._streaks |= dict.fromkeys(same, turns)
            findings.append(Finding(turns - FRUITLESS_ALLOWANCE, each.slot, turns, fruitless=True))
        return findings

    def _is_fruitless(self, outcome: _Outcome) -> bool:
        result = outcome.result
        if outcome.dead_end:
            return True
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
        done = not self._is_first_version and result.content.startswith(DONE_BEFORE)
        content = result.content.removeprefix(DONE_BEFORE) if done else result.content
        text = BROKE_RULE if refused else masked(content)
        images = [image.url for image in result.images] if result.images else ()
        asked, answer, dead_end = _digest(call.name, spelling), _digest(text, *images), None
        if done:
            dead_end = _digest(DONE_BEFORE)
        elif not (refused or self._is_first_version) and _is_dead_end(result):
            rest = unquoted(text, (call.name, fields))
            # A tool may echo an error that it was given, as one that keeps notes does.
            if result.is_error or heuristics.is_fruitless(rest):
                dead_end = _digest("", rest, *images)
        waits = not (refused or done) and (traits.waits or heuristics.is_wait(call.name, fields))
        return _Outcome(slot, asked + answer, asked, answer, dead_end, waits, result)


def _is_dead_end(result: Message) -> bool:
    if result.is_error:
        return not _is_empty(result)
    return heuristics.is_plainly_fruitless(result.content)


def _has_failed(result: Message) -> bool:
    text = result.content
    return result.is_error or text.startswith(DONE_BEFORE) or heuristics.is_failed_check(text)


def _is_empty(result: Message) -> bool:
    return not result.images and (not result.content or result.content.isspace())


def _digest(*texts: str) -> bytes:
    digest = hashlib.sha256()
    for text in texts:
        data = text.encode(errors="surrogatepass")
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return digest.digest()[:16]
