"""What is sent: the history's rules, provider data, options, and a stable prefix."""

import json
import re

import attrs
import pytest

from fsm_agent.conversation.messages import Image, Message, Native, ToolSchema
from fsm_agent.errors import ConfigError
from fsm_agent.providers import ModelOptions, Request
from fsm_agent.providers.presets import PRESETS
from fsm_agent.providers.protocols.chat_request import ChatEncoder
from tests.providers.server import delta, ending, fragment
from tests.providers.wire import (
    GO,
    PROVIDERS,
    Fake,
    answered,
    asking,
    block,
    blocks,
    call_block,
    call_item,
    items,
    message_item,
    reasoning_item,
    result,
    stored,
    text_block,
    thinking_block,
)

TOOL = ToolSchema("now", "The time.", {"type": "object", "properties": {}})
PICTURE = Image("data:image/png;base64,AAAA")
SIGNED = {"google": {"thought_signature": "SEALED"}}
CALL = fragment("now", "{}", id="c1") + ending("tool_calls")
SEARCH = call_block(0, "s1", '{"q": "SEALED"}', kind="server_tool_use")
FOUND = block(1, {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []})
SEALED = [
    ("gemini", fragment("now", "{}", id="c1", index=None, extra_content=SIGNED) + ending()),
    ("deepseek", delta(reasoning_content="SEALED") + CALL),
    (
        "openrouter",
        delta(reasoning_details=[{"type": "reasoning.encrypted", "data": "SEALED"}]) + CALL,
    ),
    ("anthropic", blocks(thinking_block(0, "", "SEALED"), call_block(1, "c1"))),
    ("anthropic", blocks(SEARCH, FOUND, call_block(2, "c1"))),
    ("openai-responses", items(reasoning_item(encrypted_content="SEALED"), call_item("c1"))),
]


@pytest.mark.parametrize(("origin", "stream"), SEALED, ids=[origin for origin, _ in SEALED])
async def test_provider_data_returns_to_its_origin_and_to_no_other(origin, stream):
    history = answered(stored(await Fake(f"{origin}/m").says(stream)))
    for provider in PRESETS:
        sent = json.dumps(await Fake(f"{provider}/m").body(history))
        assert ("SEALED" in sent) == (provider == origin)
        assert '"now"' in sent and "noon" in sent
    elsewhere = Fake(f"{origin}/m", base_url="http://127.0.0.1:1/v1")
    assert "SEALED" not in json.dumps(await elsewhere.body(history))


async def test_gemini_gets_its_signature_back_or_the_stand_in():
    fake = Fake("gemini/m")
    own = await fake.body(answered(await fake.says(SEALED[0][1])))
    assert own["messages"][1]["tool_calls"][0]["extra_content"] == SIGNED
    first, second = (await fake.body(answered(asking("a", "b"))))["messages"][1]["tool_calls"]
    assert "skip_thought_signature_validator" in str(first) and "extra_content" not in second


async def turn_after(provider, stream):
    fake = Fake(f"{provider}/m")
    sent = await fake.body(answered(await fake.says(stream)))
    return sent.get("messages", sent.get("input"))[1:]


USE = {"type": "tool_use", "id": "c1", "name": "now", "input": {}}


async def test_anthropic_gets_back_an_empty_signed_thought():
    thought = {"type": "thinking", "thinking": "", "signature": "SEALED"}
    assert (await turn_after("anthropic", SEALED[3][1]))[0]["content"] == [thought, USE]


@pytest.mark.parametrize(
    "refused", [text_block(0, ""), text_block(0, " \n"), thinking_block(0, "Hm", "")]
)
async def test_anthropic_does_not_get_back_what_it_would_refuse(refused):
    assert (await turn_after("anthropic", blocks(refused, call_block(1, "c1"))))[0]["content"] == [
        USE
    ]
    assert await turn_after("anthropic", blocks(refused)) == []


async def test_a_paused_turn_is_resent_and_a_cut_one_loses_its_unanswered_search():
    (turn,) = await turn_after("anthropic", blocks(SEARCH, stop="pause_turn"))
    assert turn["content"] == [
        {**USE, "type": "server_tool_use", "id": "s1", "input": {"q": "SEALED"}}
    ]
    assert await turn_after("anthropic", blocks(SEARCH, stop="max_tokens")) == []


