"""Decides which calls of one reply may run, and in what order.

A batch runs in waves. A sequential call is a wave of its own, and the calls between two such calls
are one wave. No call starts before every earlier wave is answered. A call under rules also waits
for the earlier calls that are related to it, and is put up for approval only after its verdict.
"""

from collections.abc import Sequence

from attrs import evolve

from fsm_agent.core.control import Slot
from fsm_agent.core.cursor import Cursor
from fsm_agent.core.effects import Decline
from fsm_agent.core.policies import OtherCalls


def wave(slots: Sequence[Slot], index: int, parallel: bool) -> range:
    """The slots that may run at the same time as this one, itself included."""
    start, end = index, index + 1
    if parallel and not slots[index].call.sequential:
        while start > 0 and not slots[start - 1].call.sequential:
            start -= 1
        while end < len(slots) and not slots[end].call.sequential:
            end += 1
    return range(start, end)


def current_wave(run: Cursor) -> range:
    for index, slot in enumerate(run.slots):
        if not slot.answered:
            return wave(run.slots, index, run.settings.parallel_tool_calls)
    return range(0)


def open_wave(run: Cursor) -> range:
    """The calls that may start. A resume can split a wave while a sub-agent of it is paused."""
    found = current_wave(run)
    later = run.slots[found.stop :] if found else ()
    return range(0) if later and any(slot.is_under_way for slot in later) else found


def other_calls(slots: Sequence[Slot], index: int, parallel: bool) -> OtherCalls:
    """The other calls of the batch that have run or still may, as a policy sees them."""

    def tools(places: range) -> list[str]:
        return [slots[at].call.tool for at in places if at != index and _may_run(slots[at])]

    return OtherCalls(tools(range(index)), tools(wave(slots, index, parallel)))


def judge(run: Cursor) -> tuple[tuple[Slot, ...], list[Decline]]:
    """Judge each new call. Gives the updated slots and the refusals, and changes nothing."""
    slots, refusals = list(run.slots), []
    for index, slot in enumerate(slots):
        if slot.status != "new":
            continue
        if not slot.call.valid:
            refusal = Decline(index, "invalid")
        elif slot.call.repeats_success:
            refusal = Decline(index, "repeated")
        elif (source := _source(run, slots, index)) is not None:
            slots[index] = Slot(slot.call, "sharing", source)
            continue
        elif (policy := _broken_policy(run, slots, index)) is not None:
            refusal = Decline(index, "policy", policy)
        else:
            held = slot.call.approval and not (slot.approved or slot.call.ruled)
            slots[index] = evolve(slot, status="unapproved" if held else "queued")
            continue
        slots[index] = evolve(slot, status="refused")
        refusals.append(refusal)
    return tuple(slots), refusals


def _may_run(slot: Slot) -> bool:
    call = slot.call
    is_allowed = call.valid and call.rejected_by is None and not call.repeats_success
    return is_allowed and slot.status != "refused" and slot.source is None


def _source(run: Cursor, slots: Sequence[Slot], index: int) -> int | None:
    """The slot of an identical call whose result this one shares, if there is one."""
    call, detection = slots[index].call, run.settings.loop_detection
    if call.same_as is None or call.once:
        return call.same_as
    if call.after and call.after != slots[call.same_as].call.after:
        return None
    if detection.enabled and detection.match == "arguments":
        return call.same_as
    before = slots[index - 1]
    if call.idempotent and call.same_as in (index - 1, before.call.same_as):
        return index - 1 if before.source is None else before.source
    return None


def _broken_policy(run: Cursor, slots: Sequence[Slot], index: int) -> int | None:
    call, parallel = slots[index].call, run.settings.parallel_tool_calls
    if call.rejected_by is not None:
        return call.rejected_by
    for place, policy in enumerate(run.settings.policies):
        if policy.tool != call.tool:
            continue
        # The policy's state has already counted a call that is done.
        unfinished = [Slot(each.call, "refused") if each.answered else each for each in slots]
        if policy.forbids(run.policies[place], other_calls(unfinished, index, parallel)):
            return place
    return None
