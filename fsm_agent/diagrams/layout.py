"""Places a picture's states and edges without Graphviz.

Most edges of an agent loop go back to its start or end it. So those two states are tall boxes on
the left and the right, and the others form a column between them. An edge to a tall box is then
horizontal, and one between neighbours is vertical. The main cycle runs down the column's left side,
past the other states, which are indented. Any other edge is a detour through a vertical lane on
the right, one lane for each target. Room is reserved for every label, so none overlap.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from attrs import frozen

from fsm_agent.diagrams.picture import Edge, Node, Picture
from fsm_agent.spec.table import TERMINATED

LINE = 16  # the height of a line of text
PAD = 12
HEAD = 34  # the height of a state's name, with the room around it
_TEXT, _TITLE = 12.5, 17  # font sizes; that of a title allows for its bold type
_MARGIN, _GAP, _INDENT, _LANE = 24, 16, 52, 14
_WIDTHS = dict.fromkeys("fijlrt ,./:()[]", 0.31) | dict.fromkeys("mwMW", 0.95)  # in font sizes

Point = tuple[int, int]


@frozen
class Box:
    node: Node
    left: int
    top: int
    right: int
    bottom: int


@frozen
class Route:
    """`label` is the top left corner of the edge's text."""

    edge: Edge
    points: tuple[Point, ...]
    label: Point


@frozen
class Layout:
    width: int
    height: int
    boxes: tuple[Box, ...]
    routes: tuple[Route, ...]


def lay_out(picture: Picture) -> Layout:
    return _Planner(picture).layout()


