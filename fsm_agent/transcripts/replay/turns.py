"""Splits a transcript into runs and turns."""

from collections.abc import Iterator

from attrs import frozen

from fsm_agent.conversation import estimates
from fsm_agent.conversation.messages import Message, Usage
from fsm_agent.transcripts.transcript import Transcript


@frozen
class Turn:
    """A reply, with the messages before it and the results of its calls."""

    number: int  # in the transcript, from 1
    said: tuple[Message, ...]  # to the model, since the last turn
    reply: Message
    results: tuple[Message, ...]
    usage: Usage
    elapsed: tuple[float, ...]  # since the run began, at the reply and at each result; 0 if unknown
    compacted: bool  # right before it


def runs_of(transcript: Transcript) -> Iterator[list[Turn]]:
    """Start a new run at each turn that follows a person's message."""
    run: list[Turn] = []
    for turn in _turns(transcript):
        if run and any(message.from_person for message in turn.said):
            yield run
            run = []
        run.append(turn)
    if run:
        yield run


def unanswered(transcript: Transcript) -> list[Message]:
    """The user and system messages after the last turn."""
    messages, end = transcript.messages, len(transcript.messages)
    while end and messages[end - 1].role in ("system", "user"):
        end -= 1
    return list(messages[end:])


def _turns(transcript: Transcript) -> Iterator[Turn]:
    messages, times = transcript.messages, transcript.times or (None,) * len(transcript.messages)
    compactions = set(transcript.compactions)
    said: list[Message] = []
    began: float | None = None
    number = context = 0  # `context` is the bytes of the next request
    for at, message in enumerate(messages):
        if began is None or message.from_person:
            began = times[at]
        if message.role == "assistant":
            if compacted := number in compactions:
                context = sum(map(estimates.size, said))
            usage = transcript.usage[number]
            if usage is None or usage.total_tokens <= 0:
                usage = estimates.usage(context, estimates.size(message))
            number, end = number + 1, at + 1 + len(message.tool_calls)
            elapsed = tuple(_since(began, time) for time in times[at:end])
            results = messages[at + 1 : end]
            yield Turn(number, tuple(said), message, results, usage, elapsed, compacted)
            said = []
        elif message.role != "tool":
            said.append(message)
        context += estimates.size(message)


def _since(began: float | None, time: float | None) -> float:
    return 0 if began is None or time is None else max(time - began, 0)
