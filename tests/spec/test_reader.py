import pytest

from fsm_agent.core.machine import VOCABULARY, load_machine
from fsm_agent.errors import SpecError
from fsm_agent.spec.reader import parse_spec, read_spec
from fsm_agent.spec.table import Row

SMALL = """\
initial: Ready
states: [Ready, Busy, Terminated]
transitions:
  - {from: [Ready, Busy], event: [cancel, stop], to: Terminated, do: finish_cancelled}
  - from: Ready
    event: next
    when: [tokens_spent]
ignored:
  - {from: Terminated, event: [next, steer]}
illegal:
  - {from: Ready, event: replied}
"""


def parse(text):
    return parse_spec(text, "mine.yaml", VOCABULARY)


def test_lists_of_states_and_events_give_a_row_each():
    spec = parse(SMALL)
    assert [(row.source, row.event, row.line) for row in spec.rows] == [
        ("Ready", "cancel", 4),
        ("Busy", "cancel", 4),
        ("Ready", "stop", 4),
        ("Busy", "stop", 4),
        ("Ready", "next", 5),
    ]
    assert str(spec.rows[0]) == "Ready: cancel -> Terminated / finish_cancelled"
    assert spec.rows[-1] == Row("Ready", "next", ("tokens_spent",))
    assert spec.ignored == {("Terminated", "next"), ("Terminated", "steer")}
    assert spec.illegal == {("Ready", "replied")}


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("tokens_spent", "token_spent", 7, "no guard 'token_spent'. Did you mean 'tokens_spent'"),
        ("finish_cancelled", "os.system", 4, "no action 'os.system'"),
        ("event: next", "event: nxet", 6, "Did you mean 'next'"),
        ("to: Terminated", "to: terminated", 4, "Did you mean 'Terminated'"),
        ("to: Terminated", "to: [Busy, Ready]", 4, "takes one state, not a list"),
        ("initial: Ready", "initial: Start", 1, "no state 'Start'"),
        ("    when:", "    wehn:", 7, "no key 'wehn'. Did you mean 'when'"),
        ("    event: next\n", "    on: next\n", 6, "no key 'on'"),
        ("    event: next\n", "", 5, "a row needs 'event'"),
        ("tokens_spent", "can_retry", 7, "fits only the event 'failed'"),
        ("tokens_spent", "true", 7, "no guard 'True'"),
        ("[tokens_spent]", "{a: 1}", 7, "no guard"),
        ("Busy, Terminated]", "Busy, Done]", 2, "must include 'Terminated'"),
        ("Busy, Terminated]", "Busy, Busy]", 2, "listed twice"),
        ("Busy, Terminated]", "'<b>', Terminated]", 2, "a state's name is"),
        ("[Ready, Busy, Terminated]", "Ready", 2, "must be a list"),
        ("Ready, event: replied", "Terminated, event: next", 10, "both ignored and illegal"),
        ("initial:", "version: 2\ninitial:", 1, "Upgrade"),
        ("tokens_spent]", "!!python/name:os.system '']", 7, "is not allowed here"),
        ("  - from: Ready", "  - just text\n  - from: Ready", 5, "a row must be a mapping"),
    ],
)
def test_a_mistake_gets_its_line_and_its_cause(old, new, line, cause):
    assert old in SMALL
    with pytest.raises(SpecError, match=rf"^mine\.yaml, line {line}: .*{cause}"):
        parse(SMALL.replace(old, new))


def test_a_version_in_quotes_is_the_same_version():
    assert parse(f'version: "1"\n{SMALL}') == parse(SMALL)


@pytest.mark.parametrize("text", ["", "# nothing\n", "[]", "text"])
def test_what_is_no_spec_is_refused(text):
    with pytest.raises(SpecError, match="line 1: a spec must be a mapping"):
        parse(text)


def test_the_limits_of_size():
    states = ", ".join(f"S{n}" for n in range(61))
    wide = SMALL.replace("Busy, Terminated]", f"Busy, Terminated, {states}]")
    assert len(parse(wide).states) == 64
    with pytest.raises(SpecError, match="at most 64 states"):
        parse(wide.replace("S0,", "S0, Extra,"))
    with pytest.raises(SpecError, match="at most 2,000 rows"):
        parse(
            wide.replace("ignored:", f"  - {{from: [{states}], event: next}}\n" * 40 + "ignored:")
        )


def test_one_row_cannot_expand_without_bound():
    many = f"  - {{from: [{'Ready, ' * 20_000}], event: [{'next, ' * 20_000}]}}\nignored:"
    with pytest.raises(SpecError, match="at most 2,000 rows"):
        parse(SMALL.replace("ignored:", many))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    bundled = load_machine().spec
    path = tmp_path / "spec.yaml"
    path.write_bytes(bundled.text.replace("\n", newline).encode(encoding))
    spec = read_spec(path, VOCABULARY)
    assert spec == bundled
    assert [row.line for row in spec.rows] == [row.line for row in bundled.rows]


def test_a_file_that_cannot_be_read(tmp_path):
    with pytest.raises(SpecError, match=r"missing\.yaml: cannot be read"):
        read_spec(tmp_path / "missing.yaml", VOCABULARY)
    with pytest.raises(SpecError, match="no file can have this name"):
        read_spec("a\0b", VOCABULARY)
    (tmp_path / "huge.yaml").write_text("#" * (1 << 20) + "\n")
    with pytest.raises(SpecError, match="larger than the limit"):
        read_spec(tmp_path / "huge.yaml", VOCABULARY)