async def test_responses_reasoning_returns_only_encrypted_and_before_another_item():
    sent = await Fake("openai-responses/m").body()
    assert (sent["store"], sent["include"]) == (False, ["reasoning.encrypted_content"])
    output = {"type": "function_call_output", "call_id": "c1", "output": "noon"}
    sealed = reasoning_item(encrypted_content="SEALED")
    assert await turn_after("openai-responses", SEALED[5][1]) == [sealed, call_item("c1"), output]
    call, _ = await turn_after("openai-responses", items(reasoning_item(), call_item("c1")))
    assert call["call_id"] == "c1" and "id" not in call
    assert await turn_after("openai-responses", items(sealed, status="incomplete")) == []


async def test_a_message_outranks_provider_data_that_no_longer_agrees_with_it():
    for provider, stream in [
        ("anthropic", blocks(thinking_block(0, "", "s"), text_block(1, "old"))),
        ("openai-responses", items(message_item("old", phase="final_answer"))),
    ]:
        fake = Fake(f"{provider}/m")
        edited = attrs.evolve(await fake.says(stream), content="new")
        sent = json.dumps(await fake.body([GO, edited, GO]))
        assert "new" in sent and "old" not in sent


@pytest.mark.parametrize(
    ("provider", "pattern"),
    [("mistral", "[a-zA-Z0-9]{9}"), ("anthropic", "[a-zA-Z0-9_-]+"), ("openai", ".{1,40}")],
)
async def test_foreign_ids_are_remapped_on_both_sides(provider, pattern):
    ids = ["functions.now:0", "x" * 50, "x" * 51, "Abcdefgh1"]
    fake, history = Fake(f"{provider}/m"), answered(asking(*ids))
    text = json.dumps(await fake.body(history))
    made = re.findall(r'"id": "(.*?)"', text)
    assert made == re.findall(r'"tool_(?:call|use)_id": "(.*?)"', text)
    assert len(set(made)) == 4 and made[3] == ids[3]
    assert all(re.fullmatch(pattern, each) for each in made)
    assert json.dumps(await Fake(f"{provider}/m").body(history)) == text


@pytest.mark.parametrize("provider", ["mistral", "anthropic", "openai-responses"])
async def test_ids_are_unique_across_the_history_where_that_is_required(provider):
    history = [GO, *[asking("Abcdefgh1"), result("Abcdefgh1")] * 3]
    ids = re.findall(r'id": "(.*?)"', json.dumps(await Fake(f"{provider}/m").body(history)))
    assert ids[::2] == ids[1::2] and len(set(ids)) == 3


async def test_a_user_message_after_results():
    history = [*answered(asking("a", "b")), Message("user", "also", name="harness")]
    roles = [each["role"] for each in (await Fake("mistral/m").body(history))["messages"]]
    assert roles == ["user", "assistant", "tool", "tool", "assistant", "user"]
    last = (await Fake("anthropic/m").body(history))["messages"][-1]
    assert [each["type"] for each in last["content"]] == ["tool_result", "tool_result", "text"]
    assert (await Fake("openai/m").body(history))["messages"][-1] == {
        "role": "user",
        "content": "also",
    }


@pytest.mark.parametrize("provider", PROVIDERS.values())
async def test_an_untidy_history_is_sent_in_a_form_that_is_accepted(provider):
    history = [
        Message("system", "first"),
        Message("user", "half \ud83d"),
        Message("assistant"),
        Message("system", "later"),
        asking("a", name="no such.tool", arguments='{"cut": "of'),
        result("a", "", is_error=True),
    ]
    sent = await Fake(f"{provider}/m").body(history)
    text = json.dumps(sent, ensure_ascii=False)
    assert text.count('"assistant"') == (provider != "openai-responses")
    assert all(word in text for word in ("first", "later", "half \ufffd", "no_such_tool"))
    assert "cut" not in text and "tools" not in sent


async def test_images_from_the_user_and_from_a_tool():
    history = [Message("user", "see", [PICTURE]), asking("a", "b")]
    history += [result("a", images=[PICTURE]), result("b")]

    part = {"type": "image_url", "image_url": {"url": PICTURE.url}}
    sent = (await Fake("openai/m").body(history))["messages"]
    assert [each["role"] for each in sent] == ["user", "assistant", "tool", "tool", "user"]
    assert sent[0]["content"][1] == sent[4]["content"][1] == part

    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    sent = (await Fake("anthropic/m").body(history))["messages"]
    part = {"type": "image", "source": source}
    assert sent[0]["content"][1] == sent[2]["content"][0]["content"][1] == part

    sent = (await Fake("openai-responses/m").body(history))["input"]
    part = {"type": "input_image", "image_url": PICTURE.url}
    assert sent[0]["content"][1] == sent[3]["output"][1] == part


