"""A tool: what the model is told, how a call is checked and run, and how the loop treats it."""

import functools
import inspect
import math
import re
import types
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import (
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
    runtime_checkable,
)

from attrs import evolve, field, frozen

from fsm_agent.conversation.messages import ToolSchema
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import describe, suggestion
from fsm_agent.support.threads import in_thread
from fsm_agent.tools import signatures
from fsm_agent.tools.context import ToolContext
from fsm_agent.tools.json_values import Validated
from fsm_agent.tools.results import ToolError

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
_Validate = Callable[[dict[str, Any]], dict[str, Any]]

DEFAULT_TIMEOUT = 120.0
MAX_NAME = 64

_LEGAL_NAME = re.compile(rf"[A-Za-z0-9_-]{{1,{MAX_NAME}}}")  # what every provider takes
_FLAGS = ("approval", "idempotent", "waits", "exempt", "sequential")


def _as_they_are(arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments


@frozen
class _Remembering:
    """A `validate` whose result also holds the arguments as they were written, for `as_json`."""

    validate: _Validate

    def __call__(self, arguments: dict[str, Any]) -> dict[str, Any]:
        written = dict(arguments)
        values = self.validate(arguments)
        if type(values) is dict:
            values = Validated(values)
            values.written = written
        return values


def _remembering(validate: _Validate) -> _Validate:
    is_ready = validate is _as_they_are or isinstance(validate, _Remembering)
    return validate if is_ready else _Remembering(validate)


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@frozen(eq=False)
class Tool:
    """Made by `tool` from a function, or directly from a schema and an async `execute`.

    `validate` turns a call's arguments into those of `execute`, or raises a `ValueError` that says
    what is wrong. `spends` marks a sub-agent. `source` prefixes the name where it is taken.
    `secrets` are keys that the tool holds, which a run blanks as it does its model's.
    `instructions` join the system prompt, once for all the tools that have the same.
    """

    schema: ToolSchema
    execute: Callable[[dict[str, Any], ToolContext], Awaitable[object]] = field(repr=False)
    validate: _Validate = field(default=_as_they_are, converter=_remembering, repr=False)
    approval: bool = field(default=False, kw_only=True)
    timeout: float = field(default=DEFAULT_TIMEOUT, kw_only=True)
    idempotent: bool = field(default=False, kw_only=True)
    waits: bool = field(default=False, kw_only=True)
    exempt: bool = field(default=False, kw_only=True)
    sequential: bool = field(default=False, kw_only=True)
    cosmetic: tuple[str, ...] = field(default=(), kw_only=True, converter=_names)
    spends: bool = field(default=False, kw_only=True)
    source: str = field(default="", kw_only=True)
    secrets: tuple[str, ...] = field(default=(), kw_only=True, converter=_names, repr=False)
    instructions: str = field(default="", kw_only=True, repr=False)

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.name, str) and _LEGAL_NAME.fullmatch(self.name)):
            raise ConfigError(
                f"{self.name!r} cannot be a tool's name, which is up to {MAX_NAME} letters, digits,"
                ' "_" and "-". Name it: tool(function, name="...").'
            )
        check_timeout(self.timeout, f"The timeout of {self.name}")
        for flag in _FLAGS:
            if not isinstance(getattr(self, flag), bool):
                raise ConfigError(f"The option {flag!r} of {self.name} must be True or False.")

    @property
    def name(self) -> str:
        return self.schema.name


@frozen(eq=False, slots=False)
class FunctionTool(Tool, Generic[P, R]):
    """A tool that can still be called like its function."""

    function: Callable[P, R] = field(kw_only=True, repr=False)
    signature: signatures.Signature = field(kw_only=True, repr=False)

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        name = signatures.name_of(self.function)
        vars(self).update(__wrapped__=self.function, __name__=name, __doc__=self.function.__doc__)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "FunctionTool[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
    ) -> "FunctionTool[Q, R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or not self.signature.needs_instance:
            return self
        method = types.MethodType(self.function, instance)
        signature = evolve(self.signature, needs_instance=False)
        execute = _executor(method, signature)
        return evolve(self, function=method, signature=signature, execute=execute)


