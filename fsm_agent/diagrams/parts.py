"""The pieces of HTML that both halves of the review page use."""

from collections.abc import Iterable, Sequence

from attrs import frozen

from fsm_agent.diagrams.page import escape


@frozen
class Failure:
    property: str
    message: str
    trace: str
    subject: str = ""


def callout(failure: Failure, kind: str, *, folded: bool = False) -> str:
    """A finding with its trace. A `folded` one shows its steps on demand."""
    text, trace = escape(failure.message), failure.trace and f"<pre>{escape(failure.trace)}</pre>"
    if folded:
        return f'<details class="callout {kind}"><summary>{text}</summary>{trace}</details>'
    text = f"<strong>{escape(failure.property)}</strong>: {text}"
    return f'<div class="callout {kind}">{text}{trace}</div>'


def grid(headings: Sequence[str], rows: Iterable[tuple[str, Iterable[str]]]) -> str:
    """Each row is a class and its cells. On a phone a row is a card, whose cells have labels."""
    head = "".join(f'<th scope="col">{escape(heading)}</th>' for heading in headings)
    lines = []
    for mark, cells in rows:
        pairs = zip(headings, cells, strict=True)
        row = "".join(f'<td data-label="{escape(k)}"><div>{cell}</div></td>' for k, cell in pairs)
        lines.append(f'<tr class="{mark}">{row}</tr>')
    body = "\n".join(lines)
    table = f'<table class="cards"><thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table>'
    return f'<div class="wide">{table}</div>'
