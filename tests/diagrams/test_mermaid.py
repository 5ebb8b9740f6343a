"""The Mermaid output, judged by Mermaid itself. `.ci/package.json` names the versions."""

import json
import subprocess
from pathlib import Path

import pytest

from fsm_agent.core.budgets import Limits
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import Settings
from fsm_agent.diagrams import sketch
from fsm_agent.diagrams.mermaid import sketch_to_mermaid, to_mermaid
from fsm_agent.diagrams.picture import picture_of
from tests import needs
from tests.diagrams import specs
from tests.diagrams.specs import BUNDLED, squeezed, values_of

DRAW = """async text => {
    mermaid.initialize({startOnLoad: false, securityLevel: "loose"});
    document.body.innerHTML = (await mermaid.render("diagram", text)).svg;
    document.querySelectorAll("style").forEach(each => each.remove());
    return [document.body.textContent, document.body.querySelectorAll("script, img, a").length];
}"""


@pytest.fixture(params=["mermaid", "mermaid-11"])
def package(request):
    meaning = "the node_modules folder that npm install makes of .ci/package.json"
    return Path(needs.variable("FSM_AGENT_TEST_NODE_MODULES", meaning)) / request.param


def test_mermaid_parses_the_output(package):
    pictures = [
        picture_of(BUNDLED, values_of()),
        picture_of(BUNDLED, values_of(Settings(limits=Limits(tokens=0, seconds=0.5)))),
        picture_of(specs.keywords(), specs.hostile_values()),
        picture_of(specs.rewired(specs.HOSTILE[1]), values_of(), BUNDLED),
        picture_of(BUNDLED, values_of(), specs.keywords()),
        picture_of(specs.small(["Terminated"], "from: Terminated, event: stop"), values_of()),
    ]
    script = Path(__file__).with_name("parse_mermaid.mjs")
    answer = subprocess.run(
        [needs.program("node"), script, package.parent, package.name],
        input=json.dumps([*map(to_mermaid, pictures), "stateDiagram-v2\nA --> --> :"]),
        stdout=subprocess.PIPE,
        encoding="utf-8",
        check=True,
    )
    *errors, broken = json.loads(answer.stdout)
    assert errors == [None] * len(pictures)
    assert "line 2" in broken


def test_mermaid_shows_names_changes_and_markup_as_written(package, tab):
    tab.add_script_tag(path=package / "dist" / "mermaid.min.js")

    values = specs.hostile_values()
    picture = picture_of(specs.rewired('<b>"x".yaml'), values, BUNDLED)
    text, elements = tab.evaluate(DRAW, to_mermaid(picture))
    assert elements == 0
    # No tag of ours shows as text.
    assert text.count("<") == "".join(values.policies).count("<") + 1
    for words in ('to <b>"x".yaml', "tokens_spent (500,000)", *values.policies, *specs.REWIRED):
        assert squeezed(words) in squeezed(text)

    tab.evaluate(DRAW, to_mermaid(picture_of(specs.keywords(), values_of())))
    labels = tab.locator("p, text").all_text_contents()
    assert set(specs.KEYWORDS) <= set(labels)
    assert labels.count("next") == len(specs.KEYWORDS)


def test_mermaid_shows_the_overview_and_phases_of_any_name(package, tab):
    tab.add_script_tag(path=package / "dist" / "mermaid.min.js")
    text, _ = tab.evaluate(DRAW, sketch_to_mermaid(sketch.overview(BUNDLED)))
    assert all(squeezed(each) in squeezed(text) for each in (*BUNDLED.states, "needs approval"))

    names = [*specs.HOSTILE[:3], "end", "note"]
    phases = {x: {"tools": [x], "next": [{"after": x, "to": names[0]}]} for x in names}
    text, elements = tab.evaluate(DRAW, sketch_to_mermaid(sketch.phases(Rulebook(phases=phases))))
    assert elements == 0
    assert all(squeezed(f"{each} succeeds") in squeezed(text) for each in names)
