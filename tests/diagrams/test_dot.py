import sys
from xml.etree import ElementTree

import pytest

from fsm_agent.diagrams.dot import to_dot, to_svg
from fsm_agent.diagrams.picture import picture_of
from fsm_agent.errors import MissingExtraError
from tests import needs
from tests.diagrams import specs
from tests.diagrams.specs import BUNDLED, values_of


def shown(picture):
    needs.module("pygraphviz")
    root = ElementTree.fromstring(to_svg(picture))
    tags = {element.tag.rpartition("}")[2] for element in root.iter()}
    assert tags <= {"svg", "g", "title", "text", "path", "polygon", "polyline", "ellipse"}
    return specs.squeezed("".join(element.text or "" for element in root.findall(".//{*}text")))


@pytest.mark.parametrize("spec", [BUNDLED, specs.keywords()], ids=["bundled", "keywords"])
def test_graphviz_reads_the_same_graph(spec):
    picture = picture_of(spec, values_of())
    graph = needs.module("pygraphviz").AGraph(string=to_dot(picture))
    assert set(graph.nodes()) == {"_start", *(node.name for node in picture.nodes)}
    edges = [("_start", spec.initial), *((edge.source, edge.target) for edge in picture.edges)]
    assert sorted(graph.edges()) == sorted(edges)


def test_the_svg_shows_values_and_changes():
    text = shown(picture_of(specs.rewired(), values_of(), BUNDLED))
    for words in ("tokens_spent (500,000)", *specs.REWIRED):
        assert specs.squeezed(words) in text


def test_markup_stays_text():
    values = specs.hostile_values()
    text = shown(picture_of(specs.rewired('<b>"x".yaml'), values, BUNDLED))
    for words in ('to <b>"x".yaml', *values.policies):
        assert specs.squeezed(words) in text


def test_svg_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(MissingExtraError, match=r"\.\[svg\]"):
        to_svg(picture_of(BUNDLED, values_of()))
