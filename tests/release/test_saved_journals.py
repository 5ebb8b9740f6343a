"""Journals that the release wrote replay and resume as they did with it."""

import json

import pytest

from fsm_agent import Agent, verify
from fsm_agent.testing import ScriptedModel
from tests.release import observations as observe
from tests.release.expectations import each, expected_of, narrowed
from tests.release.observations import SAVED


def whole_lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def test_the_journals_hold_every_event_effect_stop_reason_and_kind_of_policy():
    found = set()
    for path in SAVED.glob("journals/*.jsonl"):
        opening, *steps = whole_lines(path)
        found |= {f"policy {key}" for policy in opening["settings"]["policies"] for key in policy}
        found |= {f"event {step['event']}" for step in steps}
        found |= {f"effect {name}" for step in steps for name in step["outcome"]["effects"]}
        found.add(f"control.stop_reason={expected_of(path)['replayed']['report']['stop_reason']}")
    stored = json.loads((SAVED / "stored-names.json").read_bytes())
    wanted = {
        name for name in stored if (" " in name and "." not in name) or "stop_reason=" in name
    }
    assert len(wanted) == 23 + 19 + 4 + 11
    assert wanted - found == set()


@each("journals/*.jsonl")
def test_a_journal_replays(path):
    expected = expected_of(path)["replayed"]
    assert narrowed(observe.replayed(path), expected) == expected


@each("journals/*.jsonl")
def test_a_journal_resumes(path, tmp_path):
    expected = expected_of(path)
    wanted = expected["resumed"]
    wanted["result"] = wanted["result"] or expected["replayed"]["result"]
    found = observe.resumed(path.read_bytes(), tmp_path / "copy", typed=path.stem == "typed")
    assert narrowed(found, wanted) == wanted


@each("journals/*.jsonl")
def test_a_journal_resumes_after_each_of_its_steps(path, tmp_path):
    data, typed = path.read_bytes(), path.stem == "typed"
    found = observe.resumed_after_each_step(data, tmp_path / "copy", typed=typed)
    assert found == expected_of(path)["cuts"]


@each("encodings/*.gz")
def test_a_journal_opens_in_each_encoding(path, tmp_path):
    plain, copy = SAVED / "journals/reused_id.jsonl", tmp_path / "copy"
    wanted = observe.resumed(plain.read_bytes(), copy)
    assert observe.resumed(observe.content_of(path), copy) == wanted
    if "torn" not in path.name:  # the release resumed that one, but did not replay it
        expected = expected_of(plain)["replayed"]["result"]
        assert narrowed(observe.replayed(path)["result"], expected) == expected


def other_specs():
    """Each distinct spec, apart from the one that test_formats.py verifies."""
    found = {whole_lines(path)[0]["spec"]: path.stem for path in SAVED.glob("journals/*.jsonl")}
    del found[(SAVED / "spec.yaml").read_text(encoding="utf-8")]
    return [pytest.param(text, id=name) for text, name in found.items()]


@pytest.mark.parametrize("text", other_specs())
def test_the_spec_of_a_journal_verifies(text, tmp_path):
    (spec := tmp_path / "spec.yaml").write_text(text, encoding="utf-8")
    assert verify(Agent(ScriptedModel([]), spec=spec)).violations == ()
