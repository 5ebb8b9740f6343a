"""The part of the review page that is about the user's agent."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from attrs import field, frozen

from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import Rule, matches
from fsm_agent.diagrams import sentences, sketch
from fsm_agent.diagrams.column import to_column
from fsm_agent.diagrams.page import escape
from fsm_agent.diagrams.parts import Failure, callout, grid

_NO = '<span class="muted">no</span>'


class ToolView(Protocol):
    @property
    def approval(self) -> bool: ...
    @property
    def idempotent(self) -> bool: ...
    @property
    def once(self) -> bool: ...
    @property
    def source(self) -> str: ...
    @property
    def stands_for(self) -> str: ...
    @property
    def reaches(self) -> tuple[str, ...]: ...


@frozen(kw_only=True)
class AgentView:
    """`loaded` names the tools whose options are known."""

    name: str
    model: str
    book: Rulebook = field(factory=Rulebook)
    policies: Sequence[str] = ()
    tools: Mapping[str, ToolView] = field(factory=dict)
    loaded: Sequence[str] = ()


@frozen(kw_only=True)
class Change:
    """What an agent allows and forbids that the `old` one did not. `notes` are not searched."""

    old: AgentView
    allows: Sequence[Failure] = ()
    forbids: Sequence[Failure] = ()
    undecided: Sequence[Failure] = ()
    notes: Sequence[str] = ()


def sections(
    agent: AgentView,
    failures: Sequence[Failure],
    undecided: Sequence[Failure],
    change: Change | None,
) -> dict[str, str]:
    book, old = agent.book, change.old if change else agent
    found = {"Change": _change(change)} if change else {}
    found["Phases"] = _phases(book, old.book)
    found["Tools"] = _tools(agent, old, change, failures)
    found["Rules"] = _compared(dict(_rules(book)), dict(_rules(old.book))) or _none()
    if agent.policies or old.policies:
        new, before = ({x: ("", escape(x)) for x in each.policies} for each in (agent, old))
        found["Policies"] = _compared(new, before)
    found["Assertions"] = _assertions(book, old.book, failures, undecided) or _none()
    return found


def _none() -> str:
    return '<p class="muted">None are configured.</p>'


def _prose(sentence: str) -> str:
    parts = map(escape, sentence.split(sentences.CODE))
    return "".join(f"<code>{each}</code>" if at % 2 else each for at, each in enumerate(parts))


def _badge(text: str, kind: str) -> str:
    return f' <span class="badge {kind}">{text}</span>'


def _change(change: Change) -> str:
    parts = [f"<p>Compared with <code>{escape(change.old.name)}</code>, for every model.</p>"]
    for title, kind, found in (
        ("allows", "bad", change.allows),
        ("forbids", "good", change.forbids),
    ):
        nothing = "Nothing that could be decided." if change.undecided else "Nothing."
        listed = "".join(callout(each, kind, folded=True) for each in found)
        parts.append(f'<h3>What it newly {title}</h3><div id="{title}">')
        parts.append(f"{listed or f'<p>{nothing}</p>'}</div>")
    parts += [callout(each, "warn") for each in change.undecided]
    return "\n".join(parts + [f'<p class="callout warn">{escape(x)}</p>' for x in change.notes])


def _phases(book: Rulebook, old: Rulebook) -> str:
    if not (book.phases or old.phases):
        return '<p class="muted">The agent has no phases, so all its tools are always on offer.</p>'

    def told(book: Rulebook) -> dict[str, tuple[str, str]]:
        return {k: (k, escape(x.instructions)) for k, x in book.phases.items() if x.instructions}

    figure = to_column(sketch.phases(book, old), "The phases of the agent")
    instructions = _compared(told(book), told(old))
    return (
        f'<div class="beside">{figure}<div><p class="muted">A conversation starts at the dot. Each '
        f"phase lists its tools.</p>{instructions and '<h3>Instructions</h3>'}{instructions}"
        "</div></div>"
    )


def _tools(
    agent: AgentView, old: AgentView, change: Change | None, failures: Sequence[Failure]
) -> str:
    marks = [
        ("can never be called", "bad", [x for x in failures if x.property == "impossible_tool"])
    ]
    if change:
        marks += [
            ("allows more", "bad", [*change.allows]),
            ("allows less", "good", [*change.forbids]),
        ]
    rows = []
    for name in {**agent.tools, **old.tools}:
        owner = agent if name in agent.tools else old
        mark = "removed" if owner is not agent else "" if name in old.tools else "added"
        tool = owner.tools[name]
        title = f"<code>{escape(tool.stands_for or name)}</code>" + (mark and _badge(mark, mark))
        title += "".join(_badge(*x[:2]) for x in marks if any(y.subject == name for y in x[2]))
        rows.append((mark, [title, *_cells(owner, name, tool)]))
    headings = ("Tool", "Needs approval", "Phases", "Idempotent", "From")
    return grid(headings, rows) if rows else '<p class="muted">None are listed or named.</p>'


def _cells(agent: AgentView, name: str, tool: ToolView) -> Iterator[str]:
    book, is_known = agent.book, name in agent.loaded or name in agent.book.choices
    asking = (x for x in book.rules if x.otherwise == "ask" and matches(x.tool, name))
    conditions = ["always"] if tool.approval else map(sentences.condition, asking)
    unasked = _NO if is_known or tool.source else '<span class="muted">not by this file</span>'
    yield "".join(f"<div>{_prose(each)}</div>" for each in conditions) or unasked
    offering = [x for at, x in enumerate(book.phase_names) if book.offers(at, name)]
    yield "all" if len(offering) == len(book.phases) else escape(", ".join(offering) or "none")
    repeats = ("yes" if tool.idempotent else _NO) + ", and repeats no success" * tool.once
    yield repeats if is_known or tool.source else '<span class="muted">not known</span>'
    if tool.source:
        yield f"the server {escape(tool.source)}"
    elif tool.reaches:
        yield _prose(f"a sub-agent, which may call {sentences.tools(tool.reaches)}")
    elif name in book.choices:
        yield "a choice of phase"
    else:
        yield "the program" if is_known else '<span class="muted">only named here</span>'


def _rules(book: Rulebook) -> Iterator[tuple[str, tuple[str, str]]]:
    for rule in book.rules:
        yield f"rule {rule.name}", (rule.name, _prose(sentences.rule(rule)))
    for name, memory in book.remember.items():
        yield f"memory {name}", (f"The memory {name}", _prose(sentences.memory(memory)))
    for pattern, test in book.failed_when.items():
        yield f"failure {pattern}", ("Failure", _prose(sentences.failure(pattern, test)))


def _assertions(
    book: Rulebook, old: Rulebook, failures: Iterable[Failure], undecided: Iterable[Failure]
) -> str:
    def claims(rules: Iterable[Rule]) -> dict[str, tuple[str, str]]:
        return {x.name: (x.name, _prose(sentences.rule(x, is_assertion=True))) for x in rules}

    verdicts = {each.name: _badge("holds for every model", "good") for each in book.assertions}
    for each in (each for each in undecided if each.property == "assertion"):
        verdicts[each.subject] = _badge("not decided", "warn")
    for each in (each for each in failures if each.property == "assertion"):
        verdicts[each.subject] = _badge("broken", "bad") + callout(each, "bad")
    return _compared(claims(book.assertions), claims(old.assertions), verdicts)


def _compared(
    new: Mapping[str, tuple[str, str]],
    old: Mapping[str, tuple[str, str]],
    after: Mapping[str, str] = {},
) -> str:
    """A list of titles, each with its HTML, in which what differs from `old` is marked."""
    items = []
    for key, (title, text) in {**new, **{k: x for k, x in old.items() if k not in new}}.items():
        mark = "removed" if key not in new else "added" if key not in old else ""
        if not mark and old[key] != new[key]:
            mark, text = "changed", f'{text}<div class="muted">Was: {old[key][1]}</div>'
        head = (title and f"<b>{escape(title)}</b>") + (mark and _badge(mark, mark))
        items.append(f'<li class="{mark}">{head}<div>{text}</div>{after.get(key, "")}</li>')
    return f'<ul class="items">{"".join(items)}</ul>' if items else ""
