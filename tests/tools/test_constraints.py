"""A constraint holds wherever it is written, or the tool or answer type cannot be made."""

import dataclasses
import datetime
import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import (
    Annotated,
    Any,
    Final,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    TypeVar,
)

import attrs
import msgspec
import pytest

from fsm_agent import Tool, tool
from fsm_agent.conversation import arguments
from fsm_agent.conversation.messages import ToolCall, ToolSchema
from fsm_agent.errors import ConfigError
from fsm_agent.tools import Toolbox
from fsm_agent.tools.answers import AnswerType, InvalidAnswerError
from fsm_agent.tools.json_values import as_json
from tests import needs

pydantic = pytest.importorskip("pydantic", reason="these are mostly pydantic's constraints")
marks = pytest.importorskip("annotated_types")
extensions = pytest.importorskip("typing_extensions")

T = TypeVar("T")
Field = pydantic.Field


@dataclasses.dataclass
class Box(Generic[T]):
    n: T


def record(annotation, *default):
    return dataclasses.make_dataclass("Order", [("n", annotation, *default)])


def model(annotation):
    return pydantic.create_model("Model", n=(annotation, ...))


def inherited(annotation):
    @dataclasses.dataclass
    class Crate(Box[annotation]): ...

    return Crate


def recursive(annotation):
    node = dataclasses.make_dataclass("Node", [("n", annotation), ("rest", Any, ())])
    node.__annotations__["rest"] = Annotated[tuple[node, ...], Field(max_length=2)]
    return node


def taking(annotation):
    def take(value): ...

    take.__annotations__ = {"value": annotation}
    return tool(take)


def read(annotation, text):
    """The value, which is the same as an argument and as an answer. None if both refuse it."""
    try:
        value = taking(annotation).validate(arguments.parse_for_tool(f'{{"value": {text}}}'))[
            "value"
        ]
    except ValueError:
        with pytest.raises(InvalidAnswerError):
            AnswerType(annotation).parse(text)
        return None
    assert AnswerType(annotation).parse(text) == value
    return value


def shown(value):
    return json.dumps(as_json({"": value}, {})[""])


N = '{"n": %s}'
PLACES = {
    "dataclass": (record, N),
    "attrs": (lambda it: attrs.make_class("Order", {"n": attrs.field(type=it)}), N),
    "struct": (lambda it: msgspec.defstruct("Order", [("n", it)]), N),
    "typed dict": (lambda it: extensions.TypedDict("Order", {"n": NotRequired[it]}), N),
    "named tuple": (lambda it: NamedTuple("Order", [("n", it)]), "[%s]"),
    "final": (lambda it: record(Final[it]), N),
    "generic": (lambda it: Box[it], N),
    "inherited": (inherited, N),
    "bound": (lambda it: record(TypeVar("B", bound=it)), N),
    "new type": (lambda it: record(NewType("New", it)), N),
    "alias": (lambda it: extensions.TypeAliasType("A", list[T], type_params=(T,))[it], "[%s]"),
    "containers": (lambda it: record(dict[str, Sequence[it]]), '{"n": {"a": [%s]}}'),
    "union": (lambda it: record(it | str | None), N),
    "noted list": (lambda it: Annotated[list[record(it)], Field(min_length=1)], f"[{N}]"),
    "recursive": (recursive, '{"n": 1, "rest": [{"n": %s, "rest": []}]}'),
}
NOTES = {
    "field": [Field(le=100)],
    "mark": [marks.Interval(ge=0, le=100)],
    "meta": [msgspec.Meta(le=100)],
    "both": [msgspec.Meta(le=100), Field(ge=0)],
}


@pytest.mark.parametrize("note", NOTES)
@pytest.mark.parametrize("place", PLACES)
def test_a_limit_holds_and_shows_in_the_schema(place, note):
    wrap, form = PLACES[place]
    kind = wrap(Annotated[(int, *NOTES[note])])
    assert shown(read(kind, form % 100)) == form % 100
    assert read(kind, form % 101) is None
    validator = needs.module("jsonschema").Draft202012Validator(taking(kind).schema.parameters)
    verdicts = [validator.is_valid({"value": json.loads(form % n)}) for n in (100, 101)]
    assert verdicts == [True, False]


