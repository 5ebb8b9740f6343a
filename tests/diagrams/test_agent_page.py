"""The review page of an agent, from its configuration to a real browser."""

import pytest
import yaml
from click.testing import CliRunner

from fsm_agent.cli.main import main
from tests import needs
from tests.diagrams.specs import HOSTILE, squeezed
from tests.diagrams.test_review import MISPLACED

needs.module("cel_expr_python")

OLD = """
agent:
  model: openai/gpt-5
  tools: [read_file, bash]
  mcp_servers: {db: {command: never, tools: [query], approval: false}}
  phases:
    look: {tools: [read_file, query], may_finish: false, next: [{after: query, to: act}]}
    act: {next: [{after_failure: bash, to: look}, {choice: All done., to: $finish}]}
  rules:
    - {name: costly, tool: query, when: args.rows > 100, otherwise: ask}
    - {name: few reads, tool: read_file, at_most: 3, per: args.path}
  assertions:
    - {name: look first, tool: bash, requires: query}
    - {name: one query, tool: query, at_most: 1}
"""
NEW = OLD.replace("tools: [query]", "tools: [query, drop_database]").replace("most: 3", "most: 2")


@pytest.fixture
def review(tab, tmp_path):
    def review(**files):
        arguments = ["diagram", "-o", str(tmp_path / "page.html")]
        for flag, text in files.items():
            (tmp_path / f"{flag}.yaml").write_text(text, encoding="utf-8")
            arguments += [f"--{flag}", str(tmp_path / f"{flag}.yaml")]
        assert CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code == 0
        tab.goto((tmp_path / "page.html").as_uri())

    return review


def test_the_page_opens_with_the_agent_and_fits_a_phone(tab, review):
    review(config=OLD)
    assert tab.locator("h2").all_inner_texts()[:4] == ["Phases", "Tools", "Rules", "Assertions"]
    cells = tab.locator("#tools tr", has_text="query").locator("td").all_inner_texts()
    assert cells == ["query", "when args.rows > 100", "all", "no", "the server db"]
    assert "only if fewer than 3 such calls have run" in tab.inner_text("#rules")
    assert tab.locator("#assertions .badge").all_inner_texts() == [
        "holds for every model",
        "broken",
    ]
    assert "openai/gpt-5" in tab.inner_text("#limits")
    tab.set_viewport_size({"width": 360, "height": 700})
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    for figure in ("#phases svg", "#the-loop svg"):
        assert tab.evaluate(MISPLACED.replace('"svg"', f'"{figure}"')) == []
        assert tab.locator(figure).evaluate("x => x.getScreenCTM().a") > 0.8


def test_a_change_is_marked(tab, review):
    review(config=NEW, against=OLD)
    assert "drop_database runs unasked" in tab.inner_text("#allows")
    assert "now refused by the rule 'few reads'" in tab.inner_text("#forbids")
    assert squeezed("drop_database added allows more") in squeezed(
        tab.inner_text("#tools tr.added")
    )
    assert "Was: A call of read_file runs only if fewer than 3" in tab.inner_text("#rules .changed")


def test_markup_in_an_agent_stays_text(tab, review):
    text, tool = HOSTILE[0], HOSTILE[0][:25]
    declared = {
        "model": text,
        "phases": {text: {"instructions": text, "next": [{"after": tool, "to": text}]}},
        "rules": [{"name": text, "tool": tool, "check": f"said != '{text}'"}],
        "assertions": [{"name": text, "tool": tool, "at_most": 1}],
    }
    review(config=yaml.safe_dump({"agent": declared}), against=OLD)
    assert tab.locator("script, img").count() == 0
    for section in ("phases", "rules", "assertions", "limits"):
        assert text in tab.inner_text(f"#{section}")
