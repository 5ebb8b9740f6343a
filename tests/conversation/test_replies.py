import pytest

from fsm_agent.conversation.replies import is_call_as_text

CALL = '{"name": "read", "arguments": {"path": "a"}}'


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}, {CALL}]",
        f"```json\n{CALL}\n```",
        f"<tool_call>{CALL}</tool_call>\n",
        '<tool_call>[{"name": "re',
        f'{{"tool_calls": [{{"function": {CALL}}}]}}',
        '<function=read>{"path": "a"}</function>',
        f"[TOOL_CALLS] [{CALL}]",
        'read(path="a")',
    ],
)
def test_a_call_written_as_text(text):
    assert is_call_as_text(text, {"read"})
    assert not is_call_as_text(text, set())


@pytest.mark.parametrize(
    "text",
    [
        f"You would send {CALL}",
        f"<tool_call>{CALL}</tool_call> is the format that it uses.",
        '{"name": "read"}',
        '{"name": "Ann", "arguments": 3}',
        '{"name": ["read"], "arguments": 3}',
        'print("a")',
        "read(a) failed, so I gave up (sorry)",
        "[]",
        "[" * 5_000,
    ],
)
def test_an_answer_that_only_looks_like_one(text):
    assert not is_call_as_text(text, {"read"})
