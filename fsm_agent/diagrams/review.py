"""Writes the review page: the agent, the result of verifying it, and then the loop."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path, PurePath

from attrs import frozen

from fsm_agent.diagrams import agent as about
from fsm_agent.diagrams.agent import AgentView, Change
from fsm_agent.diagrams.changes import ComparedRow, entries
from fsm_agent.diagrams.column import to_column
from fsm_agent.diagrams.figure import Figure, draw
from fsm_agent.diagrams.labels import LEGEND, superscript
from fsm_agent.diagrams.page import escape, page
from fsm_agent.diagrams.parts import Failure, callout, grid
from fsm_agent.diagrams.picture import change_note
from fsm_agent.diagrams.sketch import OVERVIEW_LEGEND, overview
from fsm_agent.diagrams.values import OFF, UNLIMITED, Values
from fsm_agent.spec.table import Spec, Vocabulary, Word
from fsm_agent.support.text import counted


@frozen(kw_only=True)
class Verdict:
    """What a verification found. `bounds` says what it covered, and `notes` are its caveats."""

    states: int
    properties: Sequence[str]
    bounds: Sequence[str]
    notes: Sequence[str]
    failures: Sequence[Failure]
    undecided: Sequence[Failure] = ()


def to_html(
    spec: Spec,
    values: Values,
    vocabulary: Vocabulary,
    verdict: Verdict,
    agent: AgentView,
    before: Spec | None = None,
    change: Change | None = None,
) -> str:
    """`before` is an older spec, and `change` compares the agent with an older one."""
    figure = draw(spec, values, before)
    sections = about.sections(agent, verdict.failures, verdict.undecided, change) | {
        "Limits": _limits(values, agent.model),
        "Verification": _verification(verdict),
        "The loop": _overview(spec, before),
        "Diagram": _diagram(figure),
        "Table": _table(entries(spec, before), figure, values, vocabulary),
        "Ignored and illegal": _event_grid(spec, vocabulary),
    }
    title = f"Review of {agent.name}"
    links = "".join(f'<a href="#{_anchor(name)}">{name}</a>' for name in sections)
    header = f"<header><h1>{escape(title)}</h1>{_badge(verdict, change)}<nav>{links}</nav></header>"
    body = [header, "<main>"]
    for name, content in sections.items():
        heading = '<h2 class="part">' if name == "The loop" else "<h2>"
        body.append(f'<section id="{_anchor(name)}">{heading}{name}</h2>\n{content}\n</section>')
    css = Path(__file__).with_name("review.css").read_text(encoding="utf-8")
    return page(title, "\n".join([*body, "</main>"]), css=css)


def _anchor(heading: str) -> str:
    return heading.lower().replace(" ", "-")


def _list(items: Iterable[str]) -> str:
    found = "".join(f"<li>{escape(item)}</li>" for item in items)
    return found and f"<ul>{found}</ul>"


def _badge(verdict: Verdict, change: Change | None) -> str:
    if verdict.failures:
        kind, text = "bad", counted(len(verdict.failures), "violation")
    elif verdict.undecided:
        kind, text = "bad", f"{counted(len(verdict.undecided), 'question')} not decided"
    else:
        kind, text = "warn" if verdict.notes else "good", "No violation within the bounds"
        text += f", with {counted(len(verdict.notes), 'caveat')}" if verdict.notes else ""
    badges = f'<a class="badge {kind}" href="#verification">{text}</a>'
    if change:
        kind, text = ("bad", "Allows more") if change.allows else ("good", "Allows no more")
        kind, text = (
            ("bad", "May allow more") if change.undecided and not change.allows else (kind, text)
        )
        badges += f'<a class="badge {kind}" href="#change">{text}</a>'
    return badges


def _overview(spec: Spec, before: Spec | None) -> str:
    changes = ""
    if before:
        note = change_note(spec, before)
        changes = f'<div id="changes"><h3>{escape(note.title)}</h3>{_list(note.items)}</div>'
    return (
        f'<div class="beside">{to_column(overview(spec), "An overview of the loop")}<div>'
        f"<p>The machine that runs the agent is <code>{escape(PurePath(spec.place).name)}</code>. "
        "A run starts at the dot, and goes round the blue states.</p>"
        f'<p class="muted">{OVERVIEW_LEGEND} The diagram below has every row.</p>'
        f"{changes}</div></div>"
    )


def _diagram(figure: Figure) -> str:
    return (
        f'<div class="wide">{figure.svg}</div>\n<p class="muted">{escape(LEGEND)} '
        "A run starts at the dot, and the main cycle is blue. A row inside a state stays there. "
        "A row in italics is switched off by the limits. Point at a row to see all of it.</p>"
    )


def _limits(values: Values, model: str) -> str:
    cells = (
        f'<div class="{"warn" if value in (UNLIMITED, OFF) else ""}">'
        f"<dt>{escape(label)}</dt><dd>{escape(value)}</dd></div>"
        for label, value in (("Model", model), *values.settings)
    )
    return f"<dl>{''.join(cells)}</dl>"


def _verification(verdict: Verdict) -> str:
    parts = [
        f"<p>{counted(len(verdict.failures), 'violation')} in {counted(verdict.states, 'state')} "
        "of the real code. What is covered is listed below.</p>",
        *(f'<p class="callout warn">{escape(note)}</p>' for note in verdict.notes),
    ]
    parts += [callout(each, "bad") for each in verdict.failures]
    parts += [callout(each, "warn") for each in verdict.undecided]
    # A violation ends the search and a note may limit a property, so then none is shown as good.
    kinds = dict.fromkeys(verdict.properties, "" if verdict.failures or verdict.notes else "good")
    kinds |= {each.property: "warn" for each in verdict.undecided}
    kinds |= {failure.property: "bad" for failure in verdict.failures}
    badges = (f'<span class="badge {kind}">{escape(name)}</span>' for name, kind in kinds.items())
    parts.append(f"<h3>Properties</h3><p>{' '.join(badges)}</p><h3>Covered</h3>")
    return "\n".join([*parts, _list(verdict.bounds)])


def _table(
    table: Sequence[ComparedRow], figure: Figure, values: Values, vocabulary: Vocabulary
) -> str:
    rows = []
    for (line, entry), group in groupby(table, lambda each: (each.row.line, each.without_source)):
        row, gone = entry.row, "removed" in entry.marks
        sources = ", ".join(
            f'<a href="#{figure.rows[each.row]}">{escape(each.row.source)}</a>' for each in group
        )
        change = " and ".join(entry.marks) + (entry.was and f", was {entry.was}")
        cells = (
            "" if gone else str(line),
            sources + (change and f"<strong>{escape(change)}</strong>"),
            f"<code>{escape(values.label(row.event))}</code>{superscript(entry.rank)}",
            _words(row.guards, vocabulary.guards, values),
            escape(row.target) if row.target else '<span class="muted">stays</span>',
            _words(row.actions, vocabulary.actions, values),
        )
        mark = entry.marks[0] if entry.marks else ""
        rows.append((mark, cells))
    return (
        '<p class="muted">In the order of the file. The first row that matches wins. '
        "Follow a state's link to light its row in the diagram.</p>"
        + grid(("Line", "From", "Event", "When", "To", "Does"), rows)
    )


def _words(names: Iterable[str], words: Mapping[str, Word], values: Values) -> str:
    return "".join(
        f"<div><code>{escape(values.label(name))}</code> "
        f'<span class="muted">{escape(words[name].meaning)}</span></div>'
        for name in names
    )


def _event_grid(spec: Spec, vocabulary: Vocabulary) -> str:
    counts = Counter((row.source, row.event) for row in spec.rows)

    def cell(pair: tuple[str, str]) -> str:
        declared = "ignored" if pair in spec.ignored else "illegal" if pair in spec.illegal else ""
        if counts[pair]:
            rest = declared and f", else {declared}"
            return f'<td class="taken">{counted(counts[pair], "row")}{rest}</td>'
        return f'<td class="{declared or "undeclared"}">{declared or "undeclared"}</td>'

    rows = (
        f'<tr><th scope="row"><code>{escape(event)}</code></th>'
        f"{''.join(cell((state, event)) for state in spec.states)}</tr>"
        for event in vocabulary.events
    )
    return (
        '<p class="muted">What becomes of an event that no row takes. An ignored one changes '
        "nothing; nor does a late result, in any state. An illegal one raises an error that names "
        "the state and the event.</p>" + _grid(("Event", *spec.states), rows)
    )


def _grid(headings: Iterable[str], rows: Iterable[str]) -> str:
    head = "".join(f'<th scope="col">{escape(heading)}</th>' for heading in headings)
    body = "\n".join(rows)
    table = f"<table><thead><tr>{head}</tr></thead>\n<tbody>{body}</tbody></table>"
    return f'<div class="wide">{table}</div>'
