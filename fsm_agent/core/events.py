"""The events that hosts send to the machine. They carry numbers and flags, never messages.

`note` adds an event's facts to the counters before any row is tried. It decides nothing, and is
kept out of the spec so that no custom spec can make a budget miscount.

An event that adds no fields has no `@frozen` of its own, which makes the import quicker.
"""

from typing import ClassVar, Literal

from attrs import asdict, evolve, frozen

from fsm_agent.core.control import Call, Counters, Ending, Slot, Verdict
from fsm_agent.spec.table import Spec

EVENTS: dict[str, type["Event"]] = {}  # by name


@frozen(kw_only=True)
class Event:
    """Specs, journals and Temporal histories use an event's `name` and fields, never its class."""

    name: ClassVar[str]
    optional: ClassVar[bool] = False  # a spec may leave it out, and is then never sent it

    elapsed: float = 0  # seconds of the duration budget used so far
    tokens: int = 0  # used since the last event
    dollars: float = 0  # likewise

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            EVENTS[cls.name] = cls

    def for_spec(self, spec: Spec) -> "Event | None":
        """This event, or what a host raises instead under a spec that leaves it out."""
        return self if not self.optional or self.name in spec.events else self.substitute()

    def substitute(self) -> "Event | None":
        return None

    def is_late(self, run: Counters) -> bool:
        return False

    def note(self, run: Counters) -> None:
        run.tokens += self.tokens
        run.dollars += self.dollars
        if self.elapsed > run.elapsed:
            run.elapsed = self.elapsed


@frozen(kw_only=True)
class Report(Event):
    """An event about an operation, such as a model call. It is ignored once that has ended."""

    operation: int = 0

    def is_late(self, run: Counters) -> bool:
        return self.operation != run.operation


class LastReport(Report):
    """An event that ends its operation."""

    def note(self, run: Counters) -> None:
        Event.note(self, run)
        run.operation += 1


class Next(Event):
    """Raised by the host to start a run, and from then on by the core after each row."""

    name = "next"

    def note(self, run: Counters) -> None:
        Event.note(self, run)
        run.begun = True


class FirstChunk(Report):
    """The model has begun to answer."""

    name = "first_chunk"


@frozen(kw_only=True)
class Received(Report):
    """The whole reply has arrived, and counts as an iteration."""

    name = "received"

    finish: Ending = "stop"
    calls: tuple[Call, ...] = ()
    unusable: bool = False
    invalid_answer: bool = False

    def note(self, run: Counters) -> None:
        Event.note(self, run)
        run.iterations += 1
        run.retries, run.compacted, run.shortening = 0, False, "not yet"
        run.corrected = run.corrected and self.unusable
        run.reply = Verdict(self.finish, self.unusable, self.invalid_answer)
        run.slots = tuple([Slot(call) for call in self.calls])
        if self.calls:
            run.sent_back = 0


class Replied(LastReport):
    """The hooks have seen the reply."""

    name = "replied"


@frozen(kw_only=True)
class Failed(LastReport):
    """The model call failed."""

    name = "failed"

    kind: Literal["retry", "context_overflow", "repetition", "fatal"] = "fatal"
    retry_after: float | None = None
    compactable: bool = False  # compaction would shorten the request


class Overspent(LastReport):
    """The stream's output has passed what was left of the tokens or dollars, and was cut."""

    name = "overspent"


@frozen(kw_only=True)
class Oversized(LastReport):
    """The request would pass the size set for compaction, and can be shortened. It was not sent."""

    name, optional = "oversized", True

    room: int = 0  # the bytes that the messages should come down to
    has_old_turns: bool = False  # that a summary could stand for


class Summarized(LastReport):
    """The model has summed up the turns that are to be dropped."""

    name, optional = "summarized", True


class RetryDue(LastReport):
    """The countdown has run out."""

    name = "retry_due"


class RetryCancelled(Event):
    """The embedder gave up on the countdown."""

    name = "retry_cancelled"


@frozen(kw_only=True)
class Decided(Report):
    """A person approved or denied calls. Those in neither list go on waiting."""

    name = "decided"

    approved: tuple[int, ...] = ()
    denied: tuple[int, ...] = ()


class Unattended(Report):
    """Nobody who is there has decided on any of the calls that wait for approval."""

    name, optional = "unattended", True


@frozen(kw_only=True)
class CallReport(Report):
    """An event about one tool call."""

    slot: int = 0


@frozen(kw_only=True)
class ToolDone(CallReport):
    """A call has its result. One that a hook denied did not run."""

    name = "tool_done"

    outcome: Literal["ok", "error", "denied"] = "ok"
    move: int | None = None  # the phase that it leads to


