"""Specs and settings that are hard to draw."""

from attrs import evolve
from hypothesis import strategies as st

from fsm_agent.core.machine import VOCABULARY, load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.diagrams.values import Values
from fsm_agent.spec.reader import parse_spec
from fsm_agent.spec.table import Row, Spec
from fsm_agent.support.text import printable

BUNDLED = load_machine().spec

HOSTILE = [
    '<script>alert("x")</script><img src=x onerror=alert(1)>',
    'it\'s "quoted" & #35; &amp; a:b;c %% {d} --> [*] `e` **f** _g_ [h](i) $$j$$ fa:fa-user',
    '%%{init: {"theme": "dark"}}%% direction LR end note </font>> ]; \\N \\G \\l \\',
    "two\nlines \x1b[31m \u202e \ud800 \uffff 日本語",
]

KEYWORDS = [
    *("state", "end", "note", "node", "graph", "edge", "digraph", "subgraph", "strict", "as"),
    *("State", "End", "Note", "Class", "classDef", "Style", "Click", "Default", "Scale", "root"),
    *("Redirection", "TB", "LR", "constructor", "stateDiagram", "AccTitle", "Trailing_", "A__b__"),
]

# What a picture of `rewired()` against the bundled spec must say.
REWIRED = [
    "Cooling (added)",
    "ADDED next",
    "REMOVED replied [output_cut]",
    "CHANGED retry_due (was to Ready)",
    "REORDERED replied³ [model_refused]",
]


def squeezed(text):
    """Text as it is shown, wherever its lines were broken."""
    return "".join(printable(text).replace("\uffff", "\ufffd").split())


def values_of(settings=None):
    settings = settings or Settings()
    return Values.of(settings.to_dict(), settings.policies)


def edited(*changes, place="mine.yaml"):
    """The bundled spec, with each pair's first text replaced by its second."""
    text = BUNDLED.text
    for old, new in changes:
        assert old in text, old
        text = text.replace(old, new, 1)
    return parse_spec(text, place, VOCABULARY)


def small(states, *rows, place="small.yaml"):
    table = "".join(f"  - {{{row}}}\n" for row in rows)
    text = f"initial: {states[0]}\nstates: [{', '.join(states)}]\ntransitions:\n{table}"
    return parse_spec(text, place, VOCABULARY)


def keywords():
    """A ring of states whose names mean something to Mermaid or to DOT."""
    pairs = zip(KEYWORDS, KEYWORDS[1:] + KEYWORDS[:1], strict=True)
    rows = [f"from: {source}, event: next, to: {target}" for source, target in pairs]
    rows += [f"from: {name}, event: cancel, to: Terminated" for name in KEYWORDS[:3]]
    rows += [f"from: [{', '.join(KEYWORDS)}], event: stop, to: end", "from: note, event: steer"]
    return small([*KEYWORDS, "Terminated"], *rows)


def rewired(place="mine.yaml"):
    """The bundled spec with a state more, and a row added, removed, changed and reordered."""
    rows = {line.strip(): line for line in BUNDLED.text.splitlines(keepends=True)}
    cut, refused, calls = (
        next(line for text, line in rows.items() if f"when: [{guard}]" in text)
        for guard in ("output_cut", "model_refused", "has_calls")
    )
    return edited(
        ("  - Terminated\n", "  - Cooling\n  - Terminated\n"),
        (cut, ""),
        (refused, ""),
        (calls, calls + refused + "  - {from: Cooling, event: next, to: Ready}\n"),
        ("event: retry_due, to: Ready", "event: retry_due, to: Cooling"),
        ("  - {from: Paused, event: deadline}\n", ""),
        place=place,
    )


def hostile_values():
    policies = [{"tool": text, "at_most": 1} for text in HOSTILE]
    policies.append({"tool": "bash", "argument": "command", "deny": [".*rm -rf.*", "<b>\\d+</b>"]})
    return values_of(Settings(policies=policies))


@st.composite
def tables(draw):
    """Any wiring of a few states, however senseless."""
    states = [*"ABCDEF"[: draw(st.integers(0, 6))], "Terminated"]
    row = st.builds(
        Row,
        st.sampled_from(states),
        st.sampled_from(["next", "replied", "cancel"]),
        st.sampled_from([(), ("has_calls",), ("stop_due", "all_answered")]),
        st.sampled_from([None, *states]),
        st.sampled_from([(), ("call_model",), ("run_tools",)]),
    )
    rows = draw(st.lists(row, min_size=1, max_size=30))
    rows += [
        evolve(each, source=state) for each in rows[: draw(st.integers(0, 2))] for state in states
    ]
    return Spec(draw(st.sampled_from(states)), tuple(states), tuple(rows), frozenset(), frozenset())
