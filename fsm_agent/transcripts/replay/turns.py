"""Splits a transcript into runs and turns."""

from attrs import evolve, frozen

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
    time: float | None  # of the reply, in seconds since 1970


def runs_of(transcript: Transcript) -> tuple[list[list[Turn]], list[Message]]:
    """The runs, each started by a person's message, and the messages after the last turn."""
    messages, times = transcript.messages, transcript.times
    runs: list[list[Turn]] = []
    compactions, said = set(transcript.compactions), list[Message]()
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
                estimate = estimates.usage(context, estimates.size(message))
                usage = evolve(estimate, dollars=usage.dollars) if usage else estimate
            number, end = number + 1, at + 1 + len(message.tool_calls)
            elapsed = tuple(_since(began, time) for time in times[at:end])
            results = messages[at + 1 : end]
            if not runs or any(each.from_person for each in said):
                runs.append([])
            turn = Turn(number, tuple(said), message, results, usage, elapsed, compacted, times[at])
            runs[-1].append(turn)
            said = []
        elif message.role != "tool":
            said.append(message)
        context += estimates.size(message)
    return runs, said


def _since(began: float | None, time: float | None) -> float:
    return 0 if began is None or time is None else max(time - began, 0)
