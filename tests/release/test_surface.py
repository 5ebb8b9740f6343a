"""The public surface keeps all that was released, and grows only on purpose.

surface.txt is the released surface, and never changes. surface-added.txt lists what is new since
then: FSM_AGENT_REWRITE=1 rewrites that file alone.
"""

import enum
import hashlib
import importlib
import inspect
import os
import re
from pathlib import Path

import attrs
import click
import pytest

from fsm_agent.cli.main import main
from fsm_agent.runtime.options import ResumeOptions, RunOptions
from fsm_agent.tools.tool import Options
from tests import needs
from tests.release.compatibility import breaks

RELEASED = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()
ADDED = Path(__file__).with_name("surface-added.txt")
MODULES = [
    *("", ".errors", ".events", ".hooks", ".providers", ".providers.local", ".testing", ".tools"),
    *(".verification", ".integrations.mcp", ".integrations.otel", ".integrations.temporal"),
    ".integrations.ag_ui",
]


def signature(function):
    """Names, kinds and defaults. How a type is spelt varies with the version of Python."""
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return re.sub(r"=(<[^>]*>+|NOTHING)", "=...", str(inspect.Signature(bare)))


def members(name, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{each.name} = {each.value!r}" for each in kind)
        return
    ours = [base for base in kind.__mro__ if base.__module__.startswith("fsm_agent")]
    if any("__init__" in vars(base) for base in ours) and kind.__name__ not in ("Run", "Model"):
        yield name + signature(kind)
    else:
        yield name
    fields = {each.name for each in attrs.fields(kind)} if attrs.has(kind) else set()
    for member in sorted({key for base in ours for key in vars(base)} | fields):
        if not member.startswith("_"):
            value = inspect.getattr_static(kind, member, None)
            routine = inspect.isfunction(value) or isinstance(value, classmethod)
            yield f"{name}.{member}" + (signature(getattr(kind, member)) if routine else "")


def surface():
    seen = {}
    for module in (importlib.import_module("fsm_agent" + each) for each in MODULES):
        for key in getattr(module, "__all__", None) or [k for k in vars(module) if k[0] != "_"]:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if seen.setdefault(id(value), name) != name:
                yield f"{name} is {seen[id(value)]}"
            elif inspect.isclass(value):
                yield from members(name, value)
            else:
                yield name + (signature(value) if inspect.isfunction(value) else "")
    for name, options in [("run", RunOptions), ("resume", ResumeOptions), ("tool", Options)]:
        yield from (f"{name}(..., {key}=)" for key in options.__annotations__)
    context = click.Context(main)
    for name in main.list_commands(context):
        flags = [flag for each in main.get_command(context, name).params for flag in each.opts]
        yield from (f"fsm-agent {name} {flag}" for flag in flags)


@pytest.fixture(scope="module")
def current():
    for package in ("ag_ui", "opentelemetry", "temporalio"):
        needs.module(package)
    return list(surface())


def test_the_released_surface_was_not_edited():
    assert hashlib.sha256("\n".join(RELEASED).encode()).hexdigest()[:16] == "803aa311ec1637f3"


def test_all_that_was_released_still_works(current):
    assert breaks(RELEASED, current) == []


def test_no_released_command_requires_a_new_argument():
    context, released = click.Context(main), {"resume": {"journal"}, "replay": {"files"}}
    for name in {line.split()[1] for line in RELEASED if line.startswith("fsm-agent ")}:
        parameters = main.get_command(context, name).params
        assert {each.opts[0] for each in parameters if each.required} <= released.get(name, set())


def test_every_addition_is_listed(current):
    added = [line for line in current if line not in RELEASED]
    if os.environ.get("FSM_AGENT_REWRITE"):
        ADDED.write_text("".join(f"{line}\n" for line in added), encoding="utf-8")
    assert added == ADDED.read_text(encoding="utf-8").splitlines()
