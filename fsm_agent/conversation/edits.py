"""Carries a change in a call's validated arguments over to the arguments as they were written.

What did not change keeps its spelling, so that no digit is lost and no validator is applied twice.
"""

import json
from decimal import Decimal
from typing import Any

import msgspec

_ABSENT: Any = object()
_encode = msgspec.json.Encoder(decimal_format="number").encode


def edited(written: str, before: Any, after: Any, *, defaults_only: bool = False) -> str:
    """`written`, changed where `after` differs from `before`, which is what it validates to.

    With `defaults_only`, values are only added where `written` has none.
    """

    def merge(own: Any, old: Any, new: Any) -> Any:
        if _spelling(old) == _spelling(new):
            return own
        if isinstance(own, dict) and isinstance(old, dict) and isinstance(new, dict):
            merged = {
                key: merge(*(each.get(key, _ABSENT) for each in (own, old, new)))
                for key in own | new
            }
            return {key: value for key, value in merged.items() if value is not _ABSENT}
        lists = [each for each in (own, old, new) if isinstance(each, list)]
        if len(lists) == 3 and len(own) == len(old) == len(new):
            return list(map(merge, *lists))
        return own if defaults_only and own is not _ABSENT else new

    data = json.loads(written, parse_float=Decimal) if written.strip() else None
    return _encode(merge(data or {}, before, after)).decode()


def _spelling(value: Any) -> str | None:
    return None if value is _ABSENT else json.dumps(value, sort_keys=True)
