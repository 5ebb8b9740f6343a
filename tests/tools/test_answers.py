import dataclasses
import json
from typing import Literal, TypedDict

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsm_agent.errors import ConfigError
from fsm_agent.tools.answers import AnswerType, InvalidAnswerError
from tests import needs


@attrs.frozen
class City:
    name: str
    people: int = attrs.field(validator=attrs.validators.ge(0))


@dataclasses.dataclass
class Trip:
    stops: list[City]


class Verdict(TypedDict):
    ok: bool


@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "\ufeff {}\n",
        "```json\n{}\n```",
        "```\r\n{}\r\n```\r\n",
        "```json {}```",
        "Here it is:\n```JSON\n{}\n```\nAnything else?",
    ],
)
@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Trip, '{"stops": [{"name": "Oslo", "people": 7}]}', Trip([City("Oslo", 7)])),
        (Verdict, '{"ok": true}', {"ok": True}),
        (list[int], "[1,\n2]", [1, 2]),
        (str, '"a ``` b"', "a ``` b"),
        (Literal["yes", "no"], '"no"', "no"),
        (int | None, "null", None),
    ],
)
def test_an_answer_is_read_bare_or_fenced(form, kind, text, value):
    assert AnswerType(kind).parse(form.format(text)) == value


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "not valid JSON"),
        ("It is Oslo.", "not valid JSON"),
        ('{"name": "Oslo"}', "missing required field `people`"),
        ('{"name": "Oslo", "people": "7"}', r"Expected `int`, got `str` - at `\$.people`"),
        ('{"name": "Oslo", "people": -1}', "'people' must be >= 0"),
        ('```\n{"name": "A", "people": 1}\n```\n```\n{}\n```', "not valid JSON"),
        ("[" * 100_000, "nested more than 64"),
        ("  ```a\n" * 100_000, "not valid JSON"),
        ("1" * 5_000_000, "longer than"),
    ],
    ids=range(9),
)
def test_an_invalid_answer_says_why(text, reason):
    with pytest.raises(InvalidAnswerError, match=reason):
        AnswerType(City).parse(text)


@given(st.lists(st.text() | st.sampled_from(["```", "\n```json\n", "["])))
def test_any_texts_come_back_as_they_were(texts):
    for form in ("{}", "```json\n{}\n```"):
        assert AnswerType(list[str]).parse(form.format(json.dumps(texts, indent=1))) == texts


def test_the_instruction_holds_the_whole_schema():
    instruction = AnswerType(Trip).instruction
    schema = json.loads(instruction[instruction.index("{") :])
    assert schema["properties"]["stops"]["items"]["required"] == ["name", "people"]


def test_a_pydantic_model():
    model = needs.module("pydantic").create_model("Score", points=(int, ...))
    assert AnswerType(list[model]).parse('[{"points": 1}]') == [model(points=1)]
    with pytest.raises(InvalidAnswerError, match="points: Field required"):
        AnswerType(model).parse("{}")


@pytest.mark.parametrize("kind", [AnswerType, City("Oslo", 1), {"type": "object"}, "City"])
def test_what_cannot_be_the_type_of_an_answer(kind):
    with pytest.raises(ConfigError, match="cannot be the type of an answer"):
        AnswerType(kind)
