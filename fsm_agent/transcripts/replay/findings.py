"""The sentences about a replay that both the terminal and the page show."""

from collections.abc import Iterator
from typing import Literal

from fsm_agent.conversation.messages import Usage
from fsm_agent.core.control import StopReason
from fsm_agent.support.text import counted
from fsm_agent.transcripts.replay.report import JOURNAL, Replay

Tone = Literal["good", "warn", "bad", "muted"]


def tokens(number: int, usage: Usage) -> str:
    return ("about " if usage.estimated else "") + counted(number, "token")


def size(replay: Replay) -> str:
    turns, calls = counted(replay.turns, "turn"), counted(len(replay.tool_calls), "tool call")
    return f"{turns}, {calls}, {tokens(replay.usage.total_tokens, replay.usage)}"


def ending(replay: Replay) -> tuple[str, Tone]:
    if replay.divergence:
        return "diverged", "bad"
    if replay.stop_reason is None:
        return "unknown", "warn"
    at = f" at turn {replay.stopped_at:,}" if replay.stopped_at else ""
    return f"{replay.stop_reason}{at}", (
        "good" if replay.stop_reason == StopReason.COMPLETED else "warn"
    )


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


def severity(replay: Replay) -> tuple[int, ...]:
    """A sort key: higher for a recording with worse findings, and all zero if it has none."""
    return (
        bool(replay.divergence),
        len(replay.violations),
        bool(replay.warnings),
        bool(replay.stopped_at),
        replay.tokens_saved,
        len(replay.interventions) + len(replay.refusals),
        bool(replay.what_if and replay.what_if.turn),
    )
