"""Text to token ids and back, such that text from users and tools never becomes a control token."""

import re
import uuid
from collections.abc import Sequence, Set
from itertools import takewhile
from typing import Any

from fsm_agent.providers.local.reply import TAGS
from fsm_agent.support.text import encodable

# Marks where a prompt is split before it is tokenized. Letters and digits survive any template.
SPLIT = f"split{uuid.uuid4().hex}"


class Vocabulary:
    """A transformers tokenizer and its chat template. `ends` are the tokens that end a turn."""

    def __init__(self, tokenizer: Any, ends: Set[int]) -> None:
        self._tokenizer = tokenizer
        self.ends = ends
        added = tokenizer.added_tokens_decoder
        controls = [each.content for each in added.values() if len(each.content.strip()) > 1]
        self._before_control = re.compile(
            f"(?=(?:{'|'.join(map(re.escape, controls)) or '(?!)'}))(.)", re.DOTALL
        )
        self._hidden = {
            token for token, each in added.items() if each.special and each.content not in TAGS
        }

    def escape(self, value: Any) -> Any:
        """Put `SPLIT` inside each control token in some JSON data, so that it is read as text."""
        match value:
            case str():
                return self._before_control.sub(rf"\g<1>{SPLIT}", encodable(value))
            case dict():
                return {self.escape(key): self.escape(each) for key, each in value.items()}
            case list() | tuple():
                return [self.escape(each) for each in value]
        return value

    def render(self, turns: list[dict[str, Any]], tools: list[Any] | None = None) -> str:
        text: str = self._tokenizer.apply_chat_template(
            turns, tools=tools, add_generation_prompt=True, tokenize=False
        )
        return text

    def encode(self, prompt: str) -> list[int]:
        parts = self._tokenizer(prompt.split(SPLIT), add_special_tokens=False, verbose=False)
        return [token for part in parts["input_ids"] for token in part]

    def decode(self, tokens: Sequence[int]) -> str:
        shown = [token for token in tokens if token not in self._hidden]
        text: str = self._tokenizer.decode(shown, clean_up_tokenization_spaces=False)
        return text

    def first_turn(self, text: str) -> str:
        """What would be decoded if the model set out to write `text`."""
        return self.decode([*takewhile(lambda token: token not in self.ends, self.encode(text))])


class Decoder:
    """Decodes a reply as it grows. A character may span tokens, and a space depend on the last."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._given: list[int] = []  # the tokens of the last text that was given out
        self._held: list[int] = []

    def feed(self, token: int) -> str:
        self._held.append(token)
        text = self.rest()
        if not text or text.endswith("\N{REPLACEMENT CHARACTER}"):
            return ""
        self._given, self._held = self._held, []
        return text

    def rest(self) -> str:
        decode = self._vocabulary.decode
        return decode(self._given + self._held)[len(decode(self._given)) :]
