"""Compiles a condition, in CEL or Python, into a function of the names that it reads."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import msgspec

from fsm_agent.core.declarations import Code, fail, placed
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.errors import ConfigError
from fsm_agent.support.extras import require
from fsm_agent.support.text import clip, preview, suggestion

BEFORE_CALL = ("tool", "args", "said", "state", "phase", "now")
AFTER_CALL = ("text", "result")
MAX_DEPTH = 64  # of the data that a condition reads or a memory keeps

# CEL's library ends a string at a null character, so this other control character stands in.
_NULL, _STAND_IN = "\x00", "\x01"
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_NAMES_NULL = re.compile(r"\\(?:000|[xX]\{?0+\}?(?![0-9a-fA-F])|[xX]00|u0000|U0{8}|0(?!\d))|\x00")
_STRING = r"""[rR](?:\"\"\".*?\"\"\"|\'\'\'.*?\'\'\'|"[^"]*"|'[^']*')"""
_STRING += r"""|\"\"\"(?:\\.|[^\\])*?\"\"\"|\'\'\'(?:\\.|[^\\])*?\'\'\'"""
_STRING += r"""|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_NOT_CODE = re.compile(rf"{_STRING}|//[^\n]*", re.DOTALL)
_PATTERN = re.compile(rf"\.matches\(\s*({_STRING})\s*\)", re.DOTALL)
_NAME = re.compile(r"(?<![\w.])[A-Za-z_]\w*")
_PLAIN = r"""["']([^"'\\]+)["']"""
_COMPARED = re.compile(
    r"""(?<![\w.])(tool|phase)\s*(?:[=!]=\s*(["'][^"']*["'])(?!\s*[.+])|in\s*\[([^\]+]*)\])"""
)
_FUNCTIONS = (
    *("size", "has", "all", "exists", "exists_one", "map", "filter", "matches", "contains"),
    *("startsWith", "endsWith", "lowerAscii", "upperAscii", "split", "join", "trim", "replace"),
    *("substring", "indexOf", "int", "double", "string", "timestamp", "duration"),
)
_KEYWORDS = (
    *("true", "false", "null", "in", "as", "break", "const", "continue", "else", "for", "function"),
    *("if", "import", "let", "loop", "package", "namespace", "return", "var", "void", "while"),
    *("cel", "int", "uint", "double", "bool", "string", "bytes", "list", "map", "type"),
)


class FaultError(Exception):
    """A condition cannot be worked out on this data."""


class Program(NamedTuple):
    reads: frozenset[str]
    run: Callable[[dict[str, Any]], Any]
    is_python: bool = False
    # For each memory that it only looks into by the call's arguments, the names of those.
    lookups: Mapping[str, tuple[str, ...]] = {}
    arguments: frozenset[str] = frozenset()  # the x of each `args.x`
    compared: tuple[tuple[str, str], ...] = ()  # each name that it compares `tool` or `phase` with


def program(condition: str, memories: Collection[str]) -> Program:
    if isinstance(condition, Code):
        return _python(condition.value, (*BEFORE_CALL, *AFTER_CALL, *memories))
    return _cel(str(condition), tuple(map(str, memories)))


def programs(book: Rulebook) -> dict[object, Program]:
    """The rulebook's conditions, compiled, under `key_of`. Raises `ConfigError` for a wrong one."""
    found: dict[object, Program] | None = book.cache.get(programs)
    if found is not None:
        return found
    for name in book.remember:
        if name in (*BEFORE_CALL, *AFTER_CALL, *_KEYWORDS):
            fail(name, f"{name!r} has a meaning in conditions. Give the memory another name.")
        if not (name.isidentifier() and name.isascii()):
            fail(name, "a memory's name may have only letters, digits and _, and no digit first.")
    found = {}
    for use in book.conditions():
        with placed(use.condition):
            try:
                found[key_of(use.condition)] = compiled = program(use.condition, book.remember)
                if not use.after_call and (late := compiled.reads.intersection(AFTER_CALL)):
                    raise ConfigError(
                        f"it reads {min(late)}, which a call has only once it has run."
                    )
                for kind, name in compiled.compared:
                    if kind == "phase" and name not in book.phases:
                        hint = suggestion(name, book.phases)
                        raise ConfigError(f"there is no phase {preview(name)!r}.{hint}")
            except ConfigError as error:
                raise type(error)(f"{use.owner}: {error}") from None
    book.cache[programs] = found
    return found


def key_of(condition: str) -> object:
    """Equal for conditions that have the same value on one call."""
    return id(condition.value) if isinstance(condition, Code) else condition


def plain_data(value: Any, depth: int = 0) -> Any:
    """JSON data as CEL's library can take it. A huge integer stays exact, as text."""
    kind = type(value)
    if kind is str:
        return value.replace(_NULL, _STAND_IN)
    if kind is int:
        return value if -(2**63) <= value < 2**63 else str(value)
    if depth > MAX_DEPTH:
        raise FaultError(f"the data is nested more than {MAX_DEPTH} levels deep")
    if kind is dict:
        return {plain_data(key): plain_data(each, depth + 1) for key, each in value.items()}
    return [plain_data(each, depth + 1) for each in value] if kind in (list, tuple) else value


def plain_memory(value: Any) -> Any:
    """`plain_data` for what a ledger holds, which seldom needs a change and is quick to search."""
    stored = msgspec.json.encode(value)
    is_plain = b"\\u0000" not in stored and b"0" * 19 not in stored.translate(_DIGITS_AS_ZEROS)
    return value if is_plain else plain_data(value, -1)


