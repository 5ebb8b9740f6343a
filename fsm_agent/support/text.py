"""Shortens, escapes and redacts text that came from users, models and tools."""

import difflib
import re
from collections.abc import Iterable
from decimal import Decimal

# Short keys and placeholders, given to servers that need none, are also ordinary text: not blanked.
_SHORTEST_SECRET = 8
_PLACEHOLDERS = frozenset(
    (
        "lm-studio",
        "lmstudio",
        "not-needed",
        "not-required",
        "no-key-required",
        "placeholder",
        "anything",
        "localhost",
    )
)
CUT_WORDS = " characters left out "
_CUT = re.compile(rf"(\n\[\.\.\. (?:[\d,]+|many){CUT_WORDS}\.\.\.\]\n)")

# Control characters (but tab and line feed), bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def clip(text: str, limit: int) -> str:
    """Keep the head and tail of a text that is over `limit` characters, within that limit."""
    if len(text) <= limit:
        return text
    keep = max(limit - len(cut_mark(len(text))), 0)
    head, tail = text[: keep - keep // 2], text[len(text) - keep // 2 :]
    return head + cut_mark(len(text) - keep) + tail


def cut_mark(characters: int | None) -> str:
    """The marker for text that was left out. `redact` looks for parts of keys beside it."""
    number = "many" if characters is None else f"{characters:,}"
    return f"\n[... {number}{CUT_WORDS}...]\n"


def preview(text: str, limit: int = 80) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[: limit * 8].split())
    return line if len(line) <= limit and len(text) <= limit * 8 else line[: limit - 1] + "…"


def printable(text: str) -> str:
    """Escape control characters, so that a terminal shows them and does not act on them."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def redact(text: str, secrets: Iterable[str], blank: str = "[redacted]") -> str:
    """Blank out keys, and what `clip` has left of one on either side of its cut."""
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET and secret not in _PLACEHOLDERS:
            text = text.replace(secret, blank)
            if CUT_WORDS in text:
                text = "".join(_without_ends(part, secret, blank) for part in _CUT.split(text))
    return text


def _without_ends(text: str, secret: str, blank: str) -> str:
    for length in range(len(secret) - 1, _SHORTEST_SECRET - 1, -1):
        if text.startswith(secret[-length:]):
            text = blank + text[length:]
        if text.endswith(secret[:length]):
            text = text[:-length] + blank
    return text


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence, with a space before it, that offers the nearest name or else lists them."""
    names = sorted(known)
    folded = {each.lower(): each for each in names}
    if near := difflib.get_close_matches(name[:200].lower(), folded, n=1):
        return f" Did you mean {folded[near[0]]!r}?"
    return f" Choose from: {', '.join(names)}." if names else ""


def snake_case(key: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- .]", "_", key).lower()


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if re.search("[^aeiou]y$", noun) else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def describe(error: BaseException) -> str:
    """An exception's type and message."""
    try:
        message = encodable(str(error))
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def money(dollars: float) -> str:
    """Dollars and cents. Below a dollar, up to three digits that count: $0.50, $0.00123."""
    if dollars >= 1 or dollars <= 0:
        return f"${dollars:,.2f}"
    whole, _, rest = f"{Decimal(f'{dollars:.3g}'):f}".partition(".")
    return f"${whole}.{rest:0<2}"
