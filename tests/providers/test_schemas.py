"""Tool schemas are sent in a form that providers accept."""

import copy

import pytest

from fsm_agent.conversation.messages import ToolSchema
from fsm_agent.providers.protocols.schemas import acceptable
from tests.providers.wire import PROVIDERS, Fake

TEXT, BARE, FILLED = {"type": "string"}, {"type": "array"}, {"type": "array", "items": {}}


def having(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


@pytest.mark.parametrize(
    "around",
    [
        lambda array: {"type": "array", "items": array},
        lambda array: {"anyOf": [TEXT, array]},
        lambda array: {"additionalProperties": array, "$defs": {"d": array}},
        lambda array: having(type=array, default=array),
        lambda array: {**array, "type": ["array", "null"], "default": BARE, "enum": [BARE]},
    ],
)
def test_an_array_gets_items_wherever_it_is_a_schema(around):
    given = having(a=around(BARE))
    before = copy.deepcopy(given)
    assert acceptable(given) == having(a=around(FILLED)) and given == before


def test_a_tuple_gets_one_schema_for_its_items():
    closed, listed = {**BARE, "prefixItems": [TEXT], "items": False}, {**BARE, "items": [TEXT]}
    sent = acceptable(having(a=closed, b=listed))["properties"]
    assert (sent["a"]["items"], sent["b"]["items"]) == ({}, {"anyOf": [TEXT]})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            {"oneOf": [having("k", "a", k={"const": 1}, a=TEXT), having("k", k={"const": 2})]},
            having("k", k={"anyOf": [{"const": 1}, {"const": 2}]}, a=TEXT),
        ),
        (
            {"allOf": [having("a", a=TEXT), having("b", a={"minLength": 1}, b=BARE)]},
            having("a", "b", a={**TEXT, "minLength": 1}, b=FILLED),
        ),
        ({**having(a=TEXT), "anyOf": [{"required": ["a"]}, {}]}, having(a=TEXT)),
        (
            {"anyOf": [having(a=TEXT), having(b={"$ref": "#/anyOf/0/properties/a"})]},
            having(a=TEXT, b={}),
        ),
        ({"anyOf": [True, {"$ref": "#"}, {"$ref": "other.json"}, {"required": 1}]}, having()),
    ],
)
def test_a_union_at_the_root_becomes_one_object(given, expected):
    assert acceptable(given) == expected


@pytest.mark.parametrize("provider", PROVIDERS.values())
async def test_every_protocol_sends_the_repaired_schema(provider):
    schema = {"anyOf": [{"$ref": "#/$defs/A"}], "$defs": {"A": having("a", a=BARE)}}
    (tool,) = (await Fake(f"{provider}/m").body(tools=[ToolSchema("t", "", schema)]))["tools"]
    sent = tool.get("input_schema") or tool.get("function", tool)["parameters"]
    assert sent == {**having("a", a=FILLED), "$defs": {"A": having("a", a=FILLED)}}
