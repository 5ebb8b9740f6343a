from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import inspect
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, TypedDict

import attrs
import msgspec
import pytest

from fsm_agent.errors import ConfigError
from fsm_agent.tools import Toolbox, ToolContext, tool
from tests import needs
from tests.tools.calls import call_of, run_call, use

if TYPE_CHECKING:
    from decimal import Context as OnlyForCheckers


class Colour(enum.Enum):
    RED = "red"


@attrs.frozen
class Circle:
    radius: float = 1.0


@dataclasses.dataclass
class Square:
    side: int = 1


class Label(TypedDict):
    text: str
    colour: NotRequired[Colour]


@dataclasses.dataclass
class Drawing:
    figure: Circle | Square
    file: str | Path = "a"


@attrs.frozen
class Export:
    _pages: int
    folder: Path = Path("out")


@dataclasses.dataclass
class Tree:
    title: str
    children: list[Tree]


def taking(annotation):
    received = []

    def take(value):
        received.append(value)

    take.__annotations__ = {"value": annotation}
    return tool(take), received


TYPES = [
    (int, 3, 3, "03"),
    (int, 3, 3, True),
    (float, 3, 3.0, "x"),
    (str, "a", "a", None),
    (bool, True, True, 1),
    (Literal["a", "b"], "b", "b", "c"),
    (Colour, "red", Colour.RED, "RED"),
    (int | None, None, None, "nothing"),
    (Literal["auto"] | int, "auto", "auto", "other"),
    (Colour | str, "red", Colour.RED, 1),
    (Annotated[int, msgspec.Meta(ge=1), "How many"], 1, 1, 0),
    (Path, "a/b", Path("a/b"), 1),
    (Path | None, "a", Path("a"), []),
    (Annotated[Path | None, "Where"], None, None, []),
    (list[Path], ["a"], [Path("a")], "a"),
    (str | list[str] | tuple[int, ...], [1], (1,), {}),
    (tuple[int, str], [1, "a"], (1, "a"), [1]),
    (set[int], [1], {1}, ["a"]),
    (dict[int, str], {"1": "a"}, {1: "a"}, {"a": "a"}),
    (datetime.date, "2030-01-02", datetime.date(2030, 1, 2), "soon"),
    (Circle, {"radius": 2}, Circle(2.0), {"radius": "wide"}),
    (Label, {"text": "a"}, {"text": "a"}, {"colour": "red"}),
    (Circle | Square, {"side": 2}, Square(2), 5),
    (Circle | Square, {"side": 2}, Square(2), {"side": "long"}),
    (list[Circle | Square], [{"radius": 2}], [Circle(2.0)], [1]),
    (Export, {"_pages": 1}, Export(1), {"_pages": 1, "folder": 2}),
    (Iterable[object], [1, "a"], [1, "a"], 1),
    (Drawing, {"figure": {"side": 3}}, Drawing(Square(3)), {"file": "b"}),
    (
        Tree,
        {"title": "a", "children": [{"title": "b", "children": []}]},
        Tree("a", [Tree("b", [])]),
        {"title": "a", "children": [{}]},
    ),
]


@pytest.mark.parametrize(("annotation", "good", "value", "bad"), TYPES, ids=str)
async def test_arguments_become_values_or_are_refused(annotation, good, value, bad):
    take, received = taking(annotation)
    assert not (await use([take], "take", value=good)).is_error
    refused = await use([take], "take", value=bad)
    assert refused.is_error and "invalid arguments for take: 'value'" in refused.content
    assert received == [value] and type(received[0]) is type(value)


@pytest.mark.parametrize(("annotation", "good"), [each[:2] for each in TYPES], ids=str)
def test_the_schema_is_valid_and_admits_what_the_tool_takes(annotation, good):
    validator = needs.module("jsonschema").Draft202012Validator
    schema = json.loads(json.dumps(taking(annotation)[0].schema.parameters))
    validator.check_schema(schema)
    validator(schema).validate({"value": good})
    assert ("$ref" in str(schema)) == (annotation is Tree)


def test_a_field_named_title_stays_in_the_schema():
    assert "title" in taking(Tree)[0].schema.parameters["properties"]["value"]["properties"]


@pytest.mark.parametrize(
    "notes",
    [
        "Args:\n    query: What to\n        look for.",
        ":param query: What to look for.",
        "Parameters\n----------\nquery : str\n    What to look for.",
    ],
)
def test_docstring_styles(notes):
    def search(query: str, limit: int = 5) -> str: ...

    search.__doc__ = f"Search the wiki.\n\nIt is slow.\n\n{notes}\n"
    schema = tool(search).schema
    assert schema.description == "Search the wiki.\n\nIt is slow."
    assert schema.parameters == {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "What to look for."},
            "limit": {"type": "integer", "default": 5},
        },
        "required": ["query"],
    }


async def test_every_kind_of_parameter():
    def mix(a: int, b: int = 2, c: int = 3, /, *, d: Any, e=5, f: str = None):  # noqa: RUF013
        return [a, b, c, d, e, f]

    assert (await use([mix], "mix", a=1, c=9, d={}, f=None)).content == "[1,2,9,{},5,null]"


async def test_the_context_is_filled_in_and_hidden():
    def first(context: ToolContext[OnlyForCheckers], /, n: int) -> OnlyForCheckers:
        return f"{context.state} {context.call.name} {n}"

    box, call = Toolbox([first]), call_of("first", n=1)
    assert list(box.schemas[0].parameters["properties"]) == ["n"]
    assert (await run_call(box, call, ToolContext(call, state="mine"))).content == "mine first 1"
    assert "no parameter 'context'" in box.prepare(call_of("first", n=1, context={}))
    assert first(ToolContext(), 2) == "None  2"
    assert taking(ToolContext[int] | None)[0].schema.parameters["properties"] == {}