def as_data(value: Any) -> Any:
    """A Python value as plain data. A time becomes text."""
    return msgspec.to_builtins(value, enc_hook=_dumped)


def _dumped(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    return os.fspath(value) if isinstance(value, os.PathLike) else f"<{type(value).__name__}>"


def _python(function: Callable[..., Any] | None, known: tuple[str, ...]) -> Program:
    if function is None:
        raise ConfigError("it is a Python function. Use the agent that declared it.")
    if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
        raise ConfigError("a condition cannot be async.")
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise ConfigError("its parameters cannot be read. Wrap it in a lambda.") from None
    reads = set[str]()
    for each in parameters:
        if each.kind is each.VAR_KEYWORD:
            reads.update(name for name in known if name not in AFTER_CALL)
        elif each.name in known and each.kind not in (each.POSITIONAL_ONLY, each.VAR_POSITIONAL):
            reads.add(each.name)
        elif each.default is each.empty:
            raise ConfigError(
                f"a function gets each name that it has a parameter for, and {each.name!r} is "
                f"no such name.{suggestion(each.name, known)}"
            )

    def run(data: dict[str, Any]) -> Any:
        return function(**{k: each if k == "state" else deepcopy(each) for k, each in data.items()})

    return Program(frozenset(reads), run, is_python=True)


@functools.lru_cache(maxsize=64)
def _environment(memories: tuple[str, ...]) -> Any:
    cel, strings, bindings = (
        require(f"cel_expr_python.{module}", extra="cel", purpose="A condition in CEL")
        for module in ("cel", "ext.ext_strings", "ext.ext_bindings")
    )
    types = dict.fromkeys(("args", "state", "result", *memories), cel.Type.DYN)
    types |= dict.fromkeys(("tool", "said", "text"), cel.Type.STRING)
    types |= {"phase": cel.Type.DYN, "now": cel.Type.TIMESTAMP}
    extensions = [strings.ExtStrings(), bindings.ExtBindings()]
    return cel.NewEnv(variables=types, extensions=extensions), cel.Type.ERROR


@functools.lru_cache(maxsize=4096)
def _cel(text: str, memories: tuple[str, ...]) -> Program:
    (environment, error_type), known = (
        _environment(memories),
        (*BEFORE_CALL, *AFTER_CALL, *memories),
    )
    if _NULL in text:
        raise ConfigError("it has a null character. Put a backslash in single quotes.")
    try:
        compiled = environment.compile(text)
    except RuntimeError as error:
        raise ConfigError(_complaint(str(error), known)) from None
    for literal in _PATTERN.findall(text):  # the library reads a pattern only when it is used
        if (tried := environment.compile(f'"".matches({literal})').eval()).type() == error_type:
            raise ConfigError(
                f"{preview(literal)} is no RE2 pattern: {_cause(tried.plain_value())}."
            )
    names_null = bool(_NAMES_NULL.search(text))

    def run(data: dict[str, Any]) -> Any:
        if names_null and "\\x01" in repr(data):
            raise FaultError("a null character cannot be compared")
        try:
            value = compiled.eval(data=data)
        except RuntimeError as error:
            raise FaultError(_cause(str(error))) from None
        if value.type() == error_type:
            raise FaultError(_cause(value.plain_value()))
        return value.plain_value()

    code = _NOT_CODE.sub('""', text)
    reads = frozenset(_NAME.findall(code)).intersection(known)
    arguments = frozenset(re.findall(r"(?<![\w.])args\.(\w+)\b(?!\s*\()", code))
    lookups = _lookups(code, reads.intersection(memories))
    return Program(reads, run, False, lookups, arguments, tuple(_compared(text, code)))


def _compared(text: str, code: str) -> Iterator[tuple[str, str]]:
    strings = [found.span() for found in _NOT_CODE.finditer(text)]
    for found in _COMPARED.finditer(text):
        is_bound = re.search(rf"\(\s*{found[1]}\s*,", code)
        if not (is_bound or any(start < found.start() < end for start, end in strings)):
            yield from ((found[1], name) for name in re.findall(_PLAIN, found[2] or found[3]))


def _lookups(code: str, memories: Collection[str]) -> dict[str, tuple[str, ...]]:
    """The library copies every map that it is given, so it pays to know which keys are needed."""
    if re.search(r"\(\s*args\s*,", code):  # the name may be bound anew
        return {}
    found = {}
    for name in memories:
        alone = r"(?:^|(?<=[(&|?:,]))\s*"
        use = rf"(?<![\w.]){name}\[args\.(\w+)\]|{alone}args\.(\w+)\s+in\s+{name}\b(?!\s*[.\[+])"
        if name not in _NAME.findall(re.sub(use, " ", code)):
            found[name] = tuple({first or second for first, second in re.findall(use, code)})
    return found


def _cause(message: str) -> str:
    return clip(re.sub(r"^[A-Z_]+: ", "", message), 300)


def _complaint(message: str, known: Collection[str]) -> str:
    first = re.search(r"<input>:(-?\d+):(-?\d+): (.*)", message)
    if first is None:
        return f"it is not valid CEL: {_cause(message)}."
    if name := re.match(r"undeclared reference to '([^'.]*)", first[3]):
        hint = suggestion(name[1], (*known, *_FUNCTIONS, "true", "false", "null"))
        hint = suggestion(name[1], known) if hint.startswith(" Choose") else hint
        return f"it uses the unknown name {preview(name[1])!r}.{hint}"
    return f"it is not valid CEL, at its character {first[2]}: {preview(first[3], 200)}."
