"""Draws a sketch as SVG that fits a phone: one column of boxes, which `review.css` styles.

An arrow to the next box goes straight down. Any other starts at a line of text in its box, and
follows a lane: on the left if it leads up, and on the right if it leads down.
"""

from collections.abc import Iterator

from fsm_agent.diagrams.figure import arrow_through, classes
from fsm_agent.diagrams.page import escape
from fsm_agent.diagrams.sketch import Arrow, Sketch, wrapped

_WIDTH, _PAD, _LINE, _LANE, _MARGIN = 280, 10, 17, 11, 10
_CHARACTERS, _IN_A_TITLE = 34, 28  # of a font whose characters are equally wide


def to_column(sketch: Sketch, label: str) -> str:
    places = {shape.name: at for at, shape in enumerate(sketch.shapes)}
    parts, top = list[str](), _MARGIN
    tops: dict[str, int] = {}
    starts: list[tuple[Arrow, int]] = []
    for at, shape in enumerate(sketch.shapes):
        leaving = [each for each in sketch.arrows if each.source == shape.name]
        down = [each for each in leaving if places[each.target] == at + 1]
        tops[shape.name], y = top, top + _PAD // 2
        rows = [("name", wrapped(shape.title, _IN_A_TITLE))]
        rows += [("caption", wrapped(each, _CHARACTERS)) for each in shape.lines]
        texts: list[str] = []
        for kind, lines in rows:
            texts += _text(lines, kind, _PAD, y)
            y += _LINE * len(lines)
        for each in (each for each in leaving if each not in down):
            y += _PAD // 3
            lines = wrapped(f"{each.label} → {each.target}", _CHARACTERS)
            texts += _text(lines, classes("row", each.mark), _PAD, y)
            starts += [(each, y + _LINE // 2 + 1)] * (each.target != each.source)
            y += _LINE * len(lines)
        bottom = y + _PAD * 3 // 4
        dot = f'<circle class="start" cx="0" cy="{top}" r="6"/>' * (at == 0)
        parts.append(
            f'<g class="{classes("node", shape.kind, shape.mark)}"><rect x="0" y="{top}" '
            f'width="{_WIDTH}" height="{bottom - top}" rx="9"/>{dot}{"".join(texts)}</g>'
        )
        texts, y = [], bottom + _PAD // 2
        for each in down:
            lines = wrapped(each.label, _CHARACTERS - 4)
            texts += _text(lines, classes("row", each.mark), 4 * _PAD, y)
            y += _LINE * len(lines)
        top = max(y + _PAD * 3 // 4, bottom + (2 * _LINE if down else _LINE))
        if down:
            line = arrow_through([(5 * _PAD // 2, bottom), (5 * _PAD // 2, top)])
            parts.append(_edge(down, line + "".join(texts)))
    left, right = 0, _WIDTH
    for each, start, x in _lanes(starts, tops):
        side, end = (0 if x < 0 else _WIDTH), tops[each.target] + _PAD
        parts.append(
            _edge([each], arrow_through([(side, start), (x, start), (x, end), (side, end)]))
        )
        left, right = min(left, x), max(right, x)
    width = right - left + 2 * _MARGIN
    return (
        f'<svg class="machine sketch" viewBox="{left - _MARGIN} 0 {width} {top}" width="{width}" '
        f'role="group" aria-label="{escape(label)}">\n' + "\n".join(parts) + "\n</svg>"
    )


def _lanes(
    starts: list[tuple[Arrow, int]], tops: dict[str, int]
) -> Iterator[tuple[Arrow, int, int]]:
    """Each arrow with its start and its lane. Those that come to a box from one side share one."""
    groups: dict[tuple[str, bool], list[tuple[Arrow, int]]] = {}
    for each, start in starts:
        groups.setdefault((each.target, tops[each.target] < start), []).append((each, start))
    spans = {}
    for key, group in groups.items():
        heights = [tops[key[0]] + _PAD, *(start for _, start in group)]
        spans[key] = min(heights), max(heights)
    taken: list[tuple[int, int, int]] = []
    for key, (low, high) in sorted(spans.items(), key=lambda each: each[1][1] - each[1][0]):
        step = -_LANE if key[1] else _LANE
        x = 2 * step + (0 if key[1] else _WIDTH)
        while any(x == other and low <= end and begin <= high for other, begin, end in taken):
            x += step
        taken.append((x, low, high))
        yield from ((each, start, x) for each, start in groups[key])


def _edge(arrows: list[Arrow], content: str) -> str:
    marks = {each.mark for each in arrows}
    mark = marks.pop() if len(marks) == 1 else ""
    return (
        f'<g class="{classes("edge", any(x.main for x in arrows) and "main", mark)}">{content}</g>'
    )


def _text(lines: list[str], kind: str, x: int, top: int) -> Iterator[str]:
    for at, line in enumerate(lines, 1):
        yield f'<text class="{kind}" x="{x}" y="{top + at * _LINE - 4}">{escape(line)}</text>'
