"""Generated signatures and policies, through whole runs: what is judged is what runs.

Each generated type comes with its own account of what a tool must get, which shares no code with
the package.
"""

import dataclasses
import json
import posixpath
import re
import tempfile
from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, NewType

import attrs
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsm_agent import Agent, Patterns, ToolCall, tool
from fsm_agent.testing import ScriptedModel

pydantic = pytest.importorskip("pydantic", reason="most generated constraints are pydantic's")


@dataclasses.dataclass
class Case:
    """A type, the JSON text written for it, and whether that fits.

    `value` is what the tool must get, and `shown` is the same as JSON data.
    """

    annotation: Any
    text: str
    fits: bool
    value: Any
    shown: Any
    has_meta: bool = False  # msgspec's types and limits cannot stand in a pydantic model


@st.composite
def numbers(draw):
    number, field = draw(st.sampled_from([0, 5, 5, 6])), pydantic.Field
    notes = draw(st.sampled_from([[field(le=5)], [msgspec.Meta(le=5)], [field(ge=0), field(lt=6)]]))
    has_meta = isinstance(notes[0], msgspec.Meta)
    return Case(Annotated[(int, *notes)], str(number), number <= 5, number, number, has_meta)


@st.composite
def paths(draw):
    text = draw(st.sampled_from(["/vault/key", "/vault/./key", "/vault//key/", "/notes"]))
    return Case(Path, json.dumps(text), True, Path(text), posixpath.normpath(text))


@st.composite
def amounts(draw):
    exact = {"1.5": 1.5, "2.0": 2, "12345678901234567.89": "12345678901234567.89"}
    text = draw(st.sampled_from(list(exact)))
    return Case(Decimal, text, True, Decimal(text), exact[text])


@st.composite
def wrapped(draw, inner):
    it = draw(inner)
    kind, text, value, shown = draw(
        st.sampled_from(
            [
                (list[it.annotation], f"[{it.text}]", [it.value], [it.shown]),
                (dict[str, it.annotation], f'{{"k": {it.text}}}', {"k": it.value}, {"k": it.shown}),
                (it.annotation | None, it.text, it.value, it.shown),
                (NewType("New", it.annotation), it.text, it.value, it.shown),
                (Annotated[it.annotation, pydantic.Field(title="It")], it.text, it.value, it.shown),
            ]
        )
    )
    return Case(kind, text, it.fits, value, shown, it.has_meta)


@st.composite
def records(draw, inner):
    """Two fields, of which the second has a default and may be left out."""
    a, b = draw(inner), draw(inner)
    is_given, has_meta = not b.fits or draw(st.booleans()), a.has_meta or b.has_meta
    style = draw(st.sampled_from(["dataclass", "attrs", "struct", *["model"] * (not has_meta)]))

    def default():
        return b.value

    if style == "model":
        second = pydantic.Field(default_factory=default, exclude=True)
        cls = pydantic.create_model("Record", a=(a.annotation, ...), b=(b.annotation, second))
    elif style == "attrs":
        second = attrs.field(type=b.annotation, factory=default)
        cls = attrs.make_class("Record", {"a": attrs.field(type=a.annotation), "b": second})
    else:
        define = msgspec.defstruct if style == "struct" else dataclasses.make_dataclass
        second = (msgspec if style == "struct" else dataclasses).field(default_factory=default)
        cls = define("Record", [("a", a.annotation), ("b", b.annotation, second)])
    fits = a.fits and b.fits
    text = f'{{"a": {a.text}, "b": {b.text}}}' if is_given else f'{{"a": {a.text}}}'
    value, shown = cls(a=a.value, b=b.value) if fits else None, {"a": a.shown, "b": b.shown}
    return Case(cls, text, fits, value, shown, has_meta or style in ("attrs", "struct"))


CASES = st.recursive(
    numbers() | paths() | amounts(), lambda inner: wrapped(inner) | records(inner), max_leaves=4
)
PATTERNS = st.sampled_from([".*/vault/key.*", ".*/notes.*", r".*567\.89.*", ".*5.*", ".*"])
RULES = st.none() | st.tuples(st.sampled_from(["allow", "deny"]), PATTERNS)
DEFAULTS = st.sampled_from(["none", "none", "plain", "factory"])


def is_allowed(rule, shown):
    text = shown if isinstance(shown, str) else json.dumps(shown)
    return rule is None or bool(re.fullmatch(rule[1], text)) == (rule[0] == "allow")


def test_a_tool_runs_only_with_values_that_fit_and_that_were_judged():
    reached = Counter()

    @settings(max_examples=60)
    @given(CASES, DEFAULTS, RULES, st.booleans())
    def check(case, default, rule, pauses):
        got, seen = [], []

        def act(value):
            got.append(value)

        act.__annotations__, text = {"value": case.annotation}, f'{{"value": {case.text}}}'
        if default != "none" and case.fits:
            factory = pydantic.Field(default_factory=lambda: case.value)
            act.__defaults__, text = (case.value if default == "plain" else factory,), "{}"

        def agent(*turns):
            return Agent(
                ScriptedModel([*turns, "Done."]),
                tools=[tool(act, approval=True)],
                policies=[Patterns("act", "value", **{rule[0]: [rule[1]]})] if rule else [],
                approve=None if pauses else lambda call: not seen.append(call.arguments),
            )

        with tempfile.TemporaryDirectory() as folder:
            journal = Path(folder, "run.jsonl") if pauses else None
            result = agent(ToolCall("call_1", "act", text)).run_sync("Act", journal=journal)
            if result.pending:
                assert got == []
                seen.append(result.pending[0].arguments)
                result = agent().resume_sync(journal, approve=[result.pending[0].id])
        runs = case.fits and is_allowed(rule, case.shown)
        assert result.stop_reason == "completed"
        assert got == [case.value] * runs
        assert seen == [{"value": case.shown}] * runs
        reached[("resumed" if pauses else "ran") if runs else "denied" if case.fits else "bad"] += 1

    check()
    assert reached.keys() == {"ran", "resumed", "denied", "bad"}
