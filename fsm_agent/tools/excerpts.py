"""Copies the head or the tail of a value that may be too large to write out whole."""

import dataclasses
from collections.abc import Iterable, Iterator, Reversible
from typing import Any

import attrs
import msgspec


class Excerpt:
    """`of` copies a value from one end, until `room` characters are used up."""

    def __init__(self, room: int, *, item_size: int = 1, from_end: bool = False) -> None:
        self._room, self._item_size, self._from_end = room, item_size, from_end

    @property
    def is_cut(self) -> bool:
        return self._room < 0

    def of(self, value: Any) -> Any:
        self._room -= self._item_size
        if isinstance(value, str | bytes | bytearray | memoryview):
            kept = min(max(self._room, 0), len(value))
            self._room -= len(value)
            return value[len(value) - kept :] if self._from_end else value[:kept]
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, dict):
            pairs = [self._pair(*each) for each in self._while_room(value.items())]
            return dict(reversed(pairs) if self._from_end else pairs)
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.of(each) for each in self._while_room(value)]
            return items[::-1] if self._from_end else items
        fields = _fields(value)
        return value if fields is None else self.of(fields)

    def _pair(self, key: Any, value: Any) -> tuple[Any, Any]:
        if self._from_end:
            value = self.of(value)
        key = self.of(key) if isinstance(key, str) else key
        return key, value if self._from_end else self.of(value)

    def _while_room(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in reversed(items) if self._from_end and isinstance(items, Reversible) else items:
            if self.is_cut:
                return
            yield item


def _fields(record: Any) -> dict[str, Any] | None:
    """The public fields of a record, or None for any other object."""
    kind = type(record)
    if dataclasses.is_dataclass(kind):
        names: Iterable[str] = (each.name for each in dataclasses.fields(kind))
    elif attrs.has(kind):
        names = attrs.fields_dict(kind)
    elif issubclass(kind, msgspec.Struct):
        names = kind.__struct_fields__
    elif hasattr(kind, "model_dump") and isinstance(dumped := record.model_dump(), dict):
        return dumped  # so that what pydantic hides stays hidden
    else:
        return None
    return {name: getattr(record, name, None) for name in names if not name.startswith("_")}
