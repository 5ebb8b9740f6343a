"""Writes a picture as DOT, or through Graphviz as SVG."""

import html
from collections.abc import Iterable

from fsm_agent.diagrams.labels import LEGEND, Line, legible, narrow
from fsm_agent.diagrams.picture import Edge, Node, Note, Picture
from fsm_agent.diagrams.sketch import Sketch, wrapped
from fsm_agent.support.extras import require

_INK, _MUTED, _LINE, _MAIN = "#1b2430", "#5d6877", "#7d8897", "#1f5fd0"
_MARKS = {"added": "#15753a", "removed": "#c4222f", "changed": "#946200", "reordered": "#8439d1"}
_FILLS = {"main": "#e6efff", "side": "#f5f7fa", "end": "#e9ebef", "any": "#ffffff"}
_BREAK = '<br align="left"/>'


def to_dot(picture: Picture) -> str:
    out = [
        f'graph [fontname=Helvetica, fontsize=11, fontcolor="{_MUTED}", bgcolor=white, pad=0.2, '
        f"nodesep=0.15, ranksep=0.3, label=<<br/>{_text(LEGEND)}>]",
        f'node [fontname=Helvetica, fontsize=12, shape=box, margin="0.16,0.1", fontcolor="{_INK}"]',
        "edge [fontname=Helvetica, fontsize=12, arrowsize=0.8]",
        f'_start [shape=point, width=0.16, color="{_INK}"]',
        *map(_node, picture.nodes),
        f'_start -> "{picture.initial}" [weight=50]',
        *(_edge(edge, picture) for edge in picture.edges),
        *(_note(note, place) for place, note in enumerate(picture.notes)),
    ]
    return "digraph agent_loop {\n" + "".join(f"    {line}\n" for line in out) + "}\n"


def sketch_to_dot(sketch: Sketch) -> str:
    ids = {shape.name: f"s{place}" for place, shape in enumerate(sketch.shapes)}
    out = [
        "graph [bgcolor=white, pad=0.2]",
        f'node [fontname=Helvetica, fontsize=12, shape=box, margin="0.16,0.1", fontcolor="{_INK}"]',
        "edge [fontname=Helvetica, fontsize=12, arrowsize=0.8]",
        f'_start [shape=point, width=0.16, color="{_INK}"]',
        "_start -> s0",
    ]
    for shape in sketch.shapes:
        lines = (_text(line) for each in shape.lines for line in wrapped(each, 32))
        label = "<br/>".join([f"<b>{_text(shape.title)}</b>", *lines])
        colour = _MARKS.get(shape.mark, _MAIN if shape.kind == "main" else _LINE)
        style = f'color="{colour}", fillcolor="{_FILLS[shape.kind]}", style="rounded,filled"'
        out.append(f"{ids[shape.name]} [label=<{label}>, {style}]")
    for arrow in sketch.arrows:
        label = "<br/>".join(f" {_text(line)} " for line in wrapped(arrow.label, 26)) or " "
        colour = _MARKS.get(arrow.mark, _MAIN if arrow.main else _LINE)
        style = f'color="{colour}"' + ", penwidth=3" * arrow.main
        out.append(f"{ids[arrow.source]} -> {ids[arrow.target]} [label=<{label}>, {style}]")
    return "digraph sketch {\n" + "".join(f"    {line}\n" for line in out) + "}\n"


def to_svg(picture: Picture) -> str:
    return dot_to_svg(to_dot(picture))


def dot_to_svg(dot: str) -> str:
    pygraphviz = require(
        "pygraphviz",
        extra="svg",
        purpose="Drawing SVG",
        hint="The formats html, mermaid and dot need no extra.",
    )
    svg: bytes = pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot")
    return svg.decode()


def _node(node: Node) -> str:
    main = node.kind == "main"
    colour = _MARKS.get(node.mark, _MAIN if main else _LINE)
    dashed = ",dashed" if node.kind == "any" or node.mark == "removed" else ""
    title = f'<font point-size="15"><b>{_text(node.title)}</b></font>{_BREAK}'
    caption = "".join(f"<i>{_text(text)}</i>{_BREAK}" for text in node.caption)
    body = _lines(((line.brief, line) for line in node.lines), _INK)
    return (
        f'"{node.name}" [label=<{title}{caption}{body}>, color="{colour}", '
        f'fillcolor="{_FILLS[node.kind]}", style="rounded,filled{dashed}"'
        + (", penwidth=2.2, group=main" if main else "")
        + (", peripheries=2]" if node.kind == "end" else "]")
    )


def _edge(edge: Edge, picture: Picture) -> str:
    colour = _MARKS.get(edge.mark, _MAIN if edge.main else _LINE)
    label = _lines(narrow(edge.lines, indent="\xa0" * 3), _MAIN if edge.main else _INK)
    # The cell's padding keeps the text off the line.
    cell = f'<table border="0" cellspacing="0" cellpadding="4"><tr><td>{label}</td></tr></table>'
    options = [f"label=<{cell}>", f'color="{colour}"']
    if edge.main:
        options.append("penwidth=3")
    if edge.main and edge.target != picture.cycle[0]:
        options.append("weight=50")
    if edge.off or edge.mark == "removed":
        options.append("style=dashed")
    return f'"{edge.source}" -> "{edge.target}" [{", ".join(options)}]'


def _note(note: Note, place: int) -> str:
    lines = [f"<b>{_text(note.title)}</b>", *map(_text, note.lines)]
    return f'_note{place} [shape=note, color="{_LINE}", label=<{_BREAK.join(lines)}{_BREAK}>]'


def _lines(texts: Iterable[tuple[str, Line | None]], colour: str) -> str:
    out = []
    for words, line in texts:
        mark, off = (line.mark, line.off) if line else ("", False)
        text = f"<i>{_text(words)}</i>" if off else _text(words)
        text = f"<s>{text}</s>" if mark == "removed" else text
        out.append(
            f'<font color="{_MARKS.get(mark, _MUTED if off else colour)}">{text}</font>{_BREAK}'
        )
    return "".join(out)


def _text(text: str) -> str:
    """Graphviz reads a label as XML, and still expands the backslash sequences in it."""
    return html.escape(legible(text).replace("\\", "\\\\"))
