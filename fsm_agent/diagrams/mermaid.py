"""Writes a picture as a Mermaid state diagram."""

import json
import re
from collections.abc import Iterable, Iterator

from fsm_agent.diagrams.labels import LEGEND, Line, legible, narrow
from fsm_agent.diagrams.picture import ANY, Edge, Node, Note, Picture
from fsm_agent.diagrams.sketch import Sketch, wrapped
from fsm_agent.spec.table import TERMINATED

# Mermaid knows its keywords in any case, and some even as part of a longer word.
_KEYWORD = re.compile(
    "^(acc|as$|class|click|default|end|hide|href|note|root|scale|state|style)|direction",
    re.IGNORECASE,
)
# What Mermaid's parser, Markdown or HTML could take for syntax. It is written as an entity.
_SYNTAX = re.compile(r"[^\w ,]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) |^ | $", re.IGNORECASE)
_BRACKETS = re.compile(r"[\[\]()/]")
_STYLES = {
    "main": "fill:#3b82f62b,stroke:#3b82f6,stroke-width:3px",
    "side": "fill:#8888881a,stroke:#888888",
    "end": "fill:#88888844,stroke:#888888,stroke-width:3px",
    "added": "fill:#22a04c33,stroke:#22a04c,stroke-width:3px",
    "changed": "fill:#c98a0022,stroke:#c98a00,stroke-width:3px",
    "removed": "fill:#e5484d22,stroke:#e5484d,stroke-dasharray:5 4",
}
_CLOSE = {"state": {"nodeSpacing": 20, "rankSpacing": 40}}
_MARKS = {"added": "#22a04c", "removed": "#e5484d", "changed": "#c98a00", "reordered": "#a064e6"}


def to_mermaid(picture: Picture) -> str:
    nodes = [node for node in picture.nodes if node.kind != "any"]
    ids = {node.name: _identity(node.name, place) for place, node in enumerate(nodes)}
    # Mermaid starts its layout from the order of the edges. This order crosses few of them.
    edges = sorted(
        (edge for edge in picture.edges if edge.source != ANY),
        key=lambda edge: -1 if edge.main else list(ids).index(edge.target),
    )
    out = [f"%% {LEGEND}", _settings(edges), f"[*] --> {ids[picture.initial]}"]
    for edge in edges:
        label = "<br>".join(_styled(text, line, edge.main) for text, line in narrow(edge.lines))
        out.append(f"{ids[edge.source]} --> {ids[edge.target]} : {label}")
    for node in nodes:
        out.append(f'state "{_spec_text(node.title)}" as {ids[node.name]}')
        if node.lines:
            body = "<br>".join(_styled(line.brief, line) for line in node.lines)
            out.append(f"{ids[node.name]} : {body}")
    for node in picture.nodes:
        if node.kind == "any":
            body = "<br>".join(_shared_rows(node, picture))
            out.append(f"note right of {ids[TERMINATED]} : {body}")
    out += _boxes(picture.notes)
    out += _classes({ids[node.name]: node.mark or node.kind for node in nodes})
    return "stateDiagram-v2\n" + "".join(f"    {line}\n" for line in out)


def sketch_to_mermaid(sketch: Sketch) -> str:
    """Each name is an alias, so that a phase may be called anything."""
    ids = {shape.name: f"s{place}" for place, shape in enumerate(sketch.shapes)}
    arrows = sorted(sketch.arrows, key=lambda x: -1 if x.main else list(ids).index(x.target))
    is_crowded = len(arrows) > 12
    out = [f"%%{{init: {json.dumps(_CLOSE)}}}%%"]
    for shape in sketch.shapes:
        out.append(f'state "{_text(shape.title)}" as {ids[shape.name]}')
        if lines := [_text(line) for each in shape.lines for line in wrapped(each, 32)]:
            out.append(f"{ids[shape.name]} : {'<br>'.join(lines)}")
    out.append(f"[*] --> {ids[sketch.shapes[0].name]}")
    for arrow in arrows:
        label = "<br>".join(map(_text, wrapped(arrow.label, 9 if is_crowded else 26)))
        label = f"<b>{label}</b>" if label and (arrow.main or arrow.mark) else label
        out.append(f"{ids[arrow.source]} --> {ids[arrow.target]}{label and f' : {label}'}")
    out += _classes({ids[each.name]: each.mark or each.kind for each in sketch.shapes})
    return "stateDiagram-v2\n" + "".join(f"    {line}\n" for line in out)


