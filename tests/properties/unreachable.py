"""The pairs of rows that the core can take, and the asyncio host cannot make it take.

Each is tried all the same, and the tests fail if one is taken, or if anything else is missed.
"""

from itertools import pairwise

_INPUTS = ("steer", "follow_up", "clear", "switch_retry", "wind_down")

UNREACHABLE = {
    "While a call runs, a hook that fails denies it, or fails just after its result.": [
        (row, "ExecutingTools hook_failed")
        for row in (
            "Streaming replied has_calls",
            "Paused decided",
            "ExecutingTools amended call_is_open",
            "ExecutingTools check_failed call_is_open",
            "ExecutingTools call_waits call_is_open",
            "ExecutingTools spent",
            "ExecutingTools recovered",
        )
    ],
    "No tokens are charged before the first turn, or for a request that got no answer.": [
        (row, "Ready next tokens_spent")
        for row in ("AwaitingModel recovered", *(f"Ready {e}" for e in (*_INPUTS, "recovered")))
    ],
    "A run that nobody attends is handed back. Its resume recovers before it calls anyone.": [
        ("Paused unattended", f"Paused {event}")
        for event in ("decided", "unattended", "stop", "hook_failed")
    ],
    "A run that is resumed at a pause has called no hook yet, so none can stop it.": [
        ("Paused recovered", "Paused stop")
    ],
}

LISTED = {target for targets in UNREACHABLE.values() for target in targets}


def taken_by(rows):
    """Each row, and each pair of consecutive rows, by name."""
    return {*map(named, zip(rows)), *map(named, pairwise(rows))}


def named(target):
    return tuple(" ".join((row.source, row.event, *row.guards)) for row in target)
