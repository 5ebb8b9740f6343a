"""The replies, calls and other facts that the searches and the prover choose from."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Final, get_args

from attrs import evolve

from fsm_agent.core import events
from fsm_agent.core.control import Call, Ending
from fsm_agent.core.events import Received
from fsm_agent.core.policies import Patterns
from fsm_agent.verification.host_model import FAILURES, INPUTS, Choices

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
)
PATTERNS = Patterns("plain", "text", deny=("no",))
STRICTER_RESUMES = (
    events.Recovered(rejudged=(0, 1), held=(0,), alone=(0,)),
    events.Recovered(rejudged=(1,), held=(1,)),
    events.Recovered(rejudged=(0,), rejected=((0, 0),)),
)


def for_proof(calls: int) -> Choices:
    """The events that the prover tries. It replaces their numbers with symbols."""
    short = [(), *((kind,) for kind in KINDS)]
    verdicts = product(get_args(Ending), (False, True), (False, True))
    return Choices(
        replies=[
            *(
                Received(finish=finish, unusable=unusable, invalid_answer=invalid, calls=batch)
                for finish, unusable, invalid in verdicts
                for batch in (short[:1] if unusable or invalid else short)
            ),
            *batches([KINDS[0], KINDS[2], KINDS[4]], calls),
        ],
        failures=[
            events.Failed(kind=kind, compactable=compactable)
            for kind in ("retry", "context_overflow", "fatal")
            for compactable in (False, True)
        ],
        outcomes=OUTCOMES,
        amendments=(None, 0),
        inputs=(*INPUTS, events.Clear(), *STRICTER_RESUMES[1:]),
        rare_events=True,
        waits=True,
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


def _repeats(calls: tuple[Call, ...]) -> Iterator[Call]:
    return (evolve(call, same_as=at) for at, call in enumerate(calls) if call.same_as is None)
