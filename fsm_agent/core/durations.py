"""Parsing of durations such as `90s` and `1h30m`."""

import math
import re

from fsm_agent.core.checks import refuse

_UNITS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3_600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
}
_NUMBER = r"(\d{1,15}(?:\.\d{1,15})?|\.\d{1,15})"
_PART = re.compile(rf"{_NUMBER} ?([a-z]+) ?")


def seconds(value: object, name: str = "it") -> float:
    """`90s`, `5m` or `1h30m` in seconds. A bare number is milliseconds."""
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e18:
        return value / 1_000
    text = value.strip().lower() if isinstance(value, str) else ""
    if re.fullmatch(_NUMBER, text):
        return float(text) / 1_000
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        raise refuse(
            name, "a duration such as 90s, 5m or 1h30m, or a number of milliseconds", value
        )
    return math.fsum(float(number) * _UNITS[unit] for number, unit in parts)


def unit_warning(value: object) -> str | None:
    """A warning for a bare number so small that it was probably meant as seconds."""
    text = str(value).strip()
    if re.fullmatch(_NUMBER, text) and 0 < float(text) < 10_000:
        return f"{text} has no unit, so it is milliseconds. For seconds, write {text}s."
    return None
