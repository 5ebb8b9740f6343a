import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fsm_agent.errors import InputError
from fsm_agent.support import located_yaml


def parse(text):
    return located_yaml.parse(text, "file", InputError)


def test_keys_and_items_remember_their_lines():
    data = parse("# top\na: 1\nb:\n  - x\n\n  - {c: null}\n")
    assert data == {"a": 1, "b": ["x", {"c": None}]}
    assert (data.line, data.lines, data["b"].lines) == (2, {"a": 2, "b": 3}, [4, 6])


def test_keys_and_dates_stay_text():
    assert parse("on: on\n1: 2020-01-02") == {"on": True, "1": "2020-01-02"}


def test_a_merge_gives_way_to_own_keys_and_to_earlier_mappings():
    data = parse("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {<<: [*a, *b], x: 3}")
    assert data["c"] == {"x": 3, "y": 1, "z": 2}
    assert data["c"].lines == {"x": 3, "y": 1, "z": 2}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\na: 2", "line 2: 'a' is also set on line 1"),
        ("a: [1,\nb: 2\n", "not valid YAML.*from line 1"),
        ("a:\n\tb: 1", "line 2: this is not valid YAML"),
        ("a: 1\n---\nb: 2", "line 2: this is not valid YAML"),
        ("a: *nowhere", "line 1: this is not valid YAML"),
        ("a: 1\nb: \x00", "line 2: this is not text"),
        ("a: !!python/object/apply:os.getcwd []", "is not allowed here"),
        ("a: !!set {x}", "is not allowed here"),
        ("a: !!int ten", "not a valid int"),
        ("a: " + "9" * 5_000, "not a valid int"),
        ("[1]: 2", "a key must be plain text"),
        ("a: {<<: 1}", "only mappings can be merged"),
        ("[" * 40 + "]" * 40, "nested more than 32"),
        ("[" * 100_000, "nest"),
        ("a: &a [*a]", "nested more than 32"),
        (f"a: &a {'k' * 100_000}\nb: [{'{*a : 1},' * 50}]", "over 4,000,000 characters"),
        (BOMB, "more than 50,000 values"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_bad_yaml_gets_its_line_and_its_cause(text, message):
    with pytest.raises(InputError, match=f"^file, .*{message}"):
        parse(text)


@pytest.fixture(params=["CSafeLoader", "SafeLoader"])
def either_loader(request, monkeypatch):
    monkeypatch.setattr(located_yaml, "_Loader", getattr(yaml, request.param, yaml.SafeLoader))


@pytest.mark.usefixtures("either_loader")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n\tb: 1", "line 2: .* tab "),
        ("# a\tb\na:\n  b: 1\n\tc: 2\n\td: 3", "line 4: .* tab "),
        ("a:\n  -\tb", "line 2: .* tab "),
        ("a: é😀\nb:\n\tc: 1", "line 3: .* tab "),
        ("a:\n\xa0\xa0b: 1", "line 2: .*no-break space"),
        ("a:\n  b: 1\n \xa0c: 2", "line 3: .*no-break space"),
        ("a:\xa01\nb: 2", "line 1: .*no-break space"),
        ("a: x\xa0y\nb:\xa02\nc: 3", "line 2: .*no-break space"),
        ("a:\n  b:\xa02", "line 2: .*no-break space"),
        ("a:\n  -\xa0x", "line 2: .*no-break space"),
        ("a: 1\n\xa0\nb: 2", "line 2: .*no-break space"),
        ("a: [x,\u202fy]", "line 1: .*narrow no-break space"),
        ("a: 1\xa0\nb: 2", "line 1: .*no-break space"),
        ("a: 'x'\xa0# c", "line 1: .*no-break space"),
        ("a: 1\n\u200bb: 2", "line 2: .*zero width space"),
        ("a: 'x\ty\xa0'\nb: [1,\nc: 2\n", "line 4: (?!.*invisible)"),
        ("a: |\n  \xa0x\n  y\nb: }", "line 4: (?!.*invisible)"),
        ("a: ééééééééé\nb: \x00\n\n\n\n", "line 2: this is not text"),
    ],
    ids=ascii,
)
def test_an_invisible_character_is_named_if_it_is_the_cause(text, message):
    with pytest.raises(InputError, match=f"^file, {message}"):
        parse(text)


def test_odd_spaces_inside_text_are_kept():
    text = "a: Prêt\xa0? 10\xa0km #\xa0x\nb: '\xa0\t'\nc: |\n  \xa0x\n"
    assert parse(text) == {"a": "Prêt\xa0? 10\xa0km", "b": "\xa0\t", "c": "\xa0x\n"}


words = st.text("ab1 :#-'\"\né", max_size=5)
plain_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=10,
)


@given(plain_data)
def test_it_reads_what_yaml_writes(data):
    assert parse(yaml.safe_dump(data)) == data


@given(st.text("a1 :-[]{},&*!?|>'\"%@\n\t<\xa0", max_size=20))
def test_any_text_is_read_or_refused_with_a_line(text):
    try:
        parse(text)
    except InputError as error:
        assert str(error).startswith("file, line ")


def test_a_second_merge_keeps_the_first_and_a_clock_time_is_text():
    text = "<<: {a: 1, b: 1}\n<<: {b: 2}\nc: 1:30"
    assert located_yaml.parse(text, "f", InputError) == {"a": 1, "b": 2, "c": "1:30"}
