"""The part of the monitor that follows the calls of the current reply."""

from collections.abc import Iterator
from itertools import product
from typing import Any, Literal, NamedTuple

from attrs import define, evolve

from fsm_agent.core import effects, events
from fsm_agent.core.control import Call
from fsm_agent.core.policies import Policy
from fsm_agent.core.settings import Settings
from fsm_agent.verification.properties import Broken

_AT_THE_END = ("not_started", "interrupted")


class Entry(NamedTuple):
    call: Call
    stage: Literal["waiting", "running", "finished", "answered"] = "waiting"
    approval: Literal["", "needed", "given", "denied"] = ""
    rejected: bool = False  # its arguments break a policy
    held_back: bool = False  # it is running, but its tool has not started
    crashed: bool = False  # it was running at a crash, so it may have run
    beside: frozenset[str] = frozenset()  # the policies' tools that ended while it was running
    shares: bool = False  # an identical call runs for it
    verdict: Literal["", "awaited", "stale", "allow", "ask", "refuse"] = ""
    pause: Literal["", "undecided", "decided"] = ""  # of a running sub-agent


@define
class CallMonitor:
    settings: Settings
    marks: tuple[int, ...]  # one for each policy
    wary_marks: tuple[int, ...]  # as if calls that might have overlapped had done so
    entries: tuple[Entry, ...] = ()

    def open_batch(self, calls: tuple[Call, ...]) -> None:
        self.entries = tuple(
            Entry(
                call,
                approval="needed" if call.approval else "",
                rejected=call.rejected_by is not None,
                shares=self._shares(calls, slot),
            )
            for slot, call in enumerate(calls)
        )

    def close_batch(self) -> None:
        self.entries = ()
        self.marks = tuple(policy.carried_over(mark) for policy, mark in self._policies())
        self.wary_marks = tuple(x.carried_over(mark) for x, mark in self._policies(wary=True))

    def asked(self, effect: effects.Ask) -> None:
        self.expire_verdicts()
        for slot in effect.slots:
            if self._entry(slot).pause:
                continue
            if self.entries[slot].stage != "waiting":
                raise Broken("host_protocol", f"a person is asked about {self._name(slot)} late.")
            if self.entries[slot].approval != "denied":
                self._update(slot, approval="needed")

    def decided(self, event: events.Decided) -> None:
        for slot, entry in enumerate(self.entries):
            if slot not in (*event.approved, *event.denied):
                continue
            if entry.pause:
                self._update(slot, pause="decided")
            elif entry.approval == "needed":
                self._update(slot, approval="denied" if slot in event.denied else "given")

    def is_running(self, slot: int) -> bool:
        entry = self.entries[slot] if slot in range(len(self.entries)) else None
        return entry is not None and entry.stage == "running" and not entry.pause

    def ruled(self, event: events.Ruled) -> None:
        entry = self.entries[event.slot] if event.slot in range(len(self.entries)) else None
        if entry and entry.verdict == "stale":
            self._update(event.slot, verdict="")
        elif entry and entry.verdict == "awaited":
            is_needed = event.verdict == "ask" and (event.anew or not entry.approval)
            approval = "needed" if is_needed else entry.approval
            self._update(event.slot, verdict=event.verdict, approval=approval)

    def expire_verdicts(self, *, awaited_too: bool = False) -> None:
        """A verdict is good only in the step that brings it, and until a pause or a move."""
        for slot, entry in enumerate(self.entries):
            if entry.verdict == "awaited" and awaited_too:
                self._update(slot, verdict="stale")
            elif entry.verdict in ("allow", "ask", "refuse"):
                self._update(slot, verdict="")

    def reported(self, event: events.Event, slot: int) -> None:
        if not self.is_running(slot):
            return
        if isinstance(event, events.CallWaits):
            self._update(slot, held_back=event.waiting)
        elif isinstance(event, events.CallPaused):
            self._update(slot, pause="undecided", held_back=False)
        elif isinstance(event, events.Amended):
            approval = "needed" if self.entries[slot].approval else ""
            rejected = event.rejected_by is not None
            self._update(
                slot, stage="waiting", approval=approval, rejected=rejected, held_back=False
            )
        elif isinstance(event, events.ToolDone):
            self._update(slot, stage="finished")
            if event.outcome != "denied" or self.entries[slot].crashed:
                self._count_run(slot, ok=event.outcome == "ok")

    def recovered(self, event: events.Recovered, *, in_review: bool) -> None:
        """`in_review`: the reply has not been acted on, so no call shares a result yet."""
        for slot, entry in enumerate(self.entries):
            if entry.pause:  # all that it has done is on record
                continue
            interrupted = entry.stage == "running" and (entry.crashed or not entry.held_back)
            if entry.stage == "running":
                self._update(slot, stage="waiting", crashed=interrupted, held_back=False)
            elif entry.verdict:
                self._update(slot, verdict="")
            if slot in event.rejudged and interrupted:
                self._update(slot, call=evolve(entry.call, idempotent=False))
            elif (
                slot in event.rejudged
                and entry.stage != "answered"
                and (in_review or not entry.shares)
            ):
                call = evolve(entry.call, sequential=entry.call.sequential or slot in event.alone)
                self._update(
                    slot,
                    call=evolve(call, ruled=True, after=(*range(slot),)) if event.ruled else call,
                    approval="needed" if slot in event.held else entry.approval,
                    rejected=entry.rejected or slot in dict(event.rejected),
                )
        calls = tuple(entry.call for entry in self.entries) if in_review else ()
        for slot in range(len(calls)):
            self._update(slot, shares=self._shares(calls, slot))

    def judge(self, slot: int) -> None:
        entry, name = self._entry(slot), self._name(slot)
        if entry.stage != "waiting" or entry.verdict in ("awaited", "stale"):
            raise Broken("host_protocol", f"{name} is judged twice at once, or after its start.")
        if not entry.call.ruled:
            raise Broken("host_protocol", f"{name} is judged, although it is under no rules.")
        self._check_order(slot, "is judged")
        self._update(slot, verdict="awaited")

    def start(self, slot: int) -> None:
        entry, name = self._entry(slot), self._name(slot)
        if entry.stage != "waiting" or (entry.crashed and not entry.call.idempotent):
            raise Broken("tool_results", f"{name} starts again, or after it has its result.")
        if not entry.call.valid:
            raise Broken("forbidden_calls", f"{name} starts although it is invalid.")
        if entry.call.repeats_success:
            raise Broken("forbidden_calls", f"{name} starts although it has succeeded once.")
        if entry.call.ruled and entry.verdict not in ("allow", "ask"):
            raise Broken("forbidden_calls", f"{name} starts without a fresh verdict that lets it.")
        if entry.approval in ("needed", "denied"):
            raise Broken("forbidden_calls", f"{name} starts without approval.")
        if entry.rejected:
            raise Broken("policy", f"{name} starts with arguments that a policy rejects.")
        if entry.shares:
            raise Broken("tool_results", f"{name} starts although an identical call runs for it.")
        self._check_order(slot, "starts")
        self._check_policies(slot)
        self._update(slot, stage="running", beside=frozenset(), verdict="")

    def resume(self, slot: int) -> None:
        if self._entry(slot).pause != "decided":
            raise Broken("forbidden_calls", f"{self._name(slot)} goes on without a decision.")
        self._update(slot, pause="")

    def keep(self, slot: int) -> None:
        if self._entry(slot).stage != "finished":
            raise Broken("tool_results", f"{self._name(slot)} gets a result that is not its own.")
        self._answer(slot)

    def share(self, slot: int, source: int) -> None:
        entry, origin = self._entry(slot), self._entry(source)
        alike = entry.call.same_as in (source, origin.call.same_as) and entry.shares
        if entry.stage != "waiting" or origin.stage != "answered" or not alike:
            raise Broken("tool_results", f"{self._name(slot)} gets a result that is not its own.")
        self._answer(slot)

    def decline(self, effect: effects.Decline, *, ending: bool) -> None:
        slot = effect.slot
        entry, name = self._entry(slot), self._name(slot)
        if entry.stage in ("finished", "answered"):
            raise Broken("tool_results", f"{name} is declined although it has a result.")
        begun = entry.crashed or (entry.stage == "running" and not entry.held_back)
        true = {
            "invalid": not entry.call.valid,
            "policy": (entry.rejected and effect.policy is not None)
            or self._might_break(slot, effect.policy),
            "rule": entry.verdict == "refuse",
            "repeated": entry.call.repeats_success,
            "denied": entry.approval == "denied",
            "not_started": ending and not begun,
            "interrupted": ending and begun,
            "crashed": entry.crashed and not entry.call.idempotent,
        }
        if effect.cause == "policy" and not true["policy"]:
            raise Broken("policy", f"{name} is refused under a policy that allows it.")
        if not true[effect.cause] or (entry.stage == "running" and effect.cause not in _AT_THE_END):
            raise Broken("tool_results", f"{name} is declined as {effect.cause}, which is untrue.")
        if entry.crashed:
            self._count_run(slot, ok=False)
        self._answer(slot)

    def spenders_with(self, slot: int) -> int:
        """How many sub-agents may yet run at the same time as this one, itself included."""
        return 1 + sum(
            each.call.spends and each.stage in ("waiting", "running") and not each.shares
            for at, each in enumerate(self.entries)
            if self._may_overlap(slot, at)
        )

    def expect_kept(self) -> None:
        for slot, entry in enumerate(self.entries):
            if entry.stage == "finished":
                raise Broken("tool_results", f"the result of {self._name(slot)} is not kept.")

    def expect_answered(self, effect: effects.Effect) -> None:
        for slot, entry in enumerate(self.entries):
            if entry.stage != "answered":
                what = effect.name
                raise Broken("tool_results", f"{self._name(slot)} has no result at {what}.")

    def _shares(self, calls: tuple[Call, ...], slot: int) -> bool:
        call, detection = calls[slot], self.settings.loop_detection
        if call.same_as is None or call.same_as not in range(slot):
            return False
        if call.once:
            return True
        if call.after not in ((), calls[call.same_as].after):  # its verdict may differ
            return False
        if detection.enabled and detection.match == "arguments":
            return True
        neighbours = (slot - 1, calls[slot - 1].same_as)
        return call.idempotent and call.same_as in neighbours

    def _check_order(self, slot: int, what: str) -> None:
        alone = not self.settings.parallel_tool_calls or self.entries[slot].call.sequential
        for other, entry in enumerate(self.entries):
            in_the_way = entry.stage == "running" or (other < slot and entry.stage == "waiting")
            related = other in self.entries[slot].call.after and entry.stage != "answered"
            if related or (in_the_way and (alone or entry.call.sequential)):
                raise Broken(
                    "tool_results",
                    f"{self._name(slot)} {what} out of turn: {self._name(other)} has no result.",
                )

    def _might_break(self, slot: int, place: int | None) -> bool:
        """Whether the call could break this policy, given the calls before it and beside it."""
        if place is None or place not in range(len(self.marks)):
            return False
        policy, marks = self.settings.policies[place], [self.marks[place], self.wary_marks[place]]
        tool, earlier, beside = self.entries[slot].call.tool, [], []
        for other, entry in enumerate(self.entries):
            call = entry.call
            barred = entry.rejected or entry.shares or call.repeats_success or not call.valid
            if barred or entry.stage == "answered":
                continue
            if other < slot:
                earlier.append(call.tool)
            elif call.tool != tool and self._may_overlap(slot, other):
                beside.append(call.tool)
        later = [policy.marked(*each, ()) for each in product(marks, earlier, (True, False))]
        return policy.tool == tool and (
            any(policy.is_broken(each, tool, earlier + beside) for each in marks)
            or any(policy.is_broken(each, tool, ()) for each in later)
        )

    def _may_overlap(self, slot: int, other: int) -> bool:
        span = self.entries[min(slot, other) : max(slot, other) + 1]
        apart = slot == other or any(each.call.sequential for each in span)
        return self.settings.parallel_tool_calls and not apart

    def _check_policies(self, slot: int) -> None:
        running = [
            entry.call.tool
            for other, entry in enumerate(self.entries)
            if other != slot
            and (entry.stage == "running" or (entry.stage == "waiting" and entry.crashed))
        ]
        tool = self.entries[slot].call.tool
        for policy, mark in self._policies():
            if policy.is_broken(mark, tool, running):
                name = self._name(slot)
                raise Broken("policy", f"{name} starts, which breaks the rule: {policy}.")

    def _count_run(self, slot: int, *, ok: bool) -> None:
        if not self.marks:
            return
        tool, beside = self.entries[slot].call.tool, self.entries[slot].beside
        near = [x.call.tool for at, x in enumerate(self.entries) if self._may_overlap(slot, at)]
        wary = self._policies(wary=True)
        self.wary_marks = tuple(each.marked(mark, tool, ok, near) for each, mark in wary)
        self.marks = tuple(each.marked(mark, tool, ok, beside) for each, mark in self._policies())
        if any(tool in policy.tools for policy in self.settings.policies):
            for other, each in enumerate(self.entries):
                if each.stage == "running":
                    self._update(other, beside=each.beside | {tool})

    def _policies(self, *, wary: bool = False) -> Iterator[tuple[Policy, int]]:
        return zip(self.settings.policies, self.wary_marks if wary else self.marks, strict=True)

    def _answer(self, slot: int) -> None:
        """Nothing more can follow from an answered call, so its history is dropped."""
        self._put(slot, Entry(self.entries[slot].call, "answered"))

    def _update(self, slot: int, **changes: Any) -> None:
        self._put(slot, self.entries[slot]._replace(**changes))

    def _put(self, slot: int, entry: Entry) -> None:
        self.entries = (*self.entries[:slot], entry, *self.entries[slot + 1 :])

    def _entry(self, slot: int) -> Entry:
        if not 0 <= slot < len(self.entries):
            raise Broken("tool_results", f"the current reply has no call {slot}.")
        return self.entries[slot]

    def _name(self, slot: int) -> str:
        return f"call {slot} ({self.entries[slot].call.tool})"