def test_a_field_written_as_the_default_of_a_dataclass():
    required, optional = record(int, Field(le=100)), record(int, Field(7, le=100))
    assert [read(required, text) for text in ("{}", N % 101, N % '"5"')] == [None] * 3
    assert (read(required, N % 5), read(optional, "{}")) == (required(5), optional(7))


def test_a_limit_in_the_metadata_of_a_field_holds():
    metadata = {"le": 100, "unit": "%"}
    plain = record(int, dataclasses.field(metadata=metadata))
    optional = attrs.make_class("Order", {"n": attrs.field(type=int | None, metadata=metadata)})
    for kind in (plain, optional):
        assert (read(kind, N % 100).n, read(kind, N % 101)) == (100, None)
    assert (read(model(plain), N % (N % 100)).n.n, read(model(plain), N % (N % 101))) == (100, None)


def test_validators_and_converters_run():
    def even(number):
        if number % 2:
            raise ValueError("odd")
        return number

    @dataclasses.dataclass
    class Decorated:
        n: int
        check = pydantic.field_validator("n")(even)

    for kind in (
        Decorated,
        record(Annotated[int, pydantic.AfterValidator(even)]),
        record(Annotated[int, pydantic.BeforeValidator(even)]),
        record(Annotated[int, marks.Predicate(lambda n: n % 2 == 0)]),
        attrs.make_class("Order", {"n": attrs.field(type=int, converter=even)}),
    ):
        assert (read(kind, N % 2).n, read(kind, N % 3)) == (2, None)


def test_a_field_that_cannot_be_given_is_not_set_by_the_model():
    kind = record(bool, dataclasses.field(default=False, init=False))
    assert read(kind, N % "true").n is False


def test_an_error_names_the_whole_path():
    with pytest.raises(InvalidAnswerError, match=r"100 - at `\$\.n\[1\]\.n`\.$"):
        AnswerType(Box[list[record(int, Field(le=100))]]).parse('{"n": [{"n": 1}, {"n": 101}]}')


LIMITED = Annotated[int, msgspec.Meta(le=100)]


@pytest.mark.parametrize(
    ("kind", "place"),
    [
        (model(LIMITED), "Model.n"),
        (model(list[record(LIMITED)]), "Order.n"),
        (record(Annotated[LIMITED, pydantic.BeforeValidator(int)]), "Order.n"),
        (record(Annotated[datetime.datetime, marks.Timezone(...)]), "Order.n"),
        (record(Annotated[int, attrs.validators.le(100)]), "Order.n"),
        (record(Annotated[Decimal, msgspec.Meta(le=100)]), "Order.n"),
        (record(int, msgspec.Meta(le=100)), "is no default"),
        (record(int, dataclasses.field(metadata={"maximum": 100})), "Order.n: 'maximum'"),
        (record(str, dataclasses.field(metadata={"le": 100})), "Order.n"),
    ],
    ids=range(9),
)
def test_a_constraint_that_cannot_hold_is_an_error(kind, place):
    for make in (taking, AnswerType):
        with pytest.raises(ConfigError, match=place):
            make(kind)


@pytest.mark.parametrize("define", [dataclasses.make_dataclass, pydantic.create_model])
@pytest.mark.parametrize("wrap", [record, model])
def test_a_malformed_object_is_not_taken_for_a_member_that_requires_nothing(define, wrap):
    def made(name, **fields):
        if define is pydantic.create_model:
            return define(name, **fields)
        return define(name, [(key, *(x for x in it if x is not ...)) for key, it in fields.items()])

    forecast = made("Forecast", city=(str, ...), note=(str, ""))
    kind = wrap(made("Nothing") | made("Remark", note=(str, "")) | forecast)
    for bad in ('{"city": 4}', '{"town": "Oslo"}', '{"town": "Oslo", "note": "cold"}'):
        assert read(kind, N % bad) is None
    assert read(wrap(list[forecast] | list[made("Nothing")]), N % '[{"town": "Oslo"}]') is None
    good = {"{}": "Nothing", '{"note": "a"}': "Remark", '{"city": "a", "more": 1}': "Forecast"}
    assert {text: type(read(kind, N % text).n).__name__ for text in good} == good


