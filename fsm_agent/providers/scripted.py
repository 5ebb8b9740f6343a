"""A model that follows a script, for tests and demonstrations."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from attrs import evolve

from fsm_agent.conversation.messages import Message, ToolCall, Usage
from fsm_agent.providers.model import Chunk, ModelError, Progress, Reply, Request, TextDelta, deltas
from fsm_agent.support.files import StrPath

if TYPE_CHECKING:
    from fsm_agent.providers.playback import Playback

Part = str | ToolCall | Exception
Turn: TypeAlias = "Part | Sequence[Part] | Reply | Callable[[Request], Turn]"


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A tool call for a script. It gets its id when it is made."""
    return ToolCall("", name, json.dumps(arguments))


class ScriptedModel:
    """Answers each request with the next turn of its script, and keeps the `requests`.

    A turn is text, a `call(...)`, an exception to raise, or a list of those in the order that they
    stream; or a whole `Reply`; or a function from the request to a turn. With `repeat` the last
    turn is given for ever. `delay` seconds pass before each word, and each reply reports `usage`.
    """

    name = "scripted"
    prompt: str | None = None  # of a recording: what the person asked first
    prompts: Sequence[str | None] = ()  # that, and each that followed an answer
    history: Sequence[Message] = ()  # what came before the first
    _playback: "Playback | None" = None

    def __init__(
        self,
        turns: Iterable[Turn],
        *,
        repeat: bool = False,
        delay: float = 0,
        usage: Usage | None = None,
    ) -> None:
        self._turns: list[Turn] = [turns] if isinstance(turns, str) else list(turns)
        self._repeat, self._delay, self._usage = repeat, delay, usage
        self._calls = 0
        self.requests: list[Request] = []

    @classmethod
    def from_recording(
        cls,
        path: StrPath,
        *,
        run: str | int | None = None,
        then: "Turn | None" = None,
        failures: bool = True,
        strict: bool = True,
    ) -> Self:
        """A model that gives the replies of a journal or a transcript, whatever it is sent.

        `run` is the id or the index of one run among several. `then` is the turn for each request
        past the recorded replies. `failures=False` leaves out the model calls that failed.
        `strict=False` accepts a recording of which a part was lost or changed.
        """
        from fsm_agent.transcripts.recording import read_recording

        playback = read_recording(path, run, strict=strict)

        def turn(request: Request) -> Turn:
            while isinstance(found := playback.take(request), ModelError) and not failures:
                pass
            return found or (playback.overrun() if then is None else then)

        model = cls([turn], repeat=True)
        model._playback, model.history = playback, playback.history
        model.prompt, model.prompts = playback.prompts[0], playback.prompts
        return model

    def steering(self) -> Sequence[str]:
        """What a person said at this point of a recording. Pass it as `steering_source`."""
        return self._playback.steering() if self._playback else ()

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        self.requests.append(request)
        turn = self._turn(request)
        if isinstance(turn, Reply):
            parts: Sequence[Part] = [turn.message.content, *turn.message.tool_calls]
            if self._playback:
                for thought in deltas(self._playback.reasoning_of(turn.message), ""):
                    yield thought
        else:
            parts = [turn] if isinstance(turn, Part) else turn
        text, calls = "", []
        for part in parts:
            if isinstance(part, Exception):
                raise part
            for chunk in _chunks(part):
                if self._delay:
                    await asyncio.sleep(self._delay)
                yield chunk
            if isinstance(part, str):
                text += part
            else:
                self._calls += 1
                calls.append(evolve(part, id=part.id or f"call_{self._calls}"))
        reply = turn if isinstance(turn, Reply) else Reply(Message("assistant", text))
        yield Reply(
            evolve(reply.message, tool_calls=calls), reply.finish, reply.usage or self._usage
        )

    def _turn(self, request: Request) -> Part | Sequence[Part] | Reply:
        number = len(self.requests)
        if number > len(self._turns) and not (self._repeat and self._turns):
            raise ModelError(
                f"The script has {len(self._turns)} turns, and this is request {number}."
            )
        turn = self._turns[min(number, len(self._turns)) - 1]
        while callable(turn):
            turn = turn(request)
        return turn


def _chunks(part: str | ToolCall) -> Iterable[Chunk]:
    if isinstance(part, ToolCall):
        return [Progress(len(part.arguments))]
    return map(TextDelta, re.findall(r"\S+\s*|\s+", part))
