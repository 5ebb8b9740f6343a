"""Reads a spec from YAML, and checks every name in it. Nothing is imported or evaluated."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from fsm_agent.errors import SpecError
from fsm_agent.spec.table import TERMINATED, Row, Spec, Vocabulary, Word
from fsm_agent.support import located_yaml
from fsm_agent.support.files import StrPath, read_text
from fsm_agent.support.text import preview, suggestion

VERSION = 1
MAX_STATES = 64
MAX_ROWS = 2_000

_STATE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


def bundled_path() -> Path:
    """The default spec: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    installed = package / "specs" / "agent_loop.yaml"
    return installed if installed.exists() else package.parent / "specs" / installed.name


def read_spec(path: StrPath, vocabulary: Vocabulary) -> Spec:
    text = read_text(path, limit=located_yaml.MAX_BYTES, error=SpecError)
    return parse_spec(text, str(path), vocabulary)


def parse_spec(text: str, place: str, vocabulary: Vocabulary) -> Spec:
    return _Reader(place, vocabulary).spec(text)


class _Reader:
    def __init__(self, place: str, vocabulary: Vocabulary) -> None:
        self._place, self._vocabulary = place, vocabulary
        self._states: tuple[str, ...] = ()

    def spec(self, text: str) -> Spec:
        data = located_yaml.parse(text, self._place, SpecError)
        version = data.get("version", VERSION) if isinstance(data, dict) else VERSION
        if version not in (VERSION, str(VERSION)):
            self._fail(
                data.lines["version"],
                f"this release reads specs of version {VERSION}. Upgrade fsm_agent for newer ones.",
            )
        top = self._mapping(
            data,
            1,
            "a spec",
            ("initial", "states", "transitions"),
            ("version", "ignored", "illegal"),
        )
        self._states = self._read_states(top)
        initial = self._one(top, "initial", "state", self._states)
        found = (row for item in self._items(top, "transitions") for row in self._rows(*item))
        rows = tuple(islice(found, MAX_ROWS + 1))
        if len(rows) > MAX_ROWS:
            self._fail(rows[MAX_ROWS].line, f"a spec may have at most {MAX_ROWS:,} rows.")
        ignored, illegal = self._pairs(top, "ignored"), self._pairs(top, "illegal")
        for state, event in sorted(ignored & illegal):
            self._fail(top.lines["illegal"], f"{event} in {state} is both ignored and illegal.")
        return Spec(initial, self._states, rows, ignored, illegal, self._place, text)

    def _read_states(self, top: located_yaml.Mapping) -> tuple[str, ...]:
        states: list[str] = []
        for name, line in self._items(top, "states"):
            if not isinstance(name, str) or not _STATE_NAME.fullmatch(name):
                self._fail(line, "a state's name is a letter, then letters, digits or underscores.")
            if name in states:
                self._fail(line, f"the state {name!r} is listed twice.")
            if len(states) == MAX_STATES:
                self._fail(line, f"a spec may have at most {MAX_STATES} states.")
            states.append(name)
        if TERMINATED not in states:
            self._fail(top.lines["states"], f"the states must include {TERMINATED!r}.")
        return tuple(states)

    def _rows(self, data: Any, line: int) -> Iterator[Row]:
        row = self._mapping(data, line, "a row", ("from", "event"), ("when", "to", "do"))
        sources = self._names(row, "from", "state", self._states)
        events = self._names(row, "event", "event", self._vocabulary.events)
        target = None if row.get("to") is None else self._one(row, "to", "state", self._states)
        for event in events:
            guards = self._words(row, "when", "guard", self._vocabulary.guards, event)
            actions = self._words(row, "do", "action", self._vocabulary.actions, event)
            yield from (Row(source, event, guards, target, actions, line) for source in sources)

    def _pairs(self, top: located_yaml.Mapping, key: str) -> frozenset[tuple[str, str]]:
        pairs: set[tuple[str, str]] = set()
        for data, line in self._items(top, key) if top.get(key) is not None else ():
            entry = self._mapping(data, line, f"an entry of {key!r}", ("from", "event"), ())
            events = set(self._names(entry, "event", "event", self._vocabulary.events))
            for state in set(self._names(entry, "from", "state", self._states)):
                pairs.update((state, event) for event in events)
        return frozenset(pairs)

    def _words(
        self, row: located_yaml.Mapping, key: str, kind: str, known: Mapping[str, Word], event: str
    ) -> tuple[str, ...]:
        names = self._names(row, key, kind, known)
        for name in names:
            if (only := known[name].event) not in (None, event):
                self._fail(row.lines[key], f"the {kind} {name!r} fits only the event {only!r}.")
        return names

    def _one(self, row: located_yaml.Mapping, key: str, kind: str, known: Collection[str]) -> str:
        if isinstance(row[key], list):
            self._fail(row.lines[key], f"{key!r} takes one {kind}, not a list.")
        return self._names(row, key, kind, known)[0]

    def _names(
        self, row: located_yaml.Mapping, key: str, kind: str, known: Collection[str]
    ) -> tuple[str, ...]:
        value = row.get(key)
        if value is None:
            return ()
        items = self._items(row, key) if isinstance(value, list) else [(value, row.lines[key])]
        for name, line in items:
            if not isinstance(name, str) or name not in known:
                shown = preview(str(name))
                self._fail(line, f"there is no {kind} {shown!r}.{suggestion(shown, known)}")
        return tuple(name for name, _ in items)

    def _items(self, mapping: located_yaml.Mapping, key: str) -> list[tuple[Any, int]]:
        value = mapping[key]
        if not isinstance(value, located_yaml.Sequence):
            self._fail(mapping.lines[key], f"{key!r} must be a list.")
        return list(zip(value, value.lines, strict=True))

    def _mapping(
        self, data: Any, line: int, what: str, required: tuple[str, ...], optional: tuple[str, ...]
    ) -> located_yaml.Mapping:
        if not isinstance(data, located_yaml.Mapping):
            self._fail(line, f"{what} must be a mapping with the keys {', '.join(required)}.")
        for key in data:
            if key not in (known := required + optional):
                shown = preview(key)
                self._fail(data.lines[key], f"{what} has no key {shown!r}.{suggestion(key, known)}")
        for key in required:
            if data.get(key) in (None, []):
                self._fail(data.line, f"{what} needs {key!r}.")
        return data

    def _fail(self, line: int, cause: str) -> NoReturn:
        raise SpecError(f"{self._place}, line {line}: {cause}")
