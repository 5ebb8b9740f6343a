"""Reads a final answer as a value of the user's type."""

import re
from typing import Generic, TypeVar

import msgspec

from fsm_agent.conversation import arguments
from fsm_agent.conversation.arguments import MAX_CHARACTERS, MAX_DEPTH
from fsm_agent.errors import ConfigError, FsmAgentError
from fsm_agent.support.text import clip, encodable
from fsm_agent.tools.json_types import JsonType, MismatchError

T = TypeVar("T")

_LANGUAGE = re.compile(r"\A(?:json[c5]?|javascript|js)", re.IGNORECASE)


class InvalidAnswerError(FsmAgentError, ValueError):
    """An answer does not fit its type. The message is the reason, for the model to read."""


class AnswerType(Generic[T]):
    """Asks for an answer of one type, and reads it."""

    def __init__(self, kind: type[T]) -> None:
        try:
            self._shape = JsonType(kind)
        except TypeError as error:
            name = getattr(kind, "__name__", kind)
            raise ConfigError(f"{name} cannot be the type of an answer: {error}.") from None
        self.instruction = (
            "Give your final answer as JSON alone, with no other text. It must fit this schema: "
            + msgspec.json.encode(self._shape.schema, enc_hook=str).decode()
        )

    def parse(self, text: str) -> T:
        """The answer in `text`, which is JSON, bare or in one code fence."""
        if len(text) > MAX_CHARACTERS:
            raise InvalidAnswerError(f"The answer is longer than {MAX_CHARACTERS:,} characters.")
        try:
            value: T = self._shape.convert(*_data(encodable(text).removeprefix("\ufeff")))
        except arguments.RepeatedKeyError as error:
            raise InvalidAnswerError(f"The answer is ambiguous: {error}.") from None
        except msgspec.DecodeError as error:
            raise InvalidAnswerError(f"The answer is not valid JSON ({error}).") from None
        except MismatchError as error:
            reason = clip(str(error), 2_000)
            raise InvalidAnswerError(f"The answer does not fit the schema: {reason}.") from None
        return value


def _data(text: str) -> tuple[object, arguments.Digits]:
    try:
        return _decoded(text)  # first, because a string in bare JSON may hold a fence
    except msgspec.DecodeError:
        fenced, closed, _ = text.partition("```")[2].rpartition("```")
        if not closed:
            raise
    return _decoded(_LANGUAGE.sub("", fenced))


def _decoded(text: str) -> tuple[object, arguments.Digits]:
    if arguments.nests_deeper(text, MAX_DEPTH):
        raise InvalidAnswerError(f"The answer is nested more than {MAX_DEPTH} levels deep.")
    return arguments.decode_with_digits(text)
