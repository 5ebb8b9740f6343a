import gzip
import json

import pytest

from fsm_agent.conversation.runaway import is_runaway, next_look
from tests import needs

PARAGRAPH = "".join(f"Step {n} is to look at the file again. " for n in range(60)) + "\n\n"


def is_cut(text):
    size = 0
    while (size := next_look(size) + 7) < len(text):
        if is_runaway(text[:size]):
            return True
    return is_runaway(text)


@pytest.mark.parametrize(
    "unit",
    [
        "Let me check it once more. ",
        "Wait.\n",
        "more items ",
        "I should call `read(path)` now\n",
        "So x = 5, but let me check that again.\n",
        "- Check the file\n- Fix the bug\n",
        "Let me try this:\n```python\nx = 1\n```\n",
        "让我再检查一下。",
        '<tool_call>{"name": "ls"}</tool_call>\n',
        "!",
        "\n",
        pytest.param(PARAGRAPH, id="paragraph"),
    ],
)
def test_a_loop_is_cut(unit):
    assert is_cut("I see.\n```\ncode\n```\n" + unit * (16_000 // len(unit)))


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("", "| no data here | 0 |\n"),
        ("| a |\n|", "-"),
        ("", "no data\tnone\n"),
        ("", "not known   none   none\n"),
        ("", "Ann Lee,none,0\n"),
        ("", "0 0 0 0\n"),
        ("", "0, "),
        ("", "A"),
        ("```\n", "This line is in a file.\n"),
        ("~~~text\n", "This line is in a file.\n"),
        ("", 'print("This is the same line again.")\n'),
        ("", "    move the thing\n"),
        ("", "x = x + 1\n"),
        ("", "<td>no data</td>"),
        ('["', 'no data", "'),
        ('It is: ["', 'no data", "'),
    ],
)
def test_tables_code_and_data_are_not(start, unit):
    assert not is_cut(start + unit * (30_000 // len(unit)))


def test_a_single_word_is_cut_later():
    assert (is_cut("items " * 16_000), is_cut("items " * 24_000)) == (False, True)


def test_a_refrain_and_a_list_are_not():
    assert not is_cut("I will not talk in class.\n" * 100)
    assert not is_cut("".join(f"{n}. The check has passed.\n" for n in range(2_000)))


def test_no_reply_of_the_corpus_is_cut():
    with gzip.open(needs.shared("transcripts/corpus.jsonl.gz")) as lines:
        messages = [each for line in lines for each in json.loads(line)["messages"]]
    replies = [x["content"] for x in messages if x["role"] == "assistant" and x.get("content")]
    assert len(replies) > 1_000
    assert [each[-200:] for each in replies if is_cut(each)] == []
