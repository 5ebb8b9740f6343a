"""Describes a function's parameters as a schema, and turns a model's arguments into its own."""

import functools
import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, get_args, get_origin

from attrs import frozen

from fsm_agent.conversation.arguments import Arguments
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import preview, suggestion
from fsm_agent.tools.annotations import NO_DEFAULT, default_value, with_default
from fsm_agent.tools.context import ToolContext
from fsm_agent.tools.json_types import JsonType, MismatchError
from fsm_agent.tools.json_values import as_json
from fsm_agent.tools.schemas import Schema, default_keyword, rooted

MAX_REASONS = 10

_CONTEXT = re.compile(r"""['"]?(\w+\.)*ToolContext\b""")


@frozen
class Signature:
    """A function's parameters as a tool. `needs_instance` marks a method that is not bound yet."""

    description: str
    schema: Schema
    needs_instance: bool
    _types: Mapping[str, JsonType]
    _contexts: tuple[str, ...]
    _positional: Mapping[str, Any]  # the positional-only parameters, with their defaults
    _defaults: Mapping[str, Any]  # each a value, or pydantic's `Field` that gives one

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The value of every parameter, given or default, or a `MismatchError`."""
        values, digits = {}, arguments.digits if isinstance(arguments, Arguments) else {}
        required = self.schema.get("required", ())
        reasons = [f"{name!r} is missing" for name in required if name not in arguments]
        for name, data in arguments.items():
            if len(reasons) >= MAX_REASONS:
                break
            if name not in self._types:
                hint = suggestion(name, self._types).rstrip(".")
                reasons.append(f"there is no parameter {preview(name)!r}{hint and '.'}{hint}")
                continue
            if type(data) is str and data.startswith("<") and self._describes_default(name, data):
                continue
            try:
                values[name] = self._types[name].convert(data, digits)
            except MismatchError as error:
                reasons.append(f"{name!r}: {error}")
        if reasons:
            raise MismatchError("; ".join(reasons))
        complete: dict[str, Any] = {}
        for name in self._types:
            is_given = name in values
            complete[name] = (
                values[name] if is_given else default_value(self._defaults[name], complete)
            )
        return complete

    def _describes_default(self, name: str, text: str) -> bool:
        """Whether `text` is the `<Class>` that stands for the default. Hooks may pass it back."""
        default = self._defaults.get(name)
        return not isinstance(default, str) and as_json({name: default}, {}) == {name: text}

    def bind(
        self, values: dict[str, Any], context: ToolContext
    ) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments of the call."""
        keywords = values | dict.fromkeys(self._contexts, context)
        return [keywords.pop(name, unset) for name, unset in self._positional.items()], keywords


def layers(function: Any) -> Iterator[Any]:
    """A callable, and then whatever it wraps or binds, from the outside in."""
    for _ in range(100):  # `__wrapped__` can lead in a circle
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            function = function.__func__
        elif (function := getattr(function, "__wrapped__", None)) is None:
            return


def name_of(function: Callable[..., Any]) -> str:
    names = (getattr(layer, "__name__", None) for layer in layers(function))
    return next(filter(None, names), type([*layers(function)][-1]).__name__)


def read(function: Callable[..., Any]) -> Signature:
    """Read a function's annotations and docstring. Raises `ConfigError` if it cannot be a tool."""
    parameters = _parameters(function)
    needs_instance = bool(parameters) and parameters[0].name in ("self", "cls")
    parameters = parameters[needs_instance:]
    description, notes = _documentation(function)
    kinds, properties, defaults, required, contexts = {}, {}, {}, [], []
    recursive: dict[str, Schema] = {}
    for parameter in parameters:
        name, default = parameter.name, parameter.default
        try:
            annotation = _annotation(parameter, function)
            if _is_context(annotation):
                contexts.append(name)
                continue
            annotation, default = with_default(annotation, default)
            kinds[name] = JsonType(typing.Optional[annotation] if default is None else annotation)  # noqa: UP045
        except TypeError as error:
            raise _not_a_tool(function, f"parameter {name!r}: {error}") from None
        note = {"description": notes[name]} if name in notes else {}
        properties[name] = kinds[name].schema_within(recursive) | note
        if default is NO_DEFAULT:
            required.append(name)
        else:
            defaults[name] = default
            properties[name] |= {} if default is None else default_keyword(default)
    schema: Schema = {"type": "object", "properties": properties}
    if required:
        schema["required"] = required
    return Signature(
        description,
        rooted(schema, recursive),
        needs_instance,
        kinds,
        tuple(contexts),
        {each.name: each.default for each in parameters if each.kind is each.POSITIONAL_ONLY},
        defaults,
    )


def _not_a_tool(function: Callable[..., Any], cause: str) -> ConfigError:
    return ConfigError(f"{name_of(function)} cannot be a tool: {cause.rstrip('.')}.")


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The function's parameters, without those that a partial has set."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise _not_a_tool(
            function, "it yields. Return the result, and use ToolContext for progress"
        )
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError, NameError) as error:
        raise _not_a_tool(function, f"its parameters cannot be read ({error})") from None
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise _not_a_tool(function, f"parameter {each.name!r}: use a list or a dict, without *")
    partials = [layer for layer in layers(function) if isinstance(layer, functools.partial)]
    fixed = {name for layer in partials for name in layer.keywords}
    return [each for each in parameters if each.name not in fixed]


def _body(function: Callable[..., Any]) -> Any:
    """The plain function that holds the annotations."""
    core = [*layers(function)][-1]
    if inspect.isroutine(core):
        return core
    return inspect.unwrap(core.__init__ if inspect.isclass(core) else type(core).__call__)


def _annotation(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    annotation = parameter.annotation
    if annotation is NO_DEFAULT:
        return Any
    if isinstance(annotation, str) and _CONTEXT.match(annotation):
        return ToolContext  # the type of its state need not be importable
    body = _body(function)
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        scope = getattr(body, "__globals__", {})
        return typing.get_type_hints(holder, scope, _locals(body), include_extras=True)["it"]
    except Exception as error:
        raise TypeError(
            f"its annotation cannot be resolved ({error}). Define or import it in the module"
        ) from None


def _locals(body: Any) -> dict[str, Any]:
    """The names around a nested function, which its postponed annotations may use."""
    if "<locals>" not in getattr(body, "__qualname__", ""):
        return {}
    names = {}
    for name, cell in zip(body.__code__.co_freevars, body.__closure__ or (), strict=True):
        try:
            names[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    frame: types.FrameType | None = sys._getframe()
    while frame:
        around = body.__qualname__.startswith(frame.f_code.co_qualname + ".")
        if around and frame.f_globals is body.__globals__:
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    return names


def _is_context(annotation: Any) -> bool:
    origin = get_origin(annotation)
    if origin in (Annotated, typing.Union, types.UnionType):
        return any(map(_is_context, get_args(annotation)))
    return (origin or annotation) is ToolContext


def _documentation(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """The description, and that of each parameter."""
    core = [*layers(function)][-1]
    own = inspect.getdoc(function) if inspect.isroutine(function) else None
    text = own or _body(function).__doc__ or core.__doc__ or ""
    text = inspect.cleandoc(text).strip()
    if "\n" not in text:
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text)
    except docstring_parser.ParseError:
        return text, {}
    notes = {each.arg_name: each.description for each in parsed.params if each.description}
    if not notes:
        return text, {}
    return (parsed.description or "").strip(), {k: " ".join(v.split()) for k, v in notes.items()}