@runtime_checkable
class ToolSource(Protocol):
    """Tools that exist only while something is connected, such as those of an MCP server."""

    def connect(self) -> AbstractAsyncContextManager[Sequence[Tool]]:
        """Entered and left once a run, by one task, while other tasks call the tools.

        Several runs may be connected at once, and any may be cancelled while it connects.
        """
        ...


class Options(TypedDict, total=False):
    name: str
    description: str
    approval: bool
    timeout: float
    idempotent: bool
    waits: bool
    exempt: bool
    sequential: bool
    cosmetic: Iterable[str]


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> FunctionTool[P, R]: ...


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> FunctionTool[P, R]: ...
@overload
def tool(function: Tool, /, **options: Unpack[Options]) -> Tool: ...
@overload
def tool(**options: Unpack[Options]) -> _Decorator: ...
def tool(function: Any = ..., /, **options: Any) -> Any:
    """Make a tool of a typed function, or a copy of a tool with other options.

    Args:
        name: What the model calls it. By default, the function's name.
        description: What the model is told. By default, the docstring.
        approval: A call waits for a person's decision.
        timeout: Seconds that a call may take: 120 by default, 0 for no limit.
        idempotent: Running a call twice does no harm.
        waits: It polls, so that repeating it is no sign of being stuck.
        exempt: Loop detection ignores it.
        sequential: It never runs beside another call.
        cosmetic: Parameters that make no difference to what a call does.
    """
    for key in options.keys() - Options.__annotations__.keys():
        raise ConfigError(
            f"A tool has no option {key!r}.{suggestion(key, Options.__annotations__)}"
        )
    if function is ...:
        return functools.partial(tool, **options)
    labels = {key: options.pop(key) for key in ("name", "description") if key in options}
    if isinstance(function, Tool):
        return evolve(function, schema=evolve(function.schema, **labels), **options)
    if not callable(function):
        raise ConfigError(
            f"A tool must be a function, not {type(function).__name__}: {function!r}."
        )
    signature = signatures.read(function)
    schema = ToolSchema(signatures.name_of(function), signature.description, signature.schema)
    # A partial or a wrapper of a tool must not shed its need of approval.
    if inner := next(
        (each for each in signatures.layers(function) if isinstance(each, Tool)), None
    ):
        schema = evolve(inner.schema, parameters=signature.schema)
        kept = (*_FLAGS, "timeout", "cosmetic", "secrets")
        options = {key: getattr(inner, key) for key in kept} | options
    return FunctionTool(
        evolve(schema, **labels),
        _executor(function, signature),
        signature.validate,
        function=function,
        signature=signature,
        **options,
    )


def legal_name(name: str) -> str:
    """The nearest name that every provider takes."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:MAX_NAME]) or "_"


def check_timeout(seconds: object, subject: str) -> None:
    number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if not (number and 0 <= seconds < math.inf):  # type: ignore[operator]
        raise ConfigError(f"{subject} must be a number of seconds, or 0 for none: not {seconds!r}.")


def _executor(
    function: Callable[..., Any], signature: signatures.Signature
) -> Callable[[dict[str, Any], ToolContext], Awaitable[object]]:
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    async def execute(values: dict[str, Any], context: ToolContext) -> object:
        args, kwargs = signature.bind(values, context)
        if is_async:
            return await function(*args, **kwargs)
        try:
            value = await in_thread(function, *args, **kwargs)
        except KeyboardInterrupt as error:  # the tool's own: Ctrl+C reaches only the main thread
            raise ToolError(describe(error)) from None
        return await value if inspect.isawaitable(value) else value

    return execute