async def test_a_class_that_is_local_to_a_function_is_found():
    @dataclasses.dataclass
    class Order:
        count: int

    def place(order: Order) -> int:
        return order.count

    assert (await use([place], "place", order={"count": 2})).content == "2"


class Counter:
    """Count up."""

    def __init__(self, start: int = 0):
        self.start = start

    async def __call__(self, by: int) -> int:
        return self.start + by

    def plain(self, by: int) -> int:
        return self.start + by

    @tool(approval=True)
    def guarded(self, by: int) -> int:
        """Guarded."""
        return self.start + by

    @classmethod
    @tool(approval=True)
    def shared(cls, by: int) -> int:
        return 10 + by

    @tool
    @staticmethod
    def static(by: int) -> int:
        return 10 + by


def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


async def total(start: int, by: int) -> int:
    """Add."""
    return start + by


@pytest.mark.parametrize(
    ("function", "name", "description"),
    [
        (Counter(10), "Counter", "Count up."),
        (Counter(10).plain, "plain", ""),
        (Counter(10).guarded, "guarded", "Guarded."),
        (Counter.shared, "shared", ""),
        (Counter().static, "static", ""),
        (functools.partial(total, 10), "total", "Add."),
        (functools.partial(total, start=10), "total", "Add."),
        (functools.partial(wrapped(total), 10), "total", "Add."),
    ],
)
async def test_every_kind_of_callable(function, name, description):
    schema = tool(function).schema
    assert (schema.description, list(schema.parameters["properties"])) == (description, ["by"])
    assert (await use([function], name, by=1)).content == "11"


def test_a_tool_is_still_its_function():
    assert Counter(1).guarded(2) == Counter.guarded(Counter(1), by=2) == 3
    made = tool(total)
    assert (made.__name__, made.__doc__) == ("total", "Add.")
    assert inspect.signature(made) == inspect.signature(total)


def test_options_can_be_changed_on_a_copy():
    first = tool(total, approval=True, cosmetic=["by"])
    second = tool(first, name="sum", description="Sum.", timeout=0)
    assert (first.name, first.timeout) == ("total", 120)
    assert (second.name, second.schema.description, second.timeout) == ("sum", "Sum.", 0)
    assert second.approval and second.cosmetic == ("by",)


def test_binding_or_wrapping_a_tool_keeps_its_need_of_approval():
    guarded = tool(total, approval=True)
    for each in (
        functools.partial(guarded, 1),
        wrapped(guarded),
        Counter.shared,
        Counter().guarded,
    ):
        (made,) = Toolbox([each]).tools.values()
        assert made.approval


def opaque(handle: Counter): ...
def unresolved(amount: OnlyForCheckers): ...
def starred(*paths: str): ...
def yielding():
    yield 1


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        (opaque, "opaque cannot be a tool: parameter 'handle'"),
        (unresolved, "unresolved cannot be a tool: parameter 'amount'.*OnlyForCheckers"),
        (starred, "starred cannot be a tool: parameter 'paths'"),
        (yielding, "yielding cannot be a tool: it yields"),
        (lambda: 1, r"'<lambda>' cannot be a tool's name.*name="),
        (Counter.guarded, "guarded is a method"),
        ("search", "must be a function, not str"),
        (None, "must be a function"),
    ],
)
def test_what_cannot_be_a_tool(candidate, cause):
    with pytest.raises(ConfigError, match=cause):
        Toolbox([candidate])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"aproval": True}, "Did you mean 'approval'"),
        ({"approval": "no"}, "True or False"),
        ({"cosmetic": ["strat"]}, "names 'strat'.*Did you mean 'start'"),
        ({"cosmetic": True}, "'cosmetic' of total takes only text"),
        ({"description": 5}, "'description' of total takes only text"),
        ({"timeout": -1}, "number of seconds"),
        ({"timeout": "5s"}, "number of seconds"),
        ({"name": "two words"}, "cannot be a tool's name"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ConfigError, match=cause):
        tool(**options)(total)


async def test_pydantic_models_and_fields():
    pydantic = needs.module("pydantic")

    class Address(pydantic.BaseModel):
        zip: str = pydantic.Field(pattern=r"^\d+$")

    class Person(pydantic.BaseModel):
        home: Address
        friends: tuple[Person, ...] = ()

    def greet(
        who: Person | None,
        times: Annotated[int, pydantic.Field(ge=1)] = 1,
        word: str = pydantic.Field("Hi", description="The greeting"),
    ):
        return [word, times, who.home]

    box, who = Toolbox([greet]), {"home": {"zip": "1"}, "friends": [{"home": {"zip": "2"}}]}
    schema = box.schemas[0].parameters
    needs.module("jsonschema").validate({"who": who}, schema)
    assert schema["required"] == ["who"] and schema["properties"]["times"]["minimum"] == 1
    assert schema["properties"]["word"]["description"] == "The greeting"
    assert (await use([greet], "greet", who=who)).content == '["Hi",1,{"zip":"1"}]'
    reason = box.prepare(call_of("greet", who={"home": {"zip": "x"}}, times=0))
    assert "home.zip: String should match" in reason and "greater than or equal to 1" in reason


def test_a_datetime_tells_the_model_its_format():
    def remind(at: datetime.datetime) -> None: ...

    made = tool(remind)
    assert made.schema.parameters["properties"]["at"]["format"] == "date-time"
    assert made.validate({"at": "2030-01-02T03:04:05"})["at"].hour == 3
