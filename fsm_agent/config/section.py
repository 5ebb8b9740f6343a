"""One mapping of a configuration file. Every error names the file, the line and the key."""

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from fsm_agent.errors import ConfigError
from fsm_agent.support import located_yaml
from fsm_agent.support.text import preview


def snake_case(key: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[- .]", "_", key).lower()


class Section:
    """Keys are looked up in snake case, however the file spells them. A null counts as absent."""

    def __init__(
        self,
        data: object,
        name: str,
        place: str,
        line: int,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self._name, self.place, self._line = name, place, line
        self.values: dict[str, Any] = {}
        self.anchored: set[str] = set()  # keys whose value a YAML alias uses elsewhere
        self._written: dict[str, tuple[str, int]] = {}
        if data is None:
            return
        if not isinstance(data, located_yaml.Mapping):
            raise ConfigError(f"{self.where()}: must be a mapping of keys to values, one a line.")
        for written, value in data.items():
            key = snake_case(written)
            key = (aliases or {}).get(key, key)
            twin = self._written.get(key)
            self._written[key] = (written, data.lines[written])
            if twin is not None:
                raise ConfigError(f"{self.where(key)}: is also set on line {twin[1]}. Keep one.")
            if value is not None:
                self.values[key] = value
            if written in data.anchored:
                self.anchored.add(key)

    def where(self, key: str | None = None) -> str:
        """The file, line and name of a key, or of the section, to start a message with."""
        written, line = self._written.get(key or "", ("", self._line))
        name = ".".join(filter(None, (self._name, preview(written))))
        return f"{self.place}, line {line}" + (f", {name}" if name else "")

    def unknown(self, known: Collection[str]) -> list[str]:
        return [key for key in self._written if key not in known]

    def keys_without_value(self) -> list[str]:
        return [key for key in self._written if key not in self.values]

    def section(self, key: str, aliases: Mapping[str, str] | None = None) -> "Section":
        written, line = self._written.get(key, (key, self._line))
        name = ".".join(filter(None, (self._name, written)))
        return Section(self.values.get(key), name, self.place, line, aliases)

    def items(self, key: str) -> Iterator[tuple[Any, str, int]]:
        """Each item of a list, with its name and its line."""
        value = self.values.get(key, located_yaml.Sequence())
        if not isinstance(value, located_yaml.Sequence):
            raise ConfigError(f"{self.where(key)}: must be a list, such as [a, b].")
        name = ".".join(filter(None, (self._name, key)))
        return ((item, f"{name}[{at}]", value.lines[at]) for at, item in enumerate(value))

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if not isinstance(value, str | None):
            raise ConfigError(f"{self.where(key)}: must be text. Put it in quotes.")
        return value


@contextlib.contextmanager
def errors_at(where: str) -> Iterator[None]:
    """Prefix any `ConfigError` raised in the block with `where`."""
    try:
        yield
    except ConfigError as error:
        raise type(error)(f"{where}: {error}") from None
