"""Parses YAML into plain data with line numbers. No tag can build an object or import a module."""

import re
import unicodedata
from typing import Any, NoReturn

import yaml

from fsm_agent.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 50_000  # counted with aliases expanded
MAX_CHARACTERS = 4_000_000  # likewise

_PREFIX = "tag:yaml.org,2002:"
_SCALARS = {_PREFIX + name for name in ("null", "bool", "int", "float")}
_TEXTS = {_PREFIX + name for name in ("str", "timestamp", "value", "merge")}
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

# Characters that look like a space, or like nothing, but are text to YAML. Web pages have many.
_BLANKS = "\xa0\u2000-\u200b\u202f\u205f\u2060\u3000"
# One of them, or a tab, where an indent or the space after a dash or a key was meant.
_LEADING_BLANK = re.compile(rf"(?:-|[\w-]+:)?([\t{_BLANKS}])")
_TRAILING_BLANK = re.compile(rf"\S+([{_BLANKS}])\Z")
# What globs and expressions have, and YAML reads otherwise.
_SIGNS = re.compile(r"""[:,\[] *[*!]|: .*(?:\? .*: |&&|\|\||[=<>]=)""")
_QUOTE = " Put a glob or an expression in single quotes."


class Mapping(dict[str, Any]):
    """A mapping, with the line where it starts and the line of each key.

    `anchored` has the keys whose value is defined here and used elsewhere through an alias.
    """

    def __init__(self, line: int = 1) -> None:
        self.line = line
        self.lines: dict[str, int] = {}
        self.anchored: set[str] = set()


class Sequence(list[Any]):
    """A list, with the line of each item."""

    def __init__(self) -> None:
        self.lines: list[int] = []


def parse(text: str, place: str, error: type[InputError]) -> Any:
    """The one document in `text`. Keys are always text: YAML alone would read `on` as true."""
    reader = _Reader(place, error)
    try:
        reader.screen(text)
        root = yaml.compose(text, _Loader)
        return None if root is None else reader.value(root, 0)
    except yaml.MarkedYAMLError as cause:
        marks = [mark for mark in (cause.context_mark, cause.problem_mark) if mark]
        for mark in marks:
            reader.refuse_blank(mark.line + 1, _LEADING_BLANK.match(text, mark.index))
        lines = [mark.line + 1 for mark in marks] or [1]
        start, line = lines[0], lines[-1]
        within = f" ({cause.context} from line {start})" if cause.context and start != line else ""
        has_signs = any(
            _SIGNS.search(text.split("\n")[at - 1]) for at in lines if at <= text.count("\n") + 1
        )
        hint = _QUOTE if has_signs else ""
        reader.fail(line, f"this is not valid YAML: {cause.problem}{within}.{hint}")
    except yaml.reader.ReaderError as cause:
        # Its position counts bytes or characters, depending on the loader.
        at = text.find(chr(cause.character))
        reader.fail(text.count("\n", 0, max(at, 0)) + 1, f"this is not text: {cause.reason}.")


class _Reader:
    def __init__(self, place: str, error: type[InputError]) -> None:
        self._place, self._error = place, error
        self._values = self._characters = 0
        self._aliased: set[int | None] = set()  # where the values that aliases refer to start
        self._constructor = yaml.constructor.SafeConstructor()

    def fail(self, line: int, cause: str) -> NoReturn:
        raise self._error(f"{self._place}, line {line}: {cause}") from None

    def refuse_blank(self, line: int, found: re.Match[str] | None) -> None:
        if found:
            name = unicodedata.name(found[1], "tab").lower()
            self.fail(
                line,
                f"this is not valid YAML: it has an invisible character, {name} "
                f"(U+{ord(found[1]):04X}). Use plain spaces, or quote text that needs it.",
            )

    def screen(self, text: str) -> None:
        """Note the aliases, and refuse deep nesting and stray blanks.

        The composer recurses in C, so nesting must be refused before it starts. A stray blank
        would silently become part of a key or a value.
        """
        depth, anchors = 0, dict[str, int]()
        for event in yaml.parse(text, _Loader):
            if isinstance(event, yaml.AliasEvent):
                self._aliased.add(anchors.get(event.anchor or ""))
            elif isinstance(event, yaml.NodeEvent) and event.anchor and event.start_mark:
                anchors[event.anchor] = event.start_mark.index
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            line = event.start_mark.line + 1 if event.start_mark else 1
            self._count(line, depth)
            if isinstance(event, yaml.ScalarEvent) and event.tag == "!":
                self.fail(line, f"YAML would drop the ! at the start of this value.{_QUOTE}")
            if isinstance(event, yaml.ScalarEvent) and not event.style:  # unquoted
                stray = _LEADING_BLANK.match(event.value) or _TRAILING_BLANK.match(event.value)
                self.refuse_blank(line, stray)
        self._values = 0

    def value(self, node: yaml.Node, depth: int) -> Any:
        line = node.start_mark.line + 1
        self._count(line, depth, node.value if isinstance(node, yaml.ScalarNode) else "")
        if isinstance(node, yaml.MappingNode) and node.tag == _PREFIX + "map":
            return self._mapping(node, depth)
        if isinstance(node, yaml.SequenceNode) and node.tag == _PREFIX + "seq":
            items = Sequence()
            for item in node.value:
                items.append(self.value(item, depth + 1))
                items.lines.append(item.start_mark.line + 1)
            return items
        if isinstance(node, yaml.ScalarNode) and node.tag in _TEXTS:
            return node.value
        if isinstance(node, yaml.ScalarNode) and node.tag in _SCALARS:
            if ":" in node.value:  # YAML 1.1 would read 1:30 as the number 90
                return node.value
            try:
                return self._constructor.construct_object(node)
            except (ValueError, LookupError):
                self.fail(line, f"this is not a valid {node.tag.removeprefix(_PREFIX)}.")
        hint = _QUOTE if node.tag.startswith("!") else ""
        self.fail(line, f"the tag {node.tag!r} is not allowed here: write plain values.{hint}")

    def _mapping(self, node: yaml.MappingNode, depth: int) -> Mapping:
        mapping, merged = Mapping(node.start_mark.line + 1), list[Any]()
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                self.fail(line, "a key must be plain text.")
            self._characters += len(key.value)
            if key.value in mapping:
                self.fail(line, f"{key.value!r} is also set on line {mapping.lines[key.value]}.")
            value = self.value(item, depth + 1)
            if key.tag != _PREFIX + "merge":
                mapping[key.value], mapping.lines[key.value] = value, line
                start = item.start_mark.index
                if start in self._aliased and start > key.start_mark.index:
                    mapping.anchored.add(key.value)
                continue
            merged = (value if isinstance(value, list) else [value]) + merged
            if not all(isinstance(each, Mapping) for each in merged):
                self.fail(line, "only mappings can be merged with '<<'.")
        for other in merged:
            for name in [name for name in other if name not in mapping]:
                mapping[name], mapping.lines[name] = other[name], other.lines[name]
        return mapping

    def _count(self, line: int, depth: int, text: str = "") -> None:
        self._values += 1
        self._characters += len(text)
        if depth > MAX_DEPTH:
            self.fail(line, f"this is nested more than {MAX_DEPTH} levels deep.")
        if self._values > MAX_VALUES:
            self.fail(line, f"there are more than {MAX_VALUES:,} values, with aliases expanded.")
        if self._characters > MAX_CHARACTERS:
            self.fail(line, f"there are over {MAX_CHARACTERS:,} characters, with aliases expanded.")
