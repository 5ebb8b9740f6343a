import dataclasses
import json
from decimal import Decimal
from typing import Any, Literal

import pydantic
import pytest

from fsm_agent import Tool, tool
from fsm_agent.conversation.messages import ToolCall, ToolSchema
from fsm_agent.tools import Toolbox
from fsm_agent.tools.repairs import repaired
from tests import needs
from tests.tools.calls import call_of


@dataclasses.dataclass
class Node:
    size: int = 1
    children: "list[Node]" = dataclasses.field(default_factory=list)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    toys: list[str] = []


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    toys: str


def prepared(annotation, sent, **options):
    def take(value: annotation, other: int = 7): ...

    return Toolbox([tool(take, **options)]).prepare(call_of("take", value=sent, other=None))


@pytest.mark.parametrize(
    ("annotation", "sent", "meant"),
    [
        (int, "-2", -2),
        (int, 2.0, 2),
        (float, "2.5", 2.5),
        (bool, "False", False),
        (int | None, "null", None),
        (Literal[1, 2], "2", 2),
        (int | Literal["auto"], "2", 2),
        (list[int], '["1", 2]', [1, 2]),
        (tuple[str, int], ["1", "1"], ("1", 1)),
        (dict[str, list[bool]], {"a": '["true"]'}, {"a": [True]}),
        (list[Decimal], "[0.10000000000000000001]", [Decimal("0.10000000000000000001")]),
        (Node, '{"size": null, "children": [{"size": "3"}]}', Node(1, [Node(3)])),
        (Cat | Dog, {"kind": "cat", "toys": '["a"]'}, Cat(kind="cat", toys=["a"])),
        (Cat | Dog, {"kind": "dog", "toys": '["a"]'}, Dog(kind="dog", toys='["a"]')),
        (str | list[str], '["a"]', '["a"]'),
        (str | None, "null", "null"),
        (Any, "2", "2"),
    ],
)
def test_what_has_one_meaning(annotation, sent, meant):
    values = prepared(annotation, sent).values
    assert values == {"value": meant, "other": 7} and type(values["value"]) is type(meant)
    assert "invalid arguments" in prepared(annotation, sent, strict=True)


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        *(
            (int, x)
            for x in ("02134", "2.5", 2.5, "1e3", "1_0", "+2", "", None, True, "true", 1e30)
        ),
        *((float, x) for x in ("nan", "1e999", "1,5", "0.10000000000000000001")),
        *((bool, x) for x in ("yes", 1, "")),
        *((list[str], x) for x in ("a", "a, b", '["a"', '{"a": 1}', "[" * 5_000)),
        (str, 2134),
        (dict[str, int], '{"a": 1, "a": 2}'),
        (dict[str, int], {"a": None}),
    ],
    ids=lambda each: str(each)[:20],
)
def test_nothing_is_guessed(annotation, sent):
    assert "invalid arguments for take: 'value'" in prepared(annotation, sent)


SCHEMA = {
    "type": "object",
    "properties": {"ids": {"$ref": "#/definitions/ids"}, "note": {"type": "string"}},
    "definitions": {"ids": {"type": "array", "items": {"allOf": [{"type": ["integer"]}]}}},
}


@pytest.mark.parametrize("checked", [False, True])
def test_a_tool_made_from_a_schema(checked):
    mcp = needs.module("fsm_agent.integrations.mcp.arguments") if checked else None
    validate = [mcp.Validator(SCHEMA, "get")] if checked else []
    box = Toolbox([Tool(ToolSchema("get", "", SCHEMA), None, *validate)])
    assert box.prepare(call_of("get", ids='["1"]', note=None)).values == {"ids": [1]}
    twice = ToolCall("1", "get", json.dumps('{"ids": [1]}'))
    assert box.prepare(twice).values == {"ids": [1]}


@pytest.mark.parametrize("schema", [{"$ref": "#"}, {"properties": 3}, {"anyOf": None}])
def test_a_bad_schema_repairs_nothing(schema):
    assert repaired('{"a": "1"}', schema) == '{"a": "1"}'


def name_of(written, **options):
    def search(): ...

    return Toolbox([tool(search, **options)]).repair(call_of(written))[0].name


@pytest.mark.parametrize(
    "written",
    [
        "search<|channel|>commentary",
        "assistant<|channel|>commentary to=functions.search<|constrain|>json",
        "functions.search:0",
        "default_api:search",
        "[TOOL_CALLS]search",
        "<tool_call>search\n",
        "search</arg_value>",
        " search()",
    ],
)
def test_a_name_loses_its_template_tokens(written):
    assert (name_of(written), name_of(written, strict=True)) == ("search", written)


@pytest.mark.parametrize("written", ["Search", "searc", "web.search", "search<|x|>rm", "search rm"])
def test_another_name_stays(written):
    assert name_of(written) == written
