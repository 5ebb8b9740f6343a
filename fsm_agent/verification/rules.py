"""What the policies mean, in terms of when calls start and end.

The core judges a batch ahead, from the order in which it is written. This file shares no logic
with it: it watches what really happens, one start and one end at a time.
"""

from collections.abc import Collection, Sequence

from fsm_agent.core.policies import AtMost, NeverAfter, Policy, Requires

# The marks of a `requires` rule. For the other kinds, the mark is a count of runs.
_UNMET, _MET_IN_THIS_BATCH, _MET = range(3)


def new_batch(policies: Sequence[Policy], marks: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(
        _MET if isinstance(policy, Requires) and mark else mark
        for policy, mark in zip(policies, marks, strict=True)
    )


def broken_by_start(
    policies: Sequence[Policy], marks: tuple[int, ...], tool: str, running: Sequence[str]
) -> Policy | None:
    """The first policy that is broken if `tool` starts now, beside the `running` ones."""
    for policy, mark in zip(policies, marks, strict=True):
        match policy:
            case Requires():
                unmet = tool == policy.tool and mark != _MET
                broken = unmet or _overlap(policy.tool, policy.reset_by, tool, running)
            case NeverAfter():
                too_late = tool == policy.tool and mark > 0
                broken = too_late or _overlap(policy.tool, [policy.never_after], tool, running)
            case AtMost():
                broken = tool == policy.tool and mark + running.count(tool) >= policy.at_most
            case _:
                broken = False
        if broken:
            return policy
    return None


def after_run(
    policies: Sequence[Policy], marks: tuple[int, ...], tool: str, ok: bool, beside: Collection[str]
) -> tuple[int, ...]:
    """The marks once `tool` has run. The tools in `beside` ended while it was running."""

    def moved(policy: Policy, mark: int) -> int:
        match policy:
            case Requires():
                mark = _UNMET if tool in policy.reset_by else mark
                fresh = ok and not any(other in beside for other in policy.reset_by)
                return max(mark, _MET_IN_THIS_BATCH) if tool == policy.requires and fresh else mark
            case NeverAfter():
                return 1 if tool == policy.never_after else mark
            case AtMost():
                return mark + (tool == policy.tool)
        return mark

    return tuple(moved(policy, mark) for policy, mark in zip(policies, marks, strict=True))


def resets(policies: Sequence[Policy], tool: str) -> bool:
    return any(isinstance(policy, Requires) and tool in policy.reset_by for policy in policies)


def _overlap(guarded: str, spoilers: Collection[str], tool: str, running: Sequence[str]) -> bool:
    """Of two calls that run at the same time, either may take effect first."""
    if tool == guarded and any(other in spoilers for other in running):
        return True
    return tool in spoilers and guarded in running
