"""Finds every call of a recording that broke a policy.

A live run refuses such a call, so the call changes no policy's state. In a recording it did run,
so here each call that ran is judged, and then counted by every policy.
"""

from collections.abc import Iterable, Iterator, Sequence

from attrs import frozen

from fsm_agent.conversation.messages import ToolCall
from fsm_agent.core.batch import other_calls
from fsm_agent.core.control import Call, Slot
from fsm_agent.core.settings import Settings
from fsm_agent.support.patterns import SlowPatternError
from fsm_agent.transcripts.replay.host import fields_of
from fsm_agent.transcripts.replay.report import Violation


@frozen
class Batch:
    """The calls of one reply."""

    turn: int
    calls: Sequence[ToolCall]
    ok: dict[int, bool]  # for each slot that ran, whether it succeeded
    sequential: Sequence[int] = ()  # the slots that could not run beside another


def audit(batches: Iterable[Batch], settings: Settings) -> Iterator[Violation]:
    """The violations of one run, in order."""
    named = {tool for policy in settings.policies for tool in policy.tools}
    states = [0] * len(settings.policies)
    for batch in batches:
        slots = []
        for at, call in enumerate(batch.calls):
            facts = Call(call.name, sequential=at in batch.sequential)
            slots.append(Slot(facts, "done" if at in batch.ok else "refused"))
        before = tuple(states)  # a whole batch is judged before any of it runs
        for at in sorted(at for at in batch.ok if batch.calls[at].name in named):
            call, others = batch.calls[at], other_calls(slots, at, settings.parallel_tool_calls)
            for place, policy in enumerate(settings.policies):
                try:
                    if policy.tool == call.name and (
                        policy.forbids(before[place], others) or policy.rejects(fields_of(call))
                    ):
                        yield Violation(batch.turn, call.name, str(policy))
                except SlowPatternError as error:
                    raise SlowPatternError(f"turn {batch.turn:,}: {error}") from None
                states[place] = policy.after(states[place], call.name, batch.ok[at], others)
