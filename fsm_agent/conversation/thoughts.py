"""Separates the reasoning that a model writes in its text from what it says."""
# ruff: noqa: RUF001  (the unusual characters are meant)

import re

from fsm_agent.conversation.quotes import Quotes, is_set_off

_WORDS = ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think", "longcat_think")
_CLOSERS = {
    **{f"<{word}>": f"</{word}>" for word in _WORDS},
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|think|>": "<|end|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
    "<|start|>assistant<|channel|>analysis<|message|>": "<|end|>",
    # These only announce the answer.
    "<|channel|>final<|message|>": "",
    "<|start|>assistant<|channel|>final<|message|>": "",
    "<|begin_of_solution|>": "",
    "<|start_response|>": "",
}
_LONGEST = max(map(len, _CLOSERS))
_FIRST = ("<", "[", "◁")
_ANSWER_END = re.compile(r"(?i)<\|(?:return|end|end_of_solution|end_response)\|>\s*\Z")
_LONE_CLOSER = re.compile(
    r"</(?:think|thinking|seed:think|mm:think|longcat_think)>|\[/THINK\]|◁/think▷|<channel\|>"
)


class Thoughts:
    """Takes a reply in pieces. How it is cut into pieces makes no difference.

    `closer` is for a reply that begins inside a thought. Once `over`, all that follows is text.
    """

    def __init__(self, closer: str = "") -> None:
        self.over = False
        self._closer, self._held, self._tagged = closer, "", bool(closer)

    def feed(self, piece: str) -> tuple[str, str]:
        """The reasoning and the text that are certain by now."""
        if not (self._held or self._tagged) and piece[:1].isalnum():  # as most replies begin
            self.over = True
            return "", piece
        thought, self._held = "", self._held + piece
        while not self.over:
            if self._closer:
                found = re.search(re.escape(self._closer), self._held, re.IGNORECASE)
                if found is None:
                    end = start_of(self._closer, self._held)
                    thought, self._held = thought + self._held[:end], self._held[end:]
                    return thought, ""
                thought += self._held[: found.start()]
                self._held, self._closer = self._held[found.end() :], ""
            elif not self._open():
                return thought, ""
        text, self._held = self._held, ""
        return thought, text

    def rest(self) -> tuple[str, str]:
        """What was held back, once the reply has ended. An unclosed thought stays a thought."""
        held, self._held = self._held, ""
        return (held, "") if self._closer else ("", held)

    def _open(self) -> bool:
        """Enter a thought or the text. False if it is too early to tell which."""
        start = self._held.lstrip()
        if self._tagged:
            self._held = start
        head = start[:_LONGEST].lower()
        for opener in _CLOSERS if start.startswith(_FIRST) else ():
            if head.startswith(opener):
                self._held, self._closer = start[len(opener) :], _CLOSERS[opener]
                self._tagged = True
                return True
            if opener.startswith(head):
                return False
        self.over = bool(start) or len(self._held) > 256
        return self.over


def start_of(tag: str, text: str) -> int:
    """Where the end of the text may yet turn out to start `tag`. Failing that, its length."""
    starts = range(max(len(text) - len(tag), 0), len(text) + 1)
    return next(start for start in starts if tag.startswith(text[start:].lower()))


def without_thoughts(reply: str) -> tuple[str, str]:
    """What a whole reply says, and any reasoning before it that only a closing tag gave away."""
    if "<" not in reply and "[" not in reply and "◁" not in reply:
        return reply, ""
    text, late = _said(reply), ""
    if len(text) == len(reply) and (closer := _lone_closer(text)):
        text, late = _said(text[closer.end() :].lstrip()), text[: closer.start()] or "\n"
    if len(text) < len(reply) and (end := _ANSWER_END.search(text, max(len(text) - 64, 0))):
        text = text[: end.start()].rstrip()
    return text, late


def _said(reply: str) -> str:
    thoughts = Thoughts()
    return thoughts.feed(reply)[1] + thoughts.rest()[1]


def _lone_closer(text: str) -> re.Match[str] | None:
    """The end of a thought that the chat template opened, unless the tag is only mentioned."""
    if (found := _LONE_CLOSER.search(text)) is None:
        return None
    before = text[: found.start()]
    if found[0].replace("/", "") in before or "<|channel>" in before:
        return None
    quotes, last = Quotes().read(before), before.rstrip(" \t")[-1:]
    if quotes.in_fence or is_set_off(text, found.start()):
        return None
    if last in ("", "\n"):
        return found
    ends_line = text[found.end() : found.end() + 1] == "\n"
    is_glued = before[-1].isalnum() or (ends_line and not before[-1].isspace())
    return found if not quotes.closer and (is_glued or last in ".!?。！？") else None
