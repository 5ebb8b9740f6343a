"""Finds the tools behind a callable, so that wrapping a tool does not shed its options."""

import contextlib
import dis
import functools
import inspect
import types
from collections.abc import Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def layers(function: Any) -> Iterator[Any]:
    """A callable, and then whatever it wraps or binds, from the outside in."""
    for _ in range(100):
        yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            function = function.__func__
        elif (function := getattr(function, "__wrapped__", None)) is None:
            return


def wrapped(function: Any, kind: type[T]) -> T | None:
    """The nearest object of this kind that a callable wraps, binds or overrides."""
    for layer in layers(function):
        if isinstance(layer, kind):
            return layer
    for owner, name in _methods(function):
        for cls in (owner if inspect.isclass(owner) else type(owner)).__mro__:
            for layer in layers(vars(cls).get(name)):
                if isinstance(layer, kind):
                    return layer
    return None


def called(function: Any, kind: type[T], depth: int = 4) -> list[T]:
    """The objects of this kind that a callable's own code calls by name.

    This finds wrappers that do not use `functools.wraps`, up to `depth` of them in a row.
    """
    bodies: list[tuple[Any, Any]] = [(None, layer) for layer in layers(function)]
    for owner, name in _methods(function):
        bodies += [(owner, layer) for layer in layers(inspect.getattr_static(owner, name, None))]
    found = []
    for owner, body in bodies:
        for callee, is_held in _callees(body, owner) if inspect.isfunction(body) else ():
            with contextlib.suppress(Exception):  # a lazy proxy may raise when it is looked at
                if inner := wrapped(callee, kind):
                    found.append(inner)
                elif is_held and depth:
                    found += called(callee, kind, depth - 1)
    return found


def _methods(function: Any) -> Iterator[tuple[Any, str]]:
    """The objects whose methods a call of this runs, with the names of those methods."""
    for layer in layers(function):
        if isinstance(layer, types.MethodType):
            yield layer.__self__, getattr(layer, "__name__", "")
        elif inspect.isclass(layer):
            yield layer, "__init__"
        elif not (inspect.isroutine(layer) or isinstance(layer, functools.partial)):
            yield layer, "__call__"


def _callees(body: types.FunctionType, owner: Any) -> Iterator[tuple[Any, bool]]:
    """What a function calls, and whether it holds that itself rather than through its module."""
    held = {}
    for name, cell in zip(body.__code__.co_freevars, body.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            held[name] = cell.cell_contents
    for name in _called_names(body.__code__):
        if callable(callee := held.get(name, body.__globals__.get(name))):
            yield callee, name in held
    for name in body.__code__.co_names if owner is not None else ():
        if callable(callee := inspect.getattr_static(owner, name, None)):
            yield callee, not name.startswith("__")


@functools.lru_cache(maxsize=1_024)
def _called_names(code: types.CodeType) -> frozenset[str]:
    """The global and enclosing names that code calls. Python pushes a NULL beside each."""
    steps = [*dis.get_instructions(code)]
    names = {
        step.argval
        for before, step, after in zip(steps, steps[1:], steps[2:], strict=False)
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
        and after.opname not in ("LOAD_ATTR", "LOAD_METHOD")
        and ("NULL" in step.argrepr or "PUSH_NULL" in (before.opname, after.opname))
    }
    return frozenset(names.union(*map(_called_names, filter(inspect.iscode, code.co_consts))))