class _Planner:
    def __init__(self, picture: Picture) -> None:
        self._nodes = {node.name: node for node in picture.nodes}
        self._edges = {(edge.source, edge.target): edge for edge in picture.edges}
        self._start = picture.cycle[0]
        tall = {self._start, TERMINATED}
        inner = [edge for edge in picture.edges if not {edge.source, edge.target} & tall]
        self._main_edges = {edge.source: edge for edge in inner if edge.main}
        others = [edge for edge in inner if not edge.main]
        sides = [name for name in self._nodes if name not in tall and name not in picture.cycle]
        self._column = _arrange(picture.cycle[1:], sides, others)
        self._detours = _detours(self._column, others)
        self._lanes = list(dict.fromkeys(edge.target for edge in self._detours))
        self._place_columns()

    def _place_columns(self) -> None:
        start = 0 if self._start == TERMINATED else _node_width(self._nodes[self._start])
        self._start_right = _MARGIN + start
        lefts = [edge for name in self._column for edge in self._on_left(name)]
        self._left = self._start_right + _widest([*lefts, *self._main_edges.values()]) + 3 * PAD
        widths = [_node_width(self._nodes[name]) + self._indent(name) for name in self._column]
        for pair in pairwise(self._column):
            labels = sum(_widest([edge]) + 2 * PAD for edge in self._vertical(*pair))
            widths.append(_INDENT + 2 * PAD + labels)
        self._right = self._left + max(widths, default=0)
        rights = [edge for name in self._column for edge in self._on_right(name)]
        self._first_lane = self._right + _widest(rights) + 2 * PAD
        self._end_left = max(
            self._first_lane + _LANE * len(self._lanes) + PAD,
            self._start_right + _widest(self._between(self._start, TERMINATED)) + 3 * PAD,
        )

    def layout(self) -> Layout:
        routes, top = [], _MARGIN
        for edge in self._between(self._start, TERMINATED):
            routes.append(_horizontal(edge, self._start, self._start_right, self._end_left, top))
            top += _edge_height(edge)
        boxes = self._stack(top + _GAP)
        for name, box in boxes.items():
            routes += self._side_routes(box, boxes)
            if edge_down := self._main_edges.get(name):
                x = self._left + _INDENT // 2
                points = ((x, box.bottom), (x, boxes[edge_down.target].top))
                label = (x - _widest([edge_down]) - PAD, box.bottom + PAD // 2)
                routes.append(Route(edge_down, points, label))
        for upper, lower in pairwise(boxes.values()):
            routes += self._vertical_routes(upper, lower)
        hub, end = self._nodes[self._start], self._nodes[TERMINATED]
        bottoms = [box.bottom for box in boxes.values()]
        bottom = max(top + _GAP, *bottoms, *(_MARGIN + _node_height(each) for each in (hub, end)))
        right = self._end_left + _node_width(end)
        boxes[hub.name] = Box(hub, _MARGIN, _MARGIN, self._start_right, bottom)
        boxes[end.name] = Box(end, self._end_left, _MARGIN, right, bottom)
        return Layout(right + _MARGIN, bottom + _MARGIN, tuple(boxes.values()), tuple(routes))

    def _stack(self, top: int) -> dict[str, Box]:
        boxes = {}
        for name, below in pairwise([*self._column, ""]):
            node = self._nodes[name]
            left = sum(map(_edge_height, self._on_left(name)))
            right = sum(map(_edge_height, self._on_right(name))) + (
                LINE if name in self._lanes else 0
            )
            bottom = top + max(_node_height(node), left + PAD // 2, right + PAD // 2)
            boxes[name] = Box(node, self._left + self._indent(name), top, self._right, bottom)
            leaving = self._vertical(name, below) + list(filter(None, [self._main_edges.get(name)]))
            top = bottom + max((_edge_height(edge) + PAD // 2 for edge in leaving), default=_GAP)
        return boxes

    def _side_routes(self, box: Box, boxes: dict[str, Box]) -> list[Route]:
        name, routes, top = box.node.name, [], box.top
        for edge in self._on_left(name):
            routes.append(_horizontal(edge, self._start, self._start_right, box.left, top))
            top += _edge_height(edge)
        top = box.top + (LINE if name in self._lanes else 0)
        for edge in self._on_right(name):
            route = _horizontal(edge, name, box.right, self._end_left, top)
            if TERMINATED not in (edge.source, edge.target):
                x = self._first_lane + _LANE * self._lanes.index(edge.target)
                y, arrival = route.points[0][1], boxes[edge.target].top + PAD
                points = ((box.right, y), (x, y), (x, arrival), (box.right, arrival))
                route = Route(edge, points, route.label)
            routes.append(route)
            top += _edge_height(edge)
        return routes

    def _vertical_routes(self, upper: Box, lower: Box) -> list[Route]:
        routes, x = [], self._left + _INDENT + 2 * PAD
        for edge in self._vertical(upper.node.name, lower.node.name):
            down = ((x, upper.bottom), (x, lower.top))
            points = down if edge.source == upper.node.name else down[::-1]
            routes.append(Route(edge, points, (x + PAD * 3 // 4, upper.bottom + PAD // 2)))
            x += _widest([edge]) + 2 * PAD
        return routes

    def _between(self, one: str, other: str) -> list[Edge]:
        return [self._edges[pair] for pair in ((one, other), (other, one)) if pair in self._edges]

    def _vertical(self, upper: str, lower: str) -> list[Edge]:
        return [edge for edge in self._between(upper, lower) if not edge.main]

    def _on_left(self, name: str) -> list[Edge]:
        return [] if self._start == TERMINATED else self._between(self._start, name)

    def _on_right(self, name: str) -> list[Edge]:
        detours = [edge for edge in self._detours if edge.source == name]
        return self._between(name, TERMINATED) + detours

    def _indent(self, name: str) -> int:
        return 0 if self._nodes[name].kind == "main" else _INDENT


def _arrange(main: Sequence[str], sides: Iterable[str], edges: Sequence[Edge]) -> list[str]:
    """Put each side state where it needs the fewest detours, and else as low as it can go."""

    def cost(column: Sequence[str]) -> tuple[int, int]:
        detours = _detours(column, edges)
        return len(detours), len({edge.target for edge in detours})

    column = list(main)
    for name in sides:
        places = range(len(column), -1, -1)
        column = min(([*column[:place], name, *column[place:]] for place in places), key=cost)
    return column


def _detours(column: Sequence[str], edges: Iterable[Edge]) -> list[Edge]:
    """The edges between states of the column that are not neighbours."""
    place = {name: index for index, name in enumerate(column)}
    placed = (edge for edge in edges if edge.source in place and edge.target in place)
    return [edge for edge in placed if abs(place[edge.source] - place[edge.target]) > 1]


def _horizontal(edge: Edge, on_left: str, left: int, right: int, top: int) -> Route:
    """A horizontal edge, with its label above it. `on_left` names the state at its left end."""
    y = top + _edge_height(edge) - PAD // 3
    points = ((left, y), (right, y))
    label = (left + PAD + 2, top + PAD // 3)
    return Route(edge, points if edge.source == on_left else points[::-1], label)


def _edge_height(edge: Edge) -> int:
    return LINE * len(edge.lines) + PAD


def _widest(edges: Iterable[Edge]) -> int:
    return max((_width(str(line), _TEXT) for edge in edges for line in edge.lines), default=0)


def _node_width(node: Node) -> int:
    texts = [*node.caption, *map(str, node.lines)]
    return max([_width(node.title, _TITLE), *(_width(text, _TEXT) for text in texts)]) + 2 * PAD


def _node_height(node: Node) -> int:
    count = len(node.caption) + len(node.lines)
    return HEAD + (LINE * count + PAD // 2 if count else 0)


def _width(text: str, size: float) -> int:
    """A little more than the text takes in Helvetica or Arial."""
    return round(size * sum(_WIDTHS.get(each, 0.76 if each.isupper() else 0.57) for each in text))
