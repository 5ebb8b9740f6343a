"""One mapping of a configuration file. Every error names the file, the line and the key."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any, NoReturn, TypeVar

from fsm_agent.errors import ConfigError
from fsm_agent.support import located_yaml
from fsm_agent.support.text import preview, snake_case

Value = TypeVar("Value")

_ALIASES = {
    "system_prompt": "system",
    "max_turns": "max_iterations",
    "token_budget": "max_token_budget",
}


class Section:
    """Keys are looked up in snake case, however the file spells them. A null counts as absent."""

    def __init__(self, data: object, file: str, name: str = "", line: int = 1) -> None:
        self.file, self._name, self._line = file, name, line
        self.values: dict[str, Any] = {}
        self.written: dict[str, tuple[str, int]] = {}  # each key's spelling and line, nulls too
        self.anchored: set[str] = set()  # keys whose value a YAML alias uses elsewhere
        self.warnings: list[str] = []  # shared with the sections inside it
        if data is None:
            return
        if not isinstance(data, located_yaml.Mapping):
            self.fail(None, "must be a mapping of keys to values, one a line.")
        for written, value in data.items():
            key = _ALIASES.get(snake_case(written), snake_case(written))
            twin = self.written.get(key)
            self.written[key] = (written, data.lines[written])
            if twin is not None:
                self.fail(key, f"is also set on line {twin[1]}. Keep one.")
            if value is not None:
                self.values[key] = value
            if written in data.anchored:
                self.anchored.add(key)

    def where(self, key: str | None = None) -> str:
        """The file, line and name of a key, or of the section, to start a message with."""
        name, line = self._locate(key)
        return f"{self.file}, line {line}" + (f", {name}" if name else "")

    def place(self, key: str) -> tuple[str, str, int]:
        """A key's name, file and line."""
        name, line = self._locate(key)
        return name, self.file, line

    def fail(self, key: str | None, cause: str) -> NoReturn:
        raise ConfigError(f"{self.where(key)}: {cause}") from None

    def warn(self, key: str, cause: str) -> None:
        self.warnings.append(f"{self.where(key)}: {cause}")

    def unknown(self, known: Collection[str]) -> list[str]:
        return [key for key in self.written if key not in known]

    def get(self, key: str, parse: Callable[[Any], Value]) -> Value | None:
        """The parsed value of a key, or None. An error from `parse` gets the key's place."""
        with errors_at(self.where(key)):
            return parse(self.values[key]) if key in self.values else None

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if not isinstance(value, str | None):
            self.fail(key, "must be text. Put it in quotes.")
        return value

    def section(self, key: str) -> "Section":
        inner = Section(self.values.get(key), self.file, *self._locate(key))
        inner.warnings = self.warnings
        return inner

    def items(self, key: str) -> Iterator[tuple[Any, str, int]]:
        """Each item of a list, with its name and its line."""
        value = self.values.get(key, located_yaml.Sequence())
        if not isinstance(value, located_yaml.Sequence):
            self.fail(key, "must be a list, such as [a, b].")
        name = self._locate(key)[0]
        return ((item, f"{name}[{at}]", value.lines[at]) for at, item in enumerate(value))

    def _locate(self, key: str | None) -> tuple[str, int]:
        written, line = self.written.get(key or "", ("", self._line))
        return ".".join(filter(None, (self._name, preview(written)))), line


@contextlib.contextmanager
def errors_at(where: str) -> Iterator[None]:
    """Prefix any `ConfigError` raised in the block with `where`."""
    try:
        yield
    except ConfigError as error:
        raise type(error)(f"{where}: {error}") from None
