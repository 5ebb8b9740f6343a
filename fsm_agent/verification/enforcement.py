"""Finds a policy that is not enforced, in the two ways that the explorer cannot see."""

import contextlib
from itertools import product

from attrs import asdict

from fsm_agent.core import checks
from fsm_agent.core.policies import OtherCalls, Policy, rejected_by
from fsm_agent.support.patterns import SlowPatternError
from fsm_agent.verification.searches import scaled_policy

MAX_STATES = 1_000
MAX_SAMPLES = 20  # of those that are taken from the policy's fields

_VALUES = ("", "x" * 1_000, 0, -1, 10**9, True, None)


def unenforced(policy: Policy) -> str | None:
    """A message if the policy lets through arguments that break it, or can refuse no call."""
    if not policy.arguments:
        return None if _can_refuse(scaled_policy(policy, {})) else f"'{policy}' refuses no call."
    own = [each for value in asdict(policy).values() for each in checks.several(value)]
    samples = [dict.fromkeys(policy.arguments, each) for each in (*own[:MAX_SAMPLES], *_VALUES)]
    for arguments in ({}, *samples):
        with contextlib.suppress(SlowPatternError):  # a run refuses such a call
            if rejected_by([policy], policy.tool, arguments) is None and not policy.admits(
                arguments
            ):
                return f"'{policy}' does not refuse the arguments {arguments!r:.80}."
    return None


def _can_refuse(policy: Policy) -> bool:
    batches = (OtherCalls((), ()), OtherCalls(policy.tools, policy.tools))
    states = [0]
    for state in states:  # the list grows as it is walked
        if any(policy.forbids(state, others) for others in batches):
            return True
        moves = product(policy.tools, (True, False), batches)
        if len(states) < MAX_STATES:
            states += {policy.after(state, *move) for move in moves}.difference(states)
    return False
