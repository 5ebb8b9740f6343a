"""Checks what the explorer cannot see of a policy: arguments, and counts at their true size."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from attrs import asdict

from fsm_agent.core import checks
from fsm_agent.core.policies import AtMost, OtherCalls, Patterns, Policy, rejected_by
from fsm_agent.support.patterns import SlowPatternError
from fsm_agent.verification.policy_searches import scaled_policy

MAX_STATES = 1_000
MAX_SAMPLES = 20  # of those that are taken from the policy's fields
MAX_COUNT = 20_000  # of calls that are counted one by one

_VALUES = ("", "x" * 1_000, 0, -1, 10**9, True, None)
_ALONE = OtherCalls((), ())

# Both halves of `Patterns` use one matcher, so it is held to answers that are written out.
_PATTERNS = (
    Patterns("other", "text", allow=()),
    Patterns("tool", "text", allow=("git status", "ls .*", "a|b", "5")),
    Patterns("tool", "text", deny=("ls -R", ".*rm.*")),
    Patterns("tool", "note", deny=("no", "a.b")),
)
_ANSWERS: Sequence[tuple[dict[str, Any], int | None]] = (
    *(({"text": each}, None) for each in ("git status", "ls -R x", "a", "b", 5, 5.0)),
    *(({"text": each}, 1) for each in ("git status; x", "x; git status", "git status\n")),
    *(({"text": each}, 1) for each in ("GIT STATUS", "git", "ls a\nb", "ab", "", 55, 5.5, None)),
    ({}, 1),
    *(({"text": each}, 2) for each in ("ls -R", "ls ; rm x")),
    *(({"text": "a", "note": each}, 3) for each in ("no", "a\nb")),
    *(({"text": "a", "note": each}, None) for each in ("not", "a no")),
)
# A note as it was written, and as validation changed it.
_CHANGED = (("no", "yes", 3), ("yes", "no", 3), ("a\nb", "ok", 3), ("yes", "ok", None))


def mismatched() -> Iterator[str]:
    """A message for each sample of arguments that patterns judge wrongly."""
    cases = [(arguments, dict[str, Any](), wanted) for arguments, wanted in _ANSWERS]
    cases += [({"text": "a", "note": old}, {"note": new}, wanted) for old, new, wanted in _CHANGED]
    cases += [({"text": "a"}, {"note": "ok"}, None)]  # a default
    for arguments, changes, wanted in cases:
        if (found := rejected_by(_PATTERNS, "tool", arguments, changes=changes)) != wanted:
            policy = _PATTERNS[(found or 0) if wanted is None else wanted]
            yield _misjudged(policy, arguments, refused=wanted is None)


def unenforced(policy: Policy) -> str | None:
    """A message if the policy misjudges arguments or a count, or can refuse no call."""
    if not policy.arguments:
        if not _can_refuse(scaled_policy(policy, {})):
            return f"'{policy}' refuses no call."
        return _miscounted(policy) if isinstance(policy, AtMost) else None
    own = [each for value in asdict(policy).values() for each in checks.several(value)]
    samples = [dict.fromkeys(policy.arguments, each) for each in (*own[:MAX_SAMPLES], *_VALUES)]
    for arguments in ({}, *samples):
        with contextlib.suppress(SlowPatternError):  # a run refuses such a call
            refused = rejected_by([policy], policy.tool, arguments) is not None
            if refused == policy.admits(arguments):
                return _misjudged(policy, arguments, refused=refused)
    return None


def _misjudged(policy: Policy, arguments: dict[str, Any], *, refused: bool) -> str:
    verb = "wrongly refuses" if refused else "does not refuse"
    return f"'{policy}' {verb} the arguments {arguments!r:.80}."


def _miscounted(policy: AtMost) -> str | None:
    """Counts up to the limit. Past `MAX_COUNT` it skips to the last call that is allowed."""
    state = calls = 0
    while calls < policy.at_most:
        if calls == MAX_COUNT:
            state, calls = state + policy.at_most - 1 - calls, policy.at_most - 1
        if policy.forbids(state, _ALONE):
            return f"'{policy}' refuses call {calls + 1:,}."
        state, calls = policy.after(state, policy.tool, bool(calls % 2), _ALONE), calls + 1
    return None if policy.forbids(state, _ALONE) else f"'{policy}' allows call {calls + 1:,}."


def _can_refuse(policy: Policy) -> bool:
    batches = (_ALONE, OtherCalls(policy.tools, policy.tools))
    states = [0]
    for state in states:  # the list grows as it is walked
        if any(policy.forbids(state, others) for others in batches):
            return True
        moves = product(policy.tools, (True, False), batches)
        if len(states) < MAX_STATES:
            states += {policy.after(state, *move) for move in moves}.difference(states)
    return False