def test_a_malformed_object_is_not_taken_for_an_optional_typed_dict_in_a_model():
    full = extensions.TypedDict("Full", {"city": str})
    kind = model(full | extensions.TypedDict("Any", {"note": str}, total=False))
    assert read(kind, N % '{"city": 4}') is None
    assert read(kind, N % '{"city": "a", "more": 1}').n == {"city": "a"}


def test_the_items_of_an_iterable_are_judged_before_the_tool_runs():
    items = Iterable[Annotated[int, Field(le=1)]]
    assert read(Annotated[items, Field(description="Counts")], "[5]") is None
    written = {"value": {"n": [1]}}
    assert as_json(taking(model(items)).validate(written), written) == written


def test_a_tag_chooses_the_member():
    cat = msgspec.defstruct("Cat", [("lives", int, 9)], tag=True)
    dog = msgspec.defstruct("Dog", [], tag=True)
    assert read(cat | dog, '{"type": "Dog", "lives": 1}') == dog()
    assert read(cat | dog, "{}") is None
    nothing = record(Literal["none"], "none")
    assert read(cat | nothing, '{"n": "none", "why": "late"}') == nothing()


def test_recursive_records_of_one_name_keep_their_own_schemas():
    kind = tuple[recursive(int), recursive(str)]
    written = {"value": [{"n": 1, "rest": [{"n": 2}]}, {"n": "a", "rest": [{"n": "b"}]}]}
    needs.module("jsonschema").validate(written, taking(kind).schema.parameters)


def test_a_union_within_its_own_members_is_judged_in_time():
    left, right = record(Any), record(Any)
    left.__annotations__["n"] = right.__annotations__["n"] = left | right | int
    assert read(left, '{"n":' * 50 + '"x"' + "}" * 50) is None
    assert read(left, '{"n":' * 50 + "1" + "}" * 50) is not None


@pytest.mark.parametrize("number", ["12345678901234567.89", "0.1000000000000000000001", "19.90"])
@pytest.mark.parametrize(
    ("wrap", "form"),
    [
        *PLACES.values(),
        (lambda it: it | None, "%s"),
        (lambda it: Annotated[it, Field(gt=Decimal("0.1"))], "%s"),
        (lambda it: model(list[model(it | None)]), N % f"[{N}]"),
        (lambda it: model(frozenset[it]), N % "[%s]"),
        (lambda it: pydantic.RootModel[dict[str, it]], N),
    ],
    ids=[*PLACES, *range(5)],
)
def test_a_decimal_keeps_its_digits(wrap, form, number):
    assert f"Decimal('{number}')" in repr(read(wrap(Decimal), form % number))


def test_other_numbers_beside_a_decimal_stay_floats():
    for wrap in (record, model):
        numbers = read(wrap(tuple[Decimal, Any, float]), N % "[1.10, 1.10, 1.10]").n
        assert repr(numbers) == "(Decimal('1.10'), 1.1, 1.1)"


def test_calls_are_identical_only_if_their_numbers_are():
    spellings = ["0.1", "0.10", "1e-1", "0.1000000000000000000001", "1e-99999999999999999999"]
    canonical = [arguments.canonical(N % each) for each in spellings]
    assert canonical[:3] == ['{"n":0.1}'] * 3 and len(set(canonical)) == 3
    assert msgspec.json.encode(arguments.parse(N % "0.10")) == b'{"n":0.1}'


@pytest.mark.parametrize("text", ['{"a": 1, "a": 2}', '[{"a": 1, "\\u0061": true}]'])
def test_a_key_with_two_values_is_refused(text):
    assert read(Any, text) is None
    box = Toolbox([Tool(ToolSchema("own", "", {}), None)])
    assert "the key 'a' has two different values" in box.prepare(ToolCall("1", "own", N % text))
    assert arguments.canonical('{"a": 1, "a": 2}') != arguments.canonical('{"a": 2}')
    assert read(Any, '{"a": 1, "a": 1}') == {"a": 1}
