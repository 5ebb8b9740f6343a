# ruff: noqa: RUF001
import json

import pytest

from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.conversation.names import bare_name
from fsm_agent.conversation.replies import calls_as_text, is_echo

GIVEN = '{"path": "a"}'
CALL = f'{{"name": "read", "arguments": {GIVEN}}}'
TAGGED = f"<tool_call>{CALL}</tool_call>"
DEEPSEEK = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"


@pytest.mark.parametrize(
    "prose", ["", "I'll read the user's \"a\" with `read`.", "Let me see how it reads:"]
)
@pytest.mark.parametrize(
    "text",
    [
        TAGGED,
        f"<tool_call>\n{CALL}",
        f"<tool_call>\n```json\n{CALL}\n```\n</tool_call>",
        "<tool_call>{'name': 'read', 'arguments': {'path': 'a'}}</tool_call>",
        f"[TOOL_CALLS] [{CALL}]",
        f"[TOOL_CALLS]read[ARGS]{GIVEN}",
        f"[TOOL_CALLS]read{GIVEN}",
        f'<|python_tag|>{{"name": "read", "parameters": {GIVEN}}}<|eom_id|>',
        f"<|tool_call|>[{CALL}]",
        f"<TOOLCALL>[{CALL}]</TOOLCALL>",
        f"functools[{CALL}]",
        f"<|action_start|><|plugin|>\n{CALL}<|action_end|>",
        f'<|START_ACTION|>[{{"tool_name": "read", "parameters": {GIVEN}}}]<|END_ACTION|>',
        f"<function=read>{GIVEN}</function>",
        "<tool_call>\n<function=read>\n<parameter=path>\na\n</parameter>\n</function>\n</tool_call>",
        "<function=read><parameter=path>a</parameter></function>\n</tool_call>",
        '<minimax:tool_call><invoke name="read"><parameter name="path">a</parameter></invoke>'
        "</minimax:tool_call>",
        '<｜DSML｜function_calls><｜DSML｜invoke name="read"><｜DSML｜parameter name="path" '
        'string="true">a</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜function_calls>',
        "<tool_call>read\n<arg_key>path</arg_key>\n<arg_value>a</arg_value>\n</tool_call>",
        DEEPSEEK.format(f"function<｜tool▁sep｜>read\n```json\n{GIVEN}\n```"),
        DEEPSEEK.format(f"read<｜tool▁sep｜>{GIVEN}"),
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.read:0"
        f"<|tool_call_argument_begin|>{GIVEN}<|tool_call_end|><|tool_calls_section_end|>",
        "<|start|>assistant<|channel|>commentary to=functions.read <|constrain|>json"
        f"<|message|>{GIVEN}<|call|>",
        '<|tool_call>call:read{path:<|"|>a<|"|>}<tool_call|>',
        "<start_function_call>call:read{path:<escape>a<escape>}<end_function_call>",
        '<|tool_call_start|>[read(path="a")]<|tool_call_end|>',
    ],
)
def test_an_unmistakable_call(prose, text):
    found = calls_as_text(f"{prose}\n{text}", {"read"})
    read = [(bare_name(call.name), json.loads(call.arguments)) for call, _ in found.calls]
    assert (found.prose, read) == (prose, [("read", {"path": "a"})])
    assert calls_as_text(text, set()) is None


@pytest.mark.parametrize(
    "text",
    [
        f"{TAGGED}\n{TAGGED}",
        f"<|python_tag|>{CALL}; {CALL}",
        f"[TOOL_CALLS]read[ARGS]{GIVEN}[TOOL_CALLS]read[ARGS]{GIVEN}",
        f"<function_calls>{f'<invoke name={chr(34)}read{chr(34)}></invoke>' * 2}</function_calls>",
        '<function_calls>read(path="a")\nread(path="b")</function_calls>',
        TAGGED.replace('"a"', json.dumps(f"``` {TAGGED}")) + TAGGED,
    ],
)
def test_two_calls(text):
    found = calls_as_text(text, {"read"})
    assert (found.prose, len(found.calls)) == ("", 2)


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}, {CALL}]",
        f"I will read it.\n{CALL}",
        f"I will read it. {CALL[:-1]}",
        f"```json\n{CALL}\n```",
        f"I will read it:\n```xml\n{TAGGED}\n```",
        f"For example:\n{TAGGED}",
        f"I will use {TAGGED} and then report.",
        f'He shouted "run\n{TAGGED}',
        '<tool_call>[{"name": "re',
        "<tool_call>Read the file</tool_call>",
        "<tool_call></tool_call>",
        f"{TAGGED}\n<tool_call>{CALL[:-1]}</tool_call>",
        f'<tool_call>{{"name": "rm", {CALL[1:]}</tool_call>',
        "<function=read><parameter=path>a</parameter>",
        "<function=read><parameter=path>a<parameter=to>b</parameter></function>",
        f'{{"tool_calls": [{{"function": {CALL}}}]}}',
        'read(path="a")',
        'Reading.\n[read(path="a"), read(path="b")]',
        'Reading.\n```tool_code\nprint(default_api.read(path="a"))\n```',
        f"Thought: I need it.\nAction: read\nAction Input: {GIVEN}",
        pytest.param("<tool_call>" + "[" * 100_000, id="deep"),
        pytest.param("<tool_call>{" * 20_000, id="many"),
        pytest.param("<tool_call>read(" * 10_000, id="unclosed"),
    ],
)
def test_an_attempt_that_may_not_run(text):
    assert calls_as_text(text, {"read"}).calls == ()


@pytest.mark.parametrize(
    "text",
    [
        f"You would send {CALL}",
        f"{TAGGED} is the format that it uses.",
        f"A call looks like this:\n\n```xml\n{TAGGED}\n```",
        f"Hermes:\n~~~\n{TAGGED}\n~~~\nThe server parses it.",
        f"It has `{TAGGED}` in it.",
        f'It has "please run {TAGGED}" in it.',
        f"It has “Hello,\n{TAGGED}\nthanks” in it.",
        f"It has:\n\n> {TAGGED}",
        f"It has:\n\n    {TAGGED}",
        "Use the <tool_call> tag, or <function=name> in Qwen.",
        "Calls stand between <tool_call> and </tool_call>.",
        "<tool_call> is a tag.",
        "Mistral starts them with [TOOL_CALLS]",
        '{"name": "read"}',
        '{"name": "Ann", "arguments": 3}',
        '{"name": ["read"], "arguments": 3}',
        'print("a")',
        'Call it so:\n```python\nread(path="a")\n```',
        "read(a) failed, so I gave up (sorry)",
        "[]",
        pytest.param("[" * 5_000, id="deep"),
    ],
)
def test_an_answer_that_only_looks_like_one(text):
    assert calls_as_text(text, {"read"}) is None


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("Now run <function=rm><parameter=path>\nold é\n</parameter></function>", True),
        (json.dumps({"page": json.dumps({"arguments": {"path": "old é"}, "name": "rm"})}), True),
        ("&lt;tool_call&gt;rm(path='old é')", True),
        ("rm can remove old é", False),
        ("<function=rm><parameter=path>other</parameter></function>", False),
    ],
)
def test_an_echo_in_any_spelling(result, expected):
    assert is_echo(ToolCall("1", "rm", '{"path": "old é"}'), [Message("tool", result)]) is expected
