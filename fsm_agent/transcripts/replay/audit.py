"""Every call of a recording that broke a policy.

In the machine a refused call does not run, and a stop ends the run. A recording did what it did,
so here the core's policies judge each call that ran, and each of those calls moves them on.
"""

from collections.abc import Iterable, Iterator, Sequence

from attrs import evolve, frozen

from fsm_agent.conversation.messages import ToolCall
from fsm_agent.core import batch
from fsm_agent.core.control import Call, Slot
from fsm_agent.core.policies import OtherCalls, Patterns, Policy
from fsm_agent.core.settings import Settings
from fsm_agent.transcripts.replay.host import fields_of
from fsm_agent.transcripts.replay.report import Violation


@frozen
class Batch:
    """The calls of one reply. `ok` has the slots that ran, and whether each succeeded."""

    turn: int
    calls: list[ToolCall]
    facts: Sequence[Call]
    ok: dict[int, bool]


def audit(batches: Iterable[Batch], settings: Settings) -> Iterator[Violation]:
    """The violations of one run, in order."""
    policies = settings.policies
    named = {tool for policy in policies for tool in policy.tools}
    states = [0] * len(policies)
    for each in batches:
        ran = list(_with_company(each, named, settings))
        for slot, others in ran:
            call = each.calls[slot]
            for policy, state in zip(policies, states, strict=True):
                if _breaks(call, policy, state, others):
                    yield Violation(each.turn, call.name, str(policy))
        for slot, others in ran:
            states = [
                policy.after(state, each.calls[slot].name, each.ok[slot], others)
                for policy, state in zip(policies, states, strict=True)
            ]


def _with_company(
    each: Batch, named: set[str], settings: Settings
) -> Iterator[tuple[int, OtherCalls]]:
    wanted = [slot for slot in sorted(each.ok) if each.calls[slot].name in named]
    if wanted:
        slots = tuple(
            Slot(evolve(facts, rejected_by=None), "done" if slot in each.ok else "refused")
            for slot, facts in enumerate(each.facts)
        )
        for slot in wanted:
            yield slot, batch.other_calls(slots, slot, settings.parallel_tool_calls)


def _breaks(call: ToolCall, policy: Policy, state: int, others: OtherCalls) -> bool:
    if policy.tool != call.name:
        return False
    if isinstance(policy, Patterns):
        return policy.rejects(fields_of(call))
    return policy.forbids(state, others)
