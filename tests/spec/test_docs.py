"""The tables of docs/reference/specs.md are the docstrings. FSM_AGENT_REWRITE=1 rewrites them."""

import os
import re

from attrs import fields

from fsm_agent.core.events import EVENTS
from fsm_agent.core.machine import VOCABULARY
from tests.needs import ROOT

PAGE = ROOT / "docs" / "reference" / "specs.md"


def table(heads, rows):
    lines = [f"| {' | '.join(row)} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def facts(event):
    common = ("tokens", "dollars", "elapsed", "operation")
    return ", ".join(f"`{each.name}`" for each in fields(event) if each.name not in common)


def words(kind, known):
    rows = [(f"`{n}`", w.meaning, f"`{w.event}`" if w.event else "") for n, w in known.items()]
    return table((kind, "Meaning", "Only on"), rows)


def tables():
    events = [(f"`{name}`", event.__doc__, facts(event)) for name, event in EVENTS.items()]
    return [
        table(("Event", "Meaning", "Facts"), events),
        words("Guard", VOCABULARY.guards),
        words("Action", VOCABULARY.actions),
    ]


def test_the_tables_list_every_word_with_its_docstring():
    page = wanted = PAGE.read_text(encoding="utf-8")
    for each in tables():
        (old,) = re.findall(rf"(?m)^{re.escape(each.splitlines()[0])}(?:\n\|.*)*", wanted)
        wanted = wanted.replace(old, each)
    if os.environ.get("FSM_AGENT_REWRITE"):
        PAGE.write_text(wanted, encoding="utf-8")
    else:
        assert page == wanted
