"""Splitting a local model's output. None of this needs torch."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsm_agent.conversation import arguments
from fsm_agent.providers.local.reply import ReplyParser
from fsm_agent.providers.model import ReasoningDelta, TextDelta

ONE = '{"name": "ls", "arguments": {"path": "a"}}'
LS = ("ls", '{"path": "a"}')


def read(pieces, form="tagged", *, cut=False, thinking=False):
    parser = ReplyParser(form, thinking=thinking)
    deltas = [delta for piece in pieces for delta in parser.feed(piece)]
    last, message = parser.finish(cut=cut)
    text, thought = (
        "".join(delta.text for delta in deltas + last if isinstance(delta, kind))
        for kind in (TextDelta, ReasoningDelta)
    )
    assert text == message.content
    assert len({call.id for call in message.tool_calls}) == len(message.tool_calls)
    return thought, text, [(call.name, call.arguments) for call in message.tool_calls]


@pytest.mark.parametrize(
    ("output", "text", "calls"),
    [
        ("a < b, <tool> <thin", "a < b, <tool> <thin", []),
        ("ends in <tool_c", "ends in <tool_c", []),
        ("Use the <tool_call> tag.", "Use the <tool_call> tag.", []),
        (f"<tool_call>{ONE}</tool_call>", "", [LS]),
        (f"<tool_call>[{ONE}, {ONE}]</tool_call>", "", [LS, LS]),
        (f"<tool_call>\n{ONE}\n</tool_call>\n<tool_call>{ONE}</tool_call>", "", [LS, LS]),
        (f"Looking.\n<tool_call>{ONE}</tool_call>Done.", "Looking.\nDone.", [LS]),
        (f"<tool_call>{ONE}", "", [LS]),
        (f"<tool_call>{ONE}<tool_call>{ONE}", "", [LS, LS]),
        ("<tool_call>[]</tool_call>", "", []),
        ('<tool_call>{"name": "now"}</tool_call>', "", [("now", "{}")]),
        ('<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}', "", [("f", '{"a": 1}')]),
        (
            '<tool_call>{"name": "w", "arguments": {"t": "\\"</tool_call>"}}</tool_call>',
            "",
            [("w", '{"t": "\\"</tool_call>"}')],
        ),
        (ONE, ONE, []),
    ],
)
def test_text_and_calls_whole_or_letter_by_letter(output, text, calls):
    assert read([output]) == read(list(output)) == ("", text, calls)


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ('{"name": "rm", "arguments": {"path": "a"}', "rm"),
        ('[{"name": "rm", "arguments": {"path": "a",}}]</tool_call>', "rm"),
        ('{"name": "rm", "arguments": {"path": "a}}</tool_call>', "rm"),
        ('{"name": "rm", "path": "a"}</tool_call>', "rm"),
        ('{"path": "a"}</tool_call>', "unnamed"),
        ("rm('a')</tool_call>", "unnamed"),
        pytest.param('{"name": "rm", "arguments": ' + "[" * 100_000, "rm", id="deep"),
        ("", "unnamed"),
    ],
)
def test_a_broken_call_is_never_repaired(body, name):
    _, text, [call] = read([f"<tool_call>{body}"])
    assert (text, call[0]) == ("", name)
    with pytest.raises(arguments.UnparseableError):
        arguments.parse(call[1])


def test_only_the_block_that_was_cut_is_unparseable():
    _, _, calls = read([f"<tool_call>{ONE}</tool_call><tool_call>{ONE}"], cut=True)
    assert calls == [LS, ("ls", f"<tool_call>{ONE}")]


@pytest.mark.parametrize(
    ("output", "calls"),
    [
        ('{"name": "ls", "parameters": {"path": "a"}}', [LS]),
        (f" [{ONE}, {ONE}]", [LS, LS]),
        ('{"name": "Ada"}', []),
        ("[a link](b)", []),
        (ONE[:-1], []),
    ],
)
def test_bare_json(output, calls):
    assert read(list(output), "bare") == ("", "" if calls else output, calls)


def test_without_tools_a_call_is_text():
    output = f"<tool_call>{ONE}</tool_call>"
    assert read(list(output), "none") == ("", output, [])


def test_reasoning_is_neither_text_nor_call():
    thought = f"Maybe <tool_call>{ONE}</tool_call>"
    assert read(list(f"\n<think>{thought}</think>\n\nNo.")) == (thought, "No.", [])
    assert read(list("hm</think>Yes."), thinking=True) == ("hm", "Yes.", [])
    assert read(list("<think>hm </th"), cut=True) == ("hm </th", "", [])


def test_text_streams_before_the_end():
    assert ReplyParser("tagged").feed("Hello <tool_") == [TextDelta("Hello")]


PARTS = ["<tool_call>", "</tool_call>", "<think>", "</think>", ONE, "<", "[", '"', " ", "\n", "é"]


@given(st.lists(st.sampled_from(PARTS)), st.sampled_from(["none", "tagged", "bare"]), st.booleans())
def test_the_pieces_make_no_difference(parts, form, cut):
    output = "".join(parts)
    assert read([output], form, cut=cut) == read(list(output), form, cut=cut)


def test_ids_differ_between_replies():
    ids = set()
    for _ in range(2):
        parser = ReplyParser("bare")
        parser.feed(ONE)
        ids.add(parser.finish(cut=False)[1].tool_calls[0].id)
    assert len(ids) == 2
