"""The replies, calls and other facts that the searches and the prover choose from."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Final, get_args

from attrs import evolve

from fsm_agent.core import events
from fsm_agent.core.control import Call, Ending
from fsm_agent.core.events import Received
from fsm_agent.core.phases import FINISHED
from fsm_agent.core.policies import Patterns
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.verification.host_model import FAILURES, INPUTS, Choices

SMALL_COUNT = 3  # stands for any larger gap between thresholds, number in a policy, or of retries
PLAIN = Call("tool")
TURN = Received(calls=(PLAIN,))
OUTCOMES: Final = ("ok", "error", "denied")
REPLIES = (
    Received(),
    TURN,
    Received(calls=(Call("tool", approval=True),)),
    Received(unusable=True),
    Received(invalid_answer=True),
    Received(finish="length"),
    Received(finish="continue"),
    Received(finish="refused"),
)
_RARE_REPLIES = (
    Received(calls=(PLAIN, Call("agent", spends=True))),
    Received(calls=(Call("sequential", sequential=True), Call("guarded", approval=True))),
    Received(calls=(Call("tool", valid=False),)),
    Received(finish="refused", calls=(PLAIN,)),
    Received(finish="refused", calls=(Call("tool", approval=True),)),
    Received(finish="length", calls=(PLAIN, Call("cut", valid=False))),
    Received(finish="continue", calls=(PLAIN,)),
    *(Received(finish=finish, unusable=True) for finish in ("length", "continue", "refused")),
    *(Received(finish=finish, invalid_answer=True) for finish in ("length", "continue", "refused")),
    Received(unusable=True, invalid_answer=True),
)
KINDS = (
    Call("plain"),
    Call("invalid", valid=False),
    Call("guarded", approval=True),
    Call("idempotent", idempotent=True),
    Call("sequential", sequential=True),
    Call("agent", spends=True),
    Call("plain", rejected_by=0),
    Call("once", once=True),
    Call("once", once=True, repeats_success=True),
)
RULED = Call("ruled", ruled=True)
RULED_KINDS = (
    RULED,
    Call("guarded", ruled=True, approval=True),
    Call("idempotent", ruled=True, idempotent=True),
)
RULED_AGENT = Call("agent", ruled=True, spends=True)
RULED_REPLIES = (
    Received(calls=(RULED_AGENT, evolve(RULED, after=(0,)))),
    Received(calls=(RULED_KINDS[1],)),
    Received(finish="refused", calls=(RULED,)),
)
RULES = Rulebook.read({"rules": [{"name": "any"}]})  # the core sees only the verdicts
PATTERNS = Patterns("plain", "text", deny=("no",))
STRICTER_RESUMES = (
    events.Recovered(rejudged=(0, 1), held=(0,), alone=(0,)),
    events.Recovered(rejudged=(1,), held=(1,)),
    events.Recovered(rejudged=(0,), rejected=((0, 0),)),
)
RESUME_UNDER_RULES = events.Recovered(rejudged=(0, 1), ruled=True)


def for_proof(calls: int, *, phased: bool) -> Choices:
    """The events that the prover tries. It replaces their numbers with symbols."""
    short = [(), *zip((*RULED_KINDS, RULED_AGENT, KINDS[1]) if phased else KINDS)]
    longer = (
        related(Received(calls=(RULED,) * n) for n in range(2, calls + 1))
        if phased
        else batches(KINDS[0:5:2], calls)
    )
    verdicts = product(get_args(Ending), (False, True), (False, True))
    return Choices(
        replies=[
            *(
                Received(finish=finish, unusable=unusable, invalid_answer=invalid, calls=batch)
                for finish, unusable, invalid in verdicts
                for rare in [finish != "stop"]
                for batch in (short[:1] if unusable or invalid else short[: 4 if rare else None])
            ),
            *longer,
        ],
        failures=[
            events.Failed(kind=kind, compactable=compactable)
            for kind in ("retry", "context_overflow", "repetition", "fatal")
            for compactable in (False, True)
        ],
        outcomes=OUTCOMES,
        amendments=(None, 0),
        moves=(1, FINISHED) if phased else (),
        inputs=(*INPUTS, events.Clear(), *STRICTER_RESUMES[1:]),
        rare_events=True,
        waits=True,
        pauses=True,
    )


USUAL = Choices(replies=REPLIES, failures=FAILURES, inputs=INPUTS, usage=True)
EVERY_REPLY = evolve(
    USUAL, replies=REPLIES + _RARE_REPLIES, scores=(0, 9), amendments=(None,), rare_events=True
)


def batches(kinds: Sequence[Call], most: int) -> Iterator[Received]:
    """Every reply of up to `most` calls. Each call may also repeat an earlier one exactly."""
    level: list[tuple[Call, ...]] = [()]
    for _ in range(most):
        level = [(*calls, call) for calls in level for call in (*kinds, *_repeats(calls))]
        yield from (Received(calls=calls) for calls in level)


def related(replies: Iterable[Received]) -> Iterator[Received]:
    """Each reply with its calls unrelated, with each related to the last, and all to all."""
    for reply in replies:
        places = range(len(reply.calls))
        orders = [()] * len(places), [(*places[:at][-1:],) for at in places]
        for order in dict.fromkeys(map(tuple, (*orders, [(*places[:at],) for at in places]))):
            calls = zip(reply.calls, order, strict=True)
            yield evolve(reply, calls=tuple(evolve(x, after=after) for x, after in calls))


def _repeats(calls: tuple[Call, ...]) -> Iterator[Call]:
    return (evolve(call, same_as=at) for at, call in enumerate(calls) if call.same_as is None)