def _classes(kinds: dict[str, str]) -> Iterator[str]:
    for name, style in _STYLES.items():
        if members := [identity for identity, kind in kinds.items() if kind == name]:
            yield from (f"classDef is_{name} {style}", f"class {','.join(members)} is_{name}")


def _identity(name: str, place: int) -> str:
    """A state's own name where that is safe. No name starts with an underscore."""
    return name if name[0].isupper() and not _KEYWORD.search(name) else f"_{place}"


def _shared_rows(node: Node, picture: Picture) -> Iterator[str]:
    """The text of a note with the shared rows. As a node, they would be in the edges' way."""
    yield f"<b>{node.title}</b>"
    yield f"<i>{_spec_text(' '.join(node.caption))}</i>"
    yield from (_styled(line.brief, line) for line in node.lines)
    for edge in picture.edges:
        if edge.source == ANY:
            yield from (
                f"{_styled(line.brief, line)} → {_spec_text(edge.target)}" for line in edge.lines
            )


def _boxes(notes: Iterable[Note]) -> Iterator[str]:
    """A user's text goes in a box: in a note, Mermaid 11 would read even entities as Markdown."""
    for place, note in enumerate(notes):
        yield f'state "{_text(note.title)}" as _note{place}'
        yield f"_note{place} : {'<br>'.join(map(_text, note.lines))}"
        yield f"style _note{place} {_STYLES['side']},stroke-dasharray:2 3"


def _settings(edges: Iterable[Edge]) -> str:
    """The syntax cannot style an edge. Mermaid 11 takes this CSS; the labels say the same."""
    rules: dict[str, list[str]] = {}
    for number, edge in enumerate(edges, start=1):
        style = "stroke-dasharray:6" if edge.off or edge.mark == "removed" else ""
        if colour := _MARKS.get(edge.mark, "#3b82f6" if edge.main else ""):
            style = f"stroke:{colour};stroke-width:{4 if edge.main else 2}px;{style}"
        if style:
            rules.setdefault(style, []).append(f"path[id$=edge{number}]")
    css = "".join(f"{','.join(paths)}{{{style}}}" for style, paths in rules.items())
    settings = {"state": {"nodeSpacing": 30, "rankSpacing": 45}, "themeCSS": css}
    return f"%%{{init: {json.dumps(settings)}}}%%"


def _styled(text: str, line: Line | None, main: bool = False) -> str:
    mark, off = (line.mark, line.off) if line else ("", False)
    text = _spec_text(text)
    for tag, wanted in (("b", main or mark), ("i", off), ("s", mark == "removed")):
        text = f"<{tag}>{text}</{tag}>" if wanted else text
    return text


def _spec_text(text: str) -> str:
    """Escape text made of a spec's names. Its brackets stay, because they cannot form a link."""
    return _SYNTAX.sub(
        lambda found: found[0] if _BRACKETS.match(found[0]) else _entity(found), text
    )


def _text(text: str) -> str:
    """Mermaid finds `$$math$$` and `fa:fa-icons` even in entities, so an empty tag splits them."""
    return re.sub("(#36;|#58;)(?=#36;|fa)", r"\1<i></i>", _SYNTAX.sub(_entity, legible(text)))


def _entity(found: re.Match[str]) -> str:
    return f"#{ord(found[0])};"
