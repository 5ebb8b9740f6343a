"""Draws a spec as SVG to put inside a page. It needs no extra, and `page.css` styles it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import frozen

from fsm_agent.diagrams.labels import Line
from fsm_agent.diagrams.layout import HEAD, LINE, PAD, Box, Point, Route, lay_out
from fsm_agent.diagrams.page import escape
from fsm_agent.diagrams.picture import picture_of
from fsm_agent.diagrams.values import Values
from fsm_agent.spec.table import Row, Spec

_BASELINE = 12
_ARROW = 9
_BEND = 8


@frozen
class Figure:
    """`rows` and `states` give the ids of elements. The CSS class `lit` highlights one.

    A row's element is its line of text, and also highlights the edge that it labels. A row that
    stays has no edge: its line is inside its state.
    """

    svg: str
    rows: Mapping[Row, str]
    states: Mapping[str, str]


def draw(spec: Spec, values: Values, before: Spec | None = None) -> Figure:
    picture = picture_of(spec, values, before)
    layout = lay_out(picture)
    writer = _SvgWriter()
    parts = [writer.edge(route) for route in layout.routes]
    parts += [writer.node(box, box.node.name == picture.initial) for box in layout.boxes]
    svg = (
        f'<svg class="machine" viewBox="0 0 {layout.width} {layout.height}" '
        f'width="{layout.width}" role="group" aria-label="The states and rows of the machine">\n'
        + "\n".join(parts)
        + "\n</svg>"
    )
    return Figure(svg, writer.rows, writer.states)


class _SvgWriter:
    def __init__(self) -> None:
        self.rows: dict[Row, str] = {}
        self.states: dict[str, str] = {}
        self._lines = 0

    def edge(self, route: Route) -> str:
        edge = route.edge
        kind = classes("edge", edge.main and "main", edge.off and "off", edge.mark)
        text = "".join(self._text(edge.lines, *route.label))
        return f'<g class="{kind}">{arrow_through(route.points)}{text}</g>'

    def node(self, box: Box, initial: bool) -> str:
        node, x = box.node, box.left + PAD
        identity = "any-state"
        if node.kind != "any":
            identity = self.states[node.name] = f"state-{node.name}"
        parts = [
            f'<g id="{identity}" class="{classes("node", node.kind, node.mark)}">',
            f'<rect x="{box.left}" y="{box.top}" width="{box.right - box.left}" '
            f'height="{box.bottom - box.top}" rx="9"/>',
            f'<text class="name" x="{x}" y="{box.top + HEAD - PAD}">{escape(node.title)}</text>',
        ]
        if initial:
            parts.append(
                f'<circle class="start" cx="{box.left}" cy="{box.top}" r="7">'
                "<title>A run starts here</title></circle>"
            )
        top = box.top + HEAD - PAD // 3
        for text in node.caption:
            parts.append(f'<text class="caption" x="{x}" y="{top + _BASELINE}">')
            parts.append(f"{escape(text)}</text>")
            top += LINE
        return "".join([*parts, *self._text(node.lines, x, top), "</g>"])

    def _text(self, lines: Iterable[Line], x: int, top: int) -> Iterator[str]:
        for place, line in enumerate(lines):
            self._lines += 1
            identity = f"row-{self._lines}"
            for row in line.rows:
                self.rows.setdefault(row, identity)
            tip = "\n".join(map(str, line.rows))
            yield (
                f'<text id="{identity}" class="{classes("row", line.off and "off", line.mark)}" '
                f'x="{x}" y="{top + place * LINE + _BASELINE}"><title>{escape(tip)}</title>'
                f"{escape(line.trigger)} <tspan>{escape(line.detail)}</tspan></text>"
            )


def classes(*names: str | bool) -> str:
    return " ".join(name for name in names if name and isinstance(name, str))


def arrow_through(points: Sequence[Point]) -> str:
    """A line with round corners. Its head is a shape, since a marker cannot follow its colour."""
    path = [f"M{_at(points[0])}"]
    for start, corner, end in zip(points, points[1:], points[2:], strict=False):
        path.append(f"L{_at(_towards(corner, start, _BEND))}")
        path.append(f"Q{_at(corner)} {_at(_towards(corner, end, _BEND))}")
    tip = _towards(points[-1], points[-2], 2)
    x, y = base = _towards(tip, points[-2], _ARROW)
    across, down = (4, 0) if x == tip[0] else (0, 4)
    head = " ".join(map(_at, (tip, (x - across, y - down), (x + across, y + down))))
    return f'<path d="{"".join(path)}L{_at(base)}"/><polygon points="{head}"/>'


def _towards(start: Point, end: Point, distance: int) -> Point:
    """The point at `distance` from `start` towards `end`, on a horizontal or vertical line."""
    x, y = (a + distance * ((b > a) - (b < a)) for a, b in zip(start, end, strict=True))
    return x, y


def _at(point: Point) -> str:
    return f"{point[0]},{point[1]}"
