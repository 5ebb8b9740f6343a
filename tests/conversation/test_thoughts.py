import pytest

from fsm_agent.conversation.thoughts import Thoughts, without_thoughts


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("\n<think>hm</think>\n\nYes.", "Yes."),
        ("<THINKING>h</THINKING> <thought>m</thought>Yes.", "Yes."),
        ("[THINK]hm[/THINK]Yes.", "Yes."),
        ("◁think▷hm◁/think▷Yes.", "Yes."),
        ("<|channel>thoughthm<channel|>Yes.", "Yes."),
        (
            "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>A",
            "A",
        ),
        ("<think>hm</think>It ends with </think>.", "It ends with </think>."),
        ("<think>hm", ""),
    ],
)
def test_a_thought_whole_or_letter_by_letter(reply, text):
    for pieces in ([reply], reply):
        thoughts = Thoughts()
        parts = [*map(thoughts.feed, pieces), thoughts.rest()]
        assert ["".join(each) for each in zip(*parts, strict=True)] == ["hm", text]
    assert without_thoughts(reply) == (text, "")


@pytest.mark.parametrize("thought", ["It's 6 by 7.\n", "hm", "Is it? Yes. ", 'He said "go\n'])
def test_only_the_closing_tag(thought):
    assert without_thoughts(f"{thought}</think>\n\nYes.") == ("Yes.", thought)


@pytest.mark.parametrize(
    "reply",
    [
        "  <thin ice> is a sign",
        "<th",
        "It ends with </think> as a rule.",
        "It ends with `</think>`.",
        "It writes:\n```\nhm\n</think>\n```",
        "It writes <think>hm</think> first.",
        '{"tag": "hm</think>"}',
    ],
)
def test_a_mention_is_kept(reply):
    assert without_thoughts(reply) == (reply, "")
