from itertools import combinations, pairwise

from hypothesis import example, given

from fsm_agent.diagrams.layout import lay_out
from fsm_agent.diagrams.picture import picture_of
from tests.diagrams.specs import BUNDLED, keywords, rewired, tables, values_of


def meets(box, start, end):
    """Whether a rectangle, or a level or upright line, enters a box."""
    (left, right), (top, bottom) = map(sorted, zip(start, end, strict=True))
    return left < box.right and box.left < right and top < box.bottom and box.top < bottom


def on_border(box, point):
    x, y = point
    inside = box.left <= x <= box.right and box.top <= y <= box.bottom
    return inside and not meets(box, point, point)


@given(tables(), tables())
@example(BUNDLED, rewired())
@example(keywords(), BUNDLED)
def test_every_edge_joins_its_states_and_crosses_none(spec, other):
    for picture in (picture_of(spec, values_of()), picture_of(spec, values_of(), other)):
        layout = lay_out(picture)
        boxes = {box.node.name: box for box in layout.boxes}
        assert sorted(boxes) == sorted(node.name for node in picture.nodes)
        assert len(layout.routes) == len(picture.edges)
        assert {route.edge for route in layout.routes} == set(picture.edges)
        for one, two in combinations(layout.boxes, 2):
            assert not meets(one, (two.left, two.top), (two.right, two.bottom))
        for route in layout.routes:
            assert on_border(boxes[route.edge.source], route.points[0])
            assert on_border(boxes[route.edge.target], route.points[-1])
            for start, end in pairwise(route.points):
                assert not any(meets(box, start, end) for box in layout.boxes)
