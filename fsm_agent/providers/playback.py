"""Keeps a scripted model's place in a recording, as a live agent asks for its replies."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from fsm_agent.conversation.messages import Message
from fsm_agent.conversation.wording import SUMMARY_TASK
from fsm_agent.providers.model import ModelError, Reply, Request
from fsm_agent.support.text import counted

NO_TEXT = "Go on."  # in place of a prompt that was not recorded, or was only a picture
NO_SUMMARY = "No summary was recorded."


class Cue(NamedTuple):
    """How a model call ended, and what a person had said since the one before."""

    said: tuple[str, ...]
    turn: Reply | ModelError
    is_answer: bool


class Playback:
    """The cues in order. A new prompt skips what is left of the replies to the last one."""

    def __init__(
        self,
        file: str,
        history: Sequence[Message],
        cues: Sequence[Cue],
        summaries: Sequence[str] = (),
    ) -> None:
        self._summaries = iter(summaries)
        self.history, self.cues, self._file = tuple(history), cues, file
        starts = [at for at, x in enumerate(cues) if not at or (x.said and cues[at - 1].is_answer)]
        self._prompts = {at: "\n\n".join(filter(str.strip, cues[at].said)) for at in starts}
        self._prompts = {at: text or NO_TEXT for at, text in self._prompts.items()}
        self.prompts: list[str | None] = list(self._prompts.values())
        if cues and history and not cues[0].said:  # the run went on from its history
            self.prompts[0] = None
        self._at = self._steered = 0  # the next cue, and the last whose steering was given
        self._start: int | None = None  # of the replies to the current prompt
        self._failed = False

    def take(self, request: Request) -> Reply | ModelError | None:
        """The next turn, or None if the recording has no more for the current prompt."""
        if not request.tools and request.messages[0].content.startswith(SUMMARY_TASK):
            return Reply(Message("assistant", next(self._summaries, NO_SUMMARY)))
        if not self._failed:  # or else this is the same request again
            self._follow(request)
        if self._is_spent():
            self._failed = False
            return None
        turn = self.cues[self._at].turn
        self._at, self._failed = self._at + 1, isinstance(turn, ModelError)
        return turn

    def steering(self) -> tuple[str, ...]:
        """Once, what was said before the next cue while the model was at work."""
        if self._steered == self._at:
            return ()
        self._steered = self._at
        return self._interjected()

    @staticmethod
    def reasoning_of(reply: Message) -> str:
        """The readable reasoning that a provider kept with its reply."""
        return "".join(_thoughts(reply.native.data, is_inside=False)) if reply.native else ""

    def overrun(self) -> ModelError:
        replies = sum(isinstance(x.turn, Reply) for x in self.cues[self._start : self._at])
        return ModelError(
            f"{self._file} has {counted(replies, 'reply')} to this prompt, and the agent asks for "
            'another. To end the run there, pass then="Done." to from_recording.'
        )

    def _follow(self, request: Request) -> None:
        """Move on to the prompt that the request ends with, or to the next if none is the same."""
        new = takewhile(lambda each: each.role != "assistant", reversed(request.messages))
        said = {each.content for each in new if each.from_person}.difference(self._interjected())
        if self._start is None or said:
            later = [at for at in self._prompts if self._start is None or at > self._start]
            same = [at for at in later if self._prompts[at] in said]
            if later and (same or self._start is None or self._is_spent()):
                self._start = self._at = (same or later)[0]

    def _is_spent(self) -> bool:
        return self._at == len(self.cues) or (self._at != self._start and self._at in self._prompts)

    def _interjected(self) -> tuple[str, ...]:
        if self._at == len(self.cues) or self._at in self._prompts:
            return ()
        return tuple(filter(str.strip, self.cues[self._at].said))


def _thoughts(data: Any, *, is_inside: bool) -> Iterator[str]:
    if isinstance(data, str) and is_inside:
        yield data
    elif isinstance(data, list):
        for each in data:
            yield from _thoughts(each, is_inside=is_inside)
    elif isinstance(data, dict):
        for key, each in data.items():
            if key.startswith(("thinking", "reasoning")):
                yield from _thoughts(each, is_inside=True)
            elif key in ("text", "summary", "content"):
                yield from _thoughts(each, is_inside=is_inside or data.get("type") == "reasoning")
