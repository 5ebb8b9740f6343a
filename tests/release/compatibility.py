"""Compares two listings of the public surface, and finds what would break a released program."""

import ast
import re

# A dotted name, and then nothing, a signature, an enum's value, or the name that it repeats.
_LINE = re.compile(r"(fsm_agent[\w.]*)(.*)")


def breaks(released, current):
    """One message for each released line that `current` does not honour."""
    now = dict(map(_split, current))
    found = []
    for line in released:
        name, old = _split(line)
        new = now.get(_original(name, now))
        if new is None:
            causes = ["it is gone"]
        elif old.startswith(" is "):
            same = _original(name, now) == _original(old.removeprefix(" is "), now)
            causes = [] if same else ["they are two objects"]
        elif old.startswith("(") and new.startswith("("):
            causes = _signature_breaks(_arguments(old), _arguments(new))
        else:
            is_class = name.rpartition(".")[2][0].isupper()
            gained_init = is_class and not old and new.startswith("(")
            causes = [] if new == old or gained_init else [f"it has become {name}{new}"]
        found += [f"{line}: {cause}" for cause in causes]
    return found


def _split(line):
    """The line of a flag or of a keyword option is all name."""
    return found.groups() if (found := _LINE.fullmatch(line)) else (line, "")


def _original(name, surface):
    """The name under which an object is listed. One exported twice is listed only once."""
    for alias in (name, name.rpartition(".")[0]):
        if surface.get(alias, "").startswith(" is "):
            return surface[alias].removeprefix(" is ") + name.removeprefix(alias)
    return name


def _arguments(signature):
    return ast.parse(f"def f{signature}: pass").body[0].args


def _signature_breaks(old, new):
    before, after = _defaults(old), _defaults(new)
    places = _names(old.posonlyargs, old.args)
    new_places = _names(new.posonlyargs, new.args)
    keywords, new_keywords = _names(old.args, old.kwonlyargs), _names(new.args, new.kwonlyargs)
    if new_places[: len(places)] != places or (old.vararg and new_places != places):
        yield "its positional parameters have changed"
    if (old.vararg and not new.vararg) or (old.kwarg and not new.kwarg):
        yield "it has lost its * or ** parameter"
    yield from (f"{name}= is not accepted" for name in keywords if name not in new_keywords)
    # `**arguments` takes any keyword. The other ** parameters take only known ones.
    if old.kwarg and old.kwarg.arg == "arguments":
        yield from (f"{name}= has another meaning" for name in new_keywords if name not in keywords)
    for name, default in after.items():
        if default is None and (name not in before or before[name] is not None):
            yield f"{name} is required"
        elif before.get(name) is not None and not _same_default(before[name], default):
            yield f"{name} has another default"


def _names(*groups):
    return [each.arg for group in groups for each in group]


def _defaults(arguments):
    """Each named parameter's default, or None if it is required."""
    places = _names(arguments.posonlyargs, arguments.args)
    padded = [None] * (len(places) - len(arguments.defaults)) + arguments.defaults
    return dict(
        zip(places + _names(arguments.kwonlyargs), padded + arguments.kw_defaults, strict=True)
    )


def _same_default(old, new):
    if isinstance(old, ast.Call) and isinstance(new, ast.Call):  # a record, which may gain fields
        parts = [{ast.dump(part) for part in (each.func, *each.keywords)} for each in (old, new)]
        return parts[0] <= parts[1]
    return ast.dump(old) == ast.dump(new)
