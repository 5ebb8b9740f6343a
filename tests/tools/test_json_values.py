import dataclasses
import datetime
import enum
import json
import os
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import attrs
import msgspec
import pytest

from fsm_agent import Tool, ToolResult, tool
from fsm_agent.conversation.messages import ToolSchema
from fsm_agent.tools.json_values import as_json
from fsm_agent.tools.results import result_of, whole_result
from tests import needs
from tests.tools.calls import shown

UNSET = object()


class Level(enum.Enum):
    LOW = 1


@dataclasses.dataclass
class Source:
    path: Path = Path("/vault/key")
    opened: int = dataclasses.field(default=0, init=False)


@attrs.frozen
class Copy:
    _source: Source = attrs.Factory(Source)


class Job(msgspec.Struct, tag=True, rename="camel", omit_defaults=True):
    dry_run: bool = False
    owner: str | msgspec.UnsetType = msgspec.UNSET


class Row(msgspec.Struct, array_like=True, tag="row"):
    width: int = 2


class Point(NamedTuple):
    x: int
    y: int = 0


def taking(annotation, *default):
    def take(value): ...

    take.__annotations__, take.__defaults__ = {"value": annotation}, default
    return tool(take)


@pytest.mark.parametrize(
    ("annotation", "written", "seen"),
    [
        (Path, "/vault//./key", "/vault/key"),
        (Copy, {}, {"_source": {"path": "/vault/key"}}),
        (Job, {}, {"type": "Job", "dryRun": False}),
        (Row, ["row"], ["row", 2]),
        (Point, [1], [1, 0]),
        (Level, 1, 1),
        (set[int], [10, 9, 10], [9, 10]),
        (frozenset[str], ["b", "a"], ["a", "b"]),
        (dict[int, Level], {"1": 1}, {"1": 1}),
        (Decimal, 19.99, 19.99),
        (Decimal, "19.990", "19.990"),
        (Decimal, 12345678901234567890, 12345678901234567890),
        (Decimal, "12345678901234567.89", "12345678901234567.89"),
        (Decimal, "1E+999999", "1E+999999"),
        (Decimal, "NaN", "NaN"),
        (bytes, "aGk=", "aGk="),
        (datetime.datetime, "2030-01-02 03:04:05+00:00", "2030-01-02T03:04:05Z"),
        (Any, {"a": [1.5, None]}, {"a": [1.5, None]}),
    ],
    ids=str,
)
def test_a_value_is_shown_as_the_tool_gets_it_and_reads_back(annotation, written, seen):
    made = taking(annotation)
    first = shown(made, {"value": written})
    assert json.dumps(first) == json.dumps({"value": seen})
    assert shown(made, first) == first


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize(
    ("default", "seen"),
    [(UNSET, "<object>"), (LOOP, "<list>"), (os.environ, "<os._Environ>"), (Job, None)],
    ids=range(4),
)
def test_an_odd_default_is_described_and_its_description_stands_for_it(default, seen):
    made = taking(str, default)
    first = shown(made, {})
    assert first == {"value": seen or f"<{__name__}.Job>"}
    assert made.validate(first)["value"] is default


def test_infinity_is_not_shown_as_null_and_nothing_is_shared():
    values = {"limit": float("inf"), "rows": [{"a": []}]}
    seen = as_json(values, {})
    assert seen == {"limit": "Infinity", "rows": [{"a": []}]}
    seen["rows"][0]["a"].append(1)
    assert values["rows"] == [{"a": []}]


def test_every_default_is_filled_in():
    field = needs.module("pydantic").Field

    def send(
        to: str,
        copies: Annotated[list[str], field(default_factory=list)],
        reply: str = field(default_factory=lambda earlier: earlier["to"]),
        subject: str | None = None,
        urgent: bool = field(False),
    ): ...

    assert tool(send).validate({"to": "a"}) == {
        "to": "a",
        "copies": [],
        "reply": "a",
        "subject": None,
        "urgent": False,
    }


def test_a_pydantic_model_hides_nothing_but_a_secret_default():
    pydantic = needs.module("pydantic")

    class Login(pydantic.BaseModel, populate_by_name=True):
        host: pydantic.AnyUrl = pydantic.Field(alias="Host", exclude=True)
        ports: pydantic.RootModel[list[int]] = pydantic.RootModel[list[int]]([22])
        key: pydantic.SecretStr = pydantic.Field(pydantic.SecretStr("ours"), alias="Key")

    made = taking(Login)
    seen = shown(made, {"value": {"Host": "HTTP://Example.com", "junk": 1}})
    assert seen == {"value": {"Host": "http://example.com/", "ports": [22]}}
    assert made.validate(seen)["value"].key.get_secret_value() == "ours"
    for key in ("key", "Key"):
        written = {"value": {"host": "http://a", key: "theirs"}}
        assert shown(made, written)["value"]["Key"] == "theirs"
    bare = taking(pydantic.SecretStr, pydantic.SecretStr("ours"))
    assert shown(bare, {}) == {}
    assert shown(bare, {"value": "theirs"}) == {"value": "theirs"}


def test_an_object_from_a_tools_own_validate_is_shown_as_it_was_written():
    made = Tool(ToolSchema("own", "", {}), None, lambda given: {"at": given.pop("at") and UNSET})
    assert shown(made, {"at": "/vault"}) == {"at": "/vault"}


def test_a_whole_result_is_cut_only_if_it_is_enormous():
    rows = [f"line {number}" for number in range(50_000)]
    assert json.loads(whole_result(rows).content) == rows
    error = ToolResult("x" * 20_000_000, is_error=True)
    assert whole_result(error) == error
    enormous = [[[0] * 1_000] * 1_000] * 1_000
    assert whole_result(enormous) == result_of(enormous)
    assert len(whole_result(enormous).content) <= 25_000
