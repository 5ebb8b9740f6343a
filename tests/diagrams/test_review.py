"""The review page, and the figure and the shell under it, in a real browser."""

import pytest
from attrs import evolve

from fsm_agent.core.machine import VOCABULARY
from fsm_agent.diagrams import review
from fsm_agent.diagrams.agent import AgentView
from fsm_agent.diagrams.figure import draw
from fsm_agent.diagrams.page import data_block, page
from fsm_agent.diagrams.parts import Failure
from fsm_agent.diagrams.review import Verdict
from tests.diagrams import specs
from tests.diagrams.specs import BUNDLED, HOSTILE, squeezed, values_of

FINE = Verdict(states=1234, properties=["ends"], bounds=["3 turns"], notes=[], failures=[])

# Texts that overlap, leave their state or the picture, or lie on a state that is not theirs.
MISPLACED = """() => {
    const meet = (a, b) => a.x < b.x + b.width && b.x < a.x + a.width
        && a.y < b.y + b.height && b.y < a.y + a.height;
    const within = (a, b) => b.x <= a.x && a.x + a.width <= b.x + b.width
        && b.y <= a.y && a.y + a.height <= b.y + b.height;
    const svg = document.querySelector("svg");
    const texts = [...svg.querySelectorAll("text")], states = [...svg.querySelectorAll("rect")];
    return texts.filter(text => {
        const box = text.getBBox();
        return !within(box, svg.viewBox.baseVal)
            || texts.some(other => other !== text && meet(box, other.getBBox()))
            || states.some(state => state.parentNode === text.parentNode
                ? !within(box, state.getBBox()) : meet(box, state.getBBox()));
    }).map(text => text.textContent);
}"""


def to_html(spec, values, vocabulary, verdict, before=None):
    agent = AgentView(name=spec.place, model="m", policies=values.policies)
    return review.to_html(spec, values, vocabulary, verdict, agent, before)


@pytest.fixture
def visit(tab, tmp_path):
    """Open a page from a file. Gives the requests for anything else, and the console's lines."""

    def visit(html):
        (path := tmp_path / "page.html").write_text(html, encoding="utf-8")
        noise = []
        tab.on("request", lambda request: request.url == path.as_uri() or noise.append(request.url))
        tab.on("console", lambda message: noise.append(message.text))
        tab.goto(path.as_uri())
        return noise

    return visit


def style(tab, selector, name):
    return tab.locator(selector).evaluate(f"element => getComputedStyle(element).{name}")


def test_the_page_has_the_whole_review_and_loads_nothing(tab, visit):
    assert visit(to_html(BUNDLED, values_of(), VOCABULARY, FINE)) == []
    assert tab.locator("header .good").inner_text() == "No violation within the bounds"
    assert "500,000" in tab.inner_text("#limits")
    assert "1,234 states" in tab.inner_text("#verification")
    assert tab.locator("#table td a").all_inner_texts() == [row.source for row in BUNDLED.rows]
    table = tab.inner_text("#table")
    for row in BUNDLED.rows:
        assert all(VOCABULARY.guards[name].meaning in table for name in row.guards)
        assert all(VOCABULARY.actions[name].meaning in table for name in row.actions)
    cells = iter(tab.locator("#ignored-and-illegal td").all_inner_texts())
    pairs = {(state, event): next(cells) for event in VOCABULARY.events for state in BUNDLED.states}
    assert {pair for pair, text in pairs.items() if "ignored" in text} == BUNDLED.ignored
    assert {pair for pair, text in pairs.items() if "illegal" in text} == BUNDLED.illegal


def test_a_link_in_the_table_lights_its_row(tab, visit):
    visit(to_html(BUNDLED, values_of(), VOCABULARY, FINE))
    tab.locator("#table tr", has_text="needs_approval").locator("a").click()
    assert "[needs_approval]" in tab.text_content("svg :target")
    assert style(tab, ".edge:has(:target) path", "strokeWidth") == "4px"


def test_the_page_follows_the_colour_scheme(tab, visit):
    visit(to_html(BUNDLED, values_of(), VOCABULARY, FINE))
    light = style(tab, "#state-Ready .name", "fill")
    tab.emulate_media(color_scheme="dark")
    assert style(tab, "#state-Ready .name", "fill") == style(tab, "body", "color") != light


def test_changes_are_marked_and_markup_stays_text(tab, visit):
    values, name = specs.hostile_values(), '<img src=x>"a".yaml'
    failures = [Failure(text, text, text) for text in HOSTILE]
    verdict = evolve(FINE, properties=HOSTILE, bounds=HOSTILE, notes=HOSTILE, failures=failures)
    assert visit(to_html(specs.rewired(name), values, VOCABULARY, verdict, BUNDLED)) == []
    assert tab.locator("script, img").count() == 0
    assert tab.title() == f"Review of {name}"
    assert tab.locator("header .bad").inner_text() == "4 violations"
    for selector, texts in (("pre", HOSTILE), ("#policies li", values.policies)):
        found = tab.locator(selector).all_inner_texts()
        assert list(map(squeezed, found)) == list(map(squeezed, texts))
    assert all(words in tab.text_content("#diagram svg") for words in specs.REWIRED)
    for mark in ("added", "removed", "changed", "reordered"):
        assert tab.inner_text(f"#table tr.{mark} strong").startswith(mark)


@pytest.mark.parametrize(
    ("spec", "before"),
    [(BUNDLED, None), (specs.rewired(), BUNDLED), (specs.keywords(), BUNDLED)],
    ids=["bundled", "changed", "keywords"],
)
def test_no_text_of_the_figure_is_hidden(tab, visit, spec, before):
    visit(page("figure", draw(spec, values_of(), before).svg))
    assert tab.evaluate(MISPLACED) == []


def test_every_row_and_state_can_be_lit(tab, visit):
    figure = draw(BUNDLED, values_of())
    visit(page("figure", figure.svg))
    light = """ids => ids.map(id => {
        const element = document.getElementById(id);
        const shape = element.querySelector("rect")
            ?? element.closest(".edge")?.querySelector("path") ?? element;
        const before = getComputedStyle(shape).stroke;
        element.classList.add("lit");
        const changed = getComputedStyle(shape).stroke !== before;
        element.classList.remove("lit");
        return changed && element.textContent;
    })"""
    ids = [figure.rows[row] for row in BUNDLED.rows] + [figure.states[s] for s in BUNDLED.states]
    for name, text in zip([*BUNDLED.rows, *BUNDLED.states], tab.evaluate(light, ids), strict=True):
        assert str(name) in text


def test_the_shell_runs_its_own_script_and_no_other(tab, visit):
    body = data_block("data", [*HOSTILE, "<!--"]) + "<script>window.stranger = 1</script>"
    script = 'window.own = JSON.parse(document.getElementById("data").textContent)'
    (complaint,) = visit(page("shell", body, script=script))
    assert "Content Security Policy" in complaint
    assert tab.evaluate("[own.length, own[0], window.stranger]") == [5, HOSTILE[0], None]
