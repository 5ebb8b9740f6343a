"""The sentences about a replay that both the terminal and the page show."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from fsm_agent.conversation.messages import Usage
from fsm_agent.core.control import StopReason
from fsm_agent.support.text import counted
from fsm_agent.transcripts.replay.report import JOURNAL, Replay

Tone = Literal["good", "warn", "bad", "muted"]

# Endings that a person or their hook chose, or that are still to come.
_OPEN = (None, StopReason.PAUSED, StopReason.CANCELLED, StopReason.STOPPED)


class Severity(NamedTuple):
    """A sort key that is higher for a worse recording."""

    diverged: bool
    forbidden: int  # calls that ran, though their rule would refuse them or ask first
    ending: int  # 2 for a failure, 1 for an open ending, 0 for an answer
    incomplete: bool
    remarkable: bool  # it has a rung, any other breach, or would have gone otherwise
    failed: bool  # by its own label
    dollars: float
    tokens: int

    @property
    def has_findings(self) -> bool:
        return any((self.diverged, self.forbidden, self.ending, self.incomplete, self.remarkable))


def tokens(number: int, usage: Usage) -> str:
    return ("about " if usage.estimated else "") + counted(number, "token")


def spent(usage: Usage) -> str:
    """The tokens, and the money if it is known."""
    amount = f"{usage.dollars:,.{2 if usage.dollars >= 1 else 4}f}"
    money = ", under $0.0001" if amount == "0.0000" else f", ${amount}"
    return tokens(usage.total_tokens, usage) + (money if usage.dollars else "")


def size(replay: Replay) -> str:
    turns, calls = counted(replay.turns, "turn"), counted(len(replay.tool_calls), "tool call")
    return f"{turns}, {calls}, {spent(replay.usage)}"


def ending(replay: Replay) -> tuple[str, Tone]:
    if replay.divergence:
        return "diverged", "bad"
    if replay.stop_reason is None:
        return "unknown", "warn"
    at = f" at turn {replay.stopped_at:,}" if replay.stopped_at else ""
    tones: dict[StopReason, Tone] = {StopReason.COMPLETED: "good", StopReason.ERROR: "bad"}
    return f"{replay.stop_reason}{at}", tones.get(replay.stop_reason, "warn")


def cause(replay: Replay) -> str:
    """The error that ended a run, or the reason that a hook gave for stopping it."""
    return (replay.result and (replay.result.error or replay.result.stop_detail)) or ""


def findings(replay: Replay) -> Iterator[tuple[str, Tone]]:
    if replay.warnings:
        yield f"These findings are incomplete. {' '.join(replay.warnings)}", "bad"
    if replay.divergence:
        yield f"The journal disagrees with the machine at {replay.divergence}", "bad"
    elif replay.what_if:
        yield replay.what_if.message, "warn" if replay.what_if.turn else "good"
    elif replay.format == JOURNAL:
        yield "Every step agrees with the machine.", "good"
    elif replay.interventions:
        yield "The recorded model saw no nudge. What it would have done next is unknown.", "muted"
    if replay.tokens_saved:
        yield f"Stopping would have saved {tokens(replay.tokens_saved, replay.usage)}.", "warn"


def severity(replay: Replay) -> Severity:
    # In a journal, a call that had to be asked about ran only because a person approved it.
    allowed = ("warn", "ask") if replay.format == JOURNAL and not replay.what_if else ("warn",)
    changed = replay.what_if and replay.what_if.turn
    return Severity(
        diverged=bool(replay.divergence),
        forbidden=sum(each.action not in allowed for each in replay.violations),
        ending=1 if replay.stop_reason in _OPEN else 2 * (replay.stop_reason != "completed"),
        incomplete=bool(replay.warnings),
        remarkable=bool(replay.interventions or replay.violations or replay.refusals or changed),
        failed=replay.success is False,
        dollars=replay.usage.dollars,
        tokens=replay.usage.total_tokens,
    )
