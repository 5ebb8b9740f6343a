"""The `Tool` record, and the `tool` decorator that makes one from a function."""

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

from attrs import evolve, field, fields, frozen

from fsm_agent.conversation.messages import ToolSchema
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import describe, suggestion
from fsm_agent.support.threads import in_thread
from fsm_agent.tools import signatures
from fsm_agent.tools.context import ToolContext
from fsm_agent.tools.results import ToolError

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

DEFAULT_TIMEOUT = 120.0
MAX_NAME = 64

_LEGAL_NAME = re.compile(rf"[A-Za-z0-9_-]{{1,{MAX_NAME}}}")  # what every provider takes
_FLAGS = ("approval", "idempotent", "waits", "exempt", "sequential", "spends", "once", "strict")


def _unchanged(arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments


def _names(names: Iterable[str]) -> tuple[Any, ...]:
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


@frozen(eq=False)
class Tool:
    """Made by `tool` from a function, or directly from a schema and an async `execute`.

    `validate` turns a call's arguments into those of `execute`, or raises a `ValueError` that says
    what is wrong. `spends` marks a sub-agent. `source` is put before the name if another tool has
    that name. `secrets` are the tool's keys, which a run blanks in results, errors and the journal.
    `instructions` are added to the system prompt, once even if several tools have the same.
    `reaches` has the tools that a sub-agent may call, with "*" for those not known in advance.
    """

    schema: ToolSchema
    execute: Callable[[dict[str, Any], ToolContext], Awaitable[object]] = field(repr=False)
    validate: Callable[[dict[str, Any]], dict[str, Any]] = field(default=_unchanged, repr=False)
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
    reaches: tuple[str, ...] = field(default=(), kw_only=True, converter=_names, repr=False)
    agent: object = field(default=None, kw_only=True, repr=False, eq=False)  # if it is a sub-agent
    once: bool = field(default=False, kw_only=True)
    strict: bool = field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.name, str) and _LEGAL_NAME.fullmatch(self.name)):
            raise ConfigError(
                f"{self.name!r} cannot be a tool's name, which is up to {MAX_NAME} letters, digits,"
                ' "_" and "-". Name it: tool(function, name="...").'
            )
        check_timeout(self.timeout, f"The timeout of {self.name}")
        if not callable(self.validate):
            raise ConfigError(f"The option 'validate' of {self.name} must be a function.")
        for flag in _FLAGS:
            if not isinstance(getattr(self, flag), bool):
                raise ConfigError(f"The option {flag!r} of {self.name} must be True or False.")
        for option, values in (
            ("description", [self.schema.description]),
            ("source", [self.source]),
            ("instructions", [self.instructions]),
            ("secrets", self.secrets),
            ("cosmetic", self.cosmetic),
        ):
            if not all(isinstance(each, str) for each in values):
                raise ConfigError(f"The option {option!r} of {self.name} takes only text.")
        for name in self.cosmetic:
            # A schema that lists no properties leaves open which there are.
            if name not in (known := self.schema.parameters.get("properties", self.cosmetic)):
                raise ConfigError(
                    f"The option 'cosmetic' of {self.name} names {name!r}, which is not one of its"
                    f" parameters.{suggestion(name, known)}"
                )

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
    once: bool
    strict: bool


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
        once: A call that repeats one which has succeeded in this run does not run again.
        strict: No call of it is repaired, or taken from the text of a reply.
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
    if options.get("approval") and inspect.isclass(function) and "__call__" in dir(function):
        raise ConfigError(
            f"The approval of the class {function.__name__} would not hold for its instances."
            " Put @tool(approval=True) on its __call__ method."
        )
    signature = signatures.read(function)
    schema = ToolSchema(signatures.name_of(function), signature.description, signature.schema)
    if inner := _wrapped_tool(function):
        name = schema.name if inner.name == "__call__" else inner.name
        description = inner.schema.description or schema.description
        schema = evolve(
            inner.schema, name=name, description=description, parameters=schema.parameters
        )
        kept = {each.name: getattr(inner, each.name) for each in fields(Tool) if each.kw_only}
        kept["cosmetic"] = [key for key in inner.cosmetic if key in signature.schema["properties"]]
        options = kept | options
    return FunctionTool(
        evolve(schema, **labels),
        _executor(function, signature),
        signature.validate,
        function=function,
        signature=signature,
        **options,
    )


def _wrapped_tool(function: Callable[..., Any]) -> Tool | None:
    """The nearest tool that a callable wraps, binds or overrides. Its options carry over."""
    candidates = [*signatures.layers(function)]
    for layer in signatures.layers(function):
        owner, name = layer, "__init__" if inspect.isclass(layer) else "__call__"
        if isinstance(layer, types.MethodType):
            owner, name = layer.__self__, getattr(layer, "__name__", "")
        for cls in (owner if inspect.isclass(owner) else type(owner)).__mro__:
            candidates += signatures.layers(vars(cls).get(name))
    return next((each for each in candidates if isinstance(each, Tool)), None)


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
