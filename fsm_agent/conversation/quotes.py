"""Follows the code fences and quotation marks of a text, to tell what is only quoted."""
# ruff: noqa: RUF001  (the unusual characters are meant)

import re

_MARK = re.compile(
    r"`+|~{3,}|\\.|\"{3}|[\"'“”‘’«»„「」]|\n[ \t]*\n|</?(?:pre|code|blockquote)>|<!--|-->"
)
_CLOSERS = {"“": "”", "‘": "’", "«": "»", "„": "“", "「": "」", "<!--": "-->"}
_SET_OFF = re.compile(r" {0,3}>| {4,}$|\t+$")  # a block quote, or indented code


class Quotes:
    """Reads a text piece by piece. `closer` is the mark that would end the open quotation."""

    def __init__(self) -> None:
        self.closer = ""

    @property
    def in_fence(self) -> bool:
        return self.closer.startswith(("```", "~~~"))

    def read(self, text: str) -> "Quotes":
        for found in _MARK.finditer(text):
            mark, (start, end) = found[0], found.span()
            after_word = text[start - 1 : start].isalnum()
            if self.in_fence:
                self.closer = "" if mark.startswith(self.closer) else self.closer
            elif mark.startswith(("```", "~~~")):
                self.closer = mark
            elif mark == self.closer:
                is_apostrophe = mark in "'’" and after_word and text[end : end + 1].isalnum()
                self.closer = mark if is_apostrophe else ""
            elif mark[0] == "\n":
                self.closer = "" if self.closer in ("`", "``", "'") else self.closer
            elif not self.closer:
                self.closer = _closer_of(mark, after_word)
        return self


def _closer_of(mark: str, after_word: bool) -> str:
    if mark[0] == "`" or (mark[0] in "\"'" and not after_word):
        return mark
    return _CLOSERS.get(mark) or (f"</{mark[1:]}" if mark[0] == "<" and mark[1] != "/" else "")


def is_set_off(text: str, at: int) -> bool:
    """Whether this place is in a block quote, or starts an indented line."""
    return bool(_SET_OFF.match(text, text.rfind("\n", 0, at) + 1, at))