BUDGET = {"type": "enabled", "budget_tokens": 2048}
ADAPTIVE = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "openai/m",
            {"max_completion_tokens": 9000, "reasoning_effort": "low", "max_tokens": None},
        ),
        ("openai-responses/m", {"max_output_tokens": 9000, "reasoning": {"effort": "low"}}),
        ("openrouter/a/b", {"model": "a/b", "max_tokens": 9000, "reasoning": {"effort": "low"}}),
        ("mistral/m", {"max_tokens": 9000, "stream_options": None}),
        ("anthropic/claude-sonnet-4-6", {"max_tokens": 9000, **ADAPTIVE}),
        ("anthropic/claude-opus-5", ADAPTIVE),
        ("anthropic/claude-haiku-4-5", {"thinking": BUDGET, "output_config": None}),
        ("anthropic/claude-sonnet-4-20250514", {"thinking": BUDGET}),
    ],
)
async def test_options_take_each_providers_spelling(name, expected):
    options = ModelOptions(temperature=0, max_output_tokens=9000, reasoning_effort="low")
    sent = await Fake(name, options=options).body()
    assert {field: sent.get(field) for field in expected} == expected
    assert sent["temperature"] == 0 and "temperature" not in await Fake(name).body()


def test_a_limit_too_small_to_think_in_is_refused():
    options = ModelOptions(max_output_tokens=500, reasoning_effort="low")
    with pytest.raises(ConfigError, match="must exceed 1024"):
        Fake("anthropic/claude-haiku-4-5", options=options)


async def test_extra_fields_are_laid_over_the_request():
    extra = {"reasoning": {"summary": "auto"}, "include": None, "tools": [{"type": "web_search"}]}
    options = ModelOptions(reasoning_effort="low", extra_body=extra, extra_headers={"X-Team": "a"})
    fake = Fake("openai-responses/m", options=options)
    sent = await fake.body(tools=[TOOL])
    assert sent["reasoning"] == {"effort": "low", "summary": "auto"} and "include" not in sent
    assert [tool["type"] for tool in sent["tools"]] == ["function", "web_search"]
    assert fake.requests[0].headers["x-team"] == "a"


async def test_anthropic_caches_unless_told_not_to():
    history = [Message("system", "Be brief."), GO]
    sent = await Fake("anthropic/m").body(history)
    assert sent["cache_control"] == sent["system"][0]["cache_control"] == {"type": "ephemeral"}
    off = Fake("anthropic/m", options=ModelOptions(prompt_caching=False))
    assert "cache_control" not in json.dumps(await off.body(history))


@pytest.mark.parametrize("provider", PRESETS)
async def test_each_request_begins_with_the_bytes_of_the_one_before(provider):
    fake, cache, history, before = Fake(f"{provider}/m"), {}, [Message("system", "s"), GO], b""
    for _ in range(4):
        sent = await fake.raw(Request(history, [TOOL], cache))
        assert sent.startswith(before.removesuffix(b"]}")) and len(sent) > len(before)
        history, before = [*history, asking("same:id"), result("same:id")], sent


async def test_a_turn_is_encoded_once_until_it_changes(monkeypatch):
    encoded, original = [], ChatEncoder._turn
    monkeypatch.setattr(ChatEncoder, "_turn", lambda *args: encoded.append(1) or original(*args))
    fake, cache, history = Fake("openai/m"), {}, [GO]
    for turn in range(20):
        history += [asking(str(turn)), result(str(turn))]
        await fake.raw(Request(history, (), cache))
    assert len(encoded) == 21
    history[-3] = result("18", "changed")
    assert b"changed" in await fake.raw(Request(history, (), cache))
    assert len(encoded) == 23


@pytest.mark.parametrize("provider", PROVIDERS.values())
@pytest.mark.parametrize(
    "data", [7, [1], [{"type": []}], {"calls": 3, "reasoning": 1}, [{"type": "text"}]]
)
async def test_damaged_provider_data_is_left_out(provider, data):
    fake = Fake(f"{provider}/m")
    origin = fake.model._endpoint.origin
    damaged = attrs.evolve(asking("a"), native=Native(origin, data))
    assert await fake.body(answered(damaged)) == await fake.body(answered(asking("a")))