@frozen(kw_only=True)
class Ruled(CallReport):
    """The rules and the phase have judged a call that is about to start."""

    name, optional = "ruled", True

    verdict: Literal["allow", "ask", "refuse"] = "allow"
    anew: bool = False  # a rule of an agent above asks, and the call's approval is not from there


class CheckFailed(CallReport):
    """A `before_tool_execution` hook raised or timed out. The call has not run."""

    name, optional = "check_failed", True

    def substitute(self) -> Event:
        return ToolDone(outcome="denied", **asdict(self))


@frozen(kw_only=True)
class Amended(CallReport):
    """A call's arguments have changed, as by a hook. It has not run, and is judged again."""

    name = "amended"

    rejected_by: int | None = None


@frozen(kw_only=True)
class CallWaits(CallReport):
    """A call waits for its hooks or for a free place, or has stopped waiting and starts."""

    name, optional = "call_waits", True

    waiting: bool = True


class CallPaused(CallReport):
    """A sub-agent has paused, because calls of its own wait for approval."""

    name, optional = "call_paused", True


class Spent(Report):
    """A sub-agent used tokens."""

    name = "spent"


@frozen(kw_only=True)
class Counted(Report):
    """This run's rules have judged or counted a sub-agent's call."""

    name, optional = "counted", True

    move: int | None = None

    def note(self, run: Counters) -> None:
        Event.note(self, run)
        run.move = self.move


@frozen(kw_only=True)
class Scored(LastReport):
    """The detector has scored the batch, and the hooks have seen the turn."""

    name = "scored"

    score: int = 0


class Steer(Event):
    """A message for the next model call."""

    name = "steer"


class FollowUp(Event):
    """A message for when the model would otherwise finish."""

    name = "follow_up"


@frozen(kw_only=True)
class Clear(Event):
    """The embedder emptied one queue or both."""

    name = "clear"

    steering: bool = True
    follow_ups: bool = True


@frozen(kw_only=True)
class SwitchRetry(Event):
    """The embedder switched retry on or off."""

    name = "switch_retry"

    enabled: bool = False


class WindDown(Event):
    """The embedder wants the run to end after this turn."""

    name = "wind_down"


class Cancel(Event):
    """The embedder wants the run to end now."""

    name = "cancel"


class Stop(Event):
    """A hook asked to stop."""

    name = "stop"


class HookFailed(Event):
    """A hook or another callback raised or timed out."""

    name = "hook_failed"


class Deadline(Event):
    """The duration budget has run out."""

    name = "deadline"


@frozen(kw_only=True)
class Recovered(Event):
    """The run was resumed after a pause or a crash, perhaps by an agent with stricter guards."""

    name = "recovered"

    policies: tuple[int, ...] = ()  # the state of each policy that the agent adds
    rejudged: tuple[int, ...] = ()  # the open calls that new guards apply to
    held: tuple[int, ...] = ()  # those of them that need approval, anew if they had it
    alone: tuple[int, ...] = ()  # those that are sequential
    rejected: tuple[tuple[int, int], ...] = ()  # those that a pattern rejects, with its policy
    ruled: bool = False  # the agent adds rules, under which the open calls run one by one
    move: int | None = None  # the phase that a call leads to whose outcome was lost

    def note(self, run: Counters) -> None:
        Event.note(self, run)
        run.policies += self.policies
        run.move = self.move
        run.slots = tuple(
            self._renewed(at, slot) if at in self.rejudged else slot
            for at, slot in enumerate(run.slots)
        )

    def _renewed(self, at: int, slot: Slot) -> Slot:
        """The call with its new facts and no verdict. An interrupted one may not be repeated."""
        call = slot.call
        if slot.status == "running" and slot.may_have_run:
            return evolve(slot, call=evolve(call, idempotent=False))
        if slot.status not in ("new", "unapproved", "queued", "judging", "running"):
            return slot
        call = evolve(
            call,
            approval=call.approval or at in self.held or slot.status == "unapproved",
            sequential=call.sequential or at in self.alone,
            ruled=call.ruled or self.ruled,
            after=tuple(range(at)) if self.ruled else call.after,
            rejected_by=dict(self.rejected).get(at, call.rejected_by),
        )
        approved = slot.approved and at not in self.held
        return evolve(slot, call=call, status="new", approved=approved, waiting=False)


INTERRUPTIONS = (Cancel, Stop, HookFailed, Deadline)  # they carry the tokens of a call cut short
