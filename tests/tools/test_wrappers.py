"""A tool's options carry over to what wraps, binds or overrides it."""

import functools

import pytest
from attrs import evolve

from fsm_agent import tool
from fsm_agent.errors import ConfigError
from tests.tools.calls import use


@tool(approval=True, timeout=7, cosmetic=["why"])
def deploy(target: str, why: str = "") -> str:
    return target


class Deployer:
    """Deploy it."""

    @tool(approval=True)
    def __call__(self, target: str) -> str:
        return target

    @tool(approval=True)
    def ship(self, target: str) -> str:
        return target

    @staticmethod
    @tool(approval=True)
    def static(target: str) -> str:
        return target

    @classmethod
    @tool(approval=True)
    def shared(cls, target: str) -> str:
        return target

    bound = functools.partialmethod(ship)


class Heir(Deployer):
    pass


class Overrider(Deployer):
    def __call__(self, target: str) -> str:
        return target

    def ship(self, target: str) -> str:
        return target


@functools.wraps(deploy)
def logged(*args, **kwargs):
    return deploy(*args, **kwargs)


WRAPPED = {
    "object": Deployer(),
    "heir": Heir(),
    "overridden call": Overrider(),
    "overridden method": Overrider().ship,
    "partial of an object": functools.partial(Deployer()),
    "static": Heir.static,
    "class method": Heir.shared,
    "partial method": Deployer().bound,
    "partial": functools.partial(deploy, why="fixed"),
    "cache": functools.lru_cache(deploy),
    "copy": tool(tool(deploy), timeout=1),
    "wraps": logged,
}


@pytest.mark.parametrize("kind", WRAPPED)
async def test_approval_is_kept_unless_it_is_turned_off(kind):
    made = tool(WRAPPED[kind], name="it")
    assert made.approval and not tool(WRAPPED[kind], name="it", approval=False).approval
    assert (await use([made], "it", target="staging")).content == "staging"


def test_a_function_that_only_calls_a_tool_has_its_own_options():
    def stage() -> str:
        return deploy("staging")

    assert not tool(stage).approval


def test_an_object_is_named_after_its_class():
    made = tool(Deployer())
    assert (made.name, made.schema.description) == ("Deployer", "Deploy it.")


def test_what_marks_a_sub_agent_is_kept():
    inner = evolve(deploy, spends=True, secrets=["key"], instructions="Be brief.")
    made = tool(functools.partial(inner, why=""))
    assert (made.spends, made.secrets, made.instructions) == (True, ("key",), "Be brief.")
    assert (made.timeout, made.cosmetic) == (7, ())


def test_approval_on_a_class_with_callable_instances_is_refused():
    with pytest.raises(ConfigError, match="on its __call__ method"):
        tool(Deployer, approval=True)
