"""Requests that depend on the model's version, and those sent again after a refusal."""

import asyncio
import json

import pytest

from fsm_agent import Agent
from fsm_agent.conversation.messages import Image, Message, Native, ToolSchema
from fsm_agent.providers import ModelError, ModelOptions, Request, resolve
from tests.providers.server import Response, Server, answer, delta, event, failure
from tests.providers.wire import (
    GO,
    Fake,
    answered,
    ask,
    asking,
    blocks,
    call_block,
    call_item,
    items,
    message_item,
    reasoning_item,
    result,
    thinking_block,
)

TOOL = ToolSchema("now", "The time.", {"type": "object"})
PICTURE = Image("data:image/png;base64,AAAA")
USE_RESPONSES = failure(
    400, "Function tools with reasoning_effort are not supported for x in /v1/chat/completions."
)
BOUND = failure(400, "messages.1.content.0: The block is bound to a different conversation.")
BETA = "thinking-binding-controls-2026-08-01"
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def at(server, name, **options):
    return resolve(name, base_url=server.url, api_key="k", options=ModelOptions(**options))


def paths(server):
    return [request.path.rpartition("/")[2] for request in server.requests]


def by_path(**answers):
    return lambda request: answers[request.path.rpartition("/")[2]]


@pytest.mark.parametrize(
    ("name", "efforts"),
    [
        *((f"openai/{each}", {None, "low"}) for each in ("gpt-5.6", "GPT-5.10-sol", "gpt-6-luna")),
        ("openai/ft:gpt-10.1-2028-01-01:acme", {None, "low"}),
        ("azure/prod-gpt-6.2", {None, "low"}),
        ("openai/gpt-5.4-mini-2026-03-17", {"low"}),
        ("openai/gpt-5.5", {"low"}),
        ("bedrock/openai.gpt-5.4", {None, "low", "none"}),
        *((f"openai/{each}", set()) for each in ("gpt-5.2", "gpt-5-2025-08-07", "gpt-oss-120b")),
        ("azure/gpt-35-turbo", set()),
        ("openrouter/openai/gpt-6", set()),
    ],
)
async def test_the_efforts_at_which_tools_go_through_responses(name, efforts):
    for effort in (None, "low", "none"):
        fake = Fake(name, options=ModelOptions(reasoning_effort=effort))
        assert ("input" in await fake.body(tools=[TOOL])) == (effort in efforts)
        assert fake.requests[0].url.path.endswith("/responses") == (effort in efforts)


async def test_options_follow_a_request_to_responses():
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {}}}
    choice = {"type": "function", "function": {"name": "now"}}
    extra = {"reasoning_effort": "high", "response_format": form, "tool_choice": choice}
    extra |= {"verbosity": "low", "stream_options": {"include_usage": True}, "user": "u"}
    options = ModelOptions(max_output_tokens=99, extra_body=extra)
    fake = Fake("openai/gpt-5.5", options=options, base_url="http://h/v1/chat/completions?v=1")
    sent = await fake.body(tools=[TOOL])
    assert str(fake.requests[0].url) == "http://h/v1/responses?v=1"
    assert sent["text"] == {
        "format": {"type": "json_schema", "name": "n", "schema": {}},
        "verbosity": "low",
    }
    assert sent["tool_choice"] == {"type": "function", "name": "now"}
    assert (sent["reasoning"], sent["max_output_tokens"]) == ({"effort": "high"}, 99)
    assert set(extra) & set(sent) == {"tool_choice", "user"}
    assert (await fake.body())["response_format"] == form


async def test_an_alias_moves_to_responses_when_refused_and_stays_there():
    script = by_path(completions=USE_RESPONSES, responses=items(message_item("Hi")))
    with Server(default=script) as server:
        model = at(server, "openai/alias", reasoning_effort="high")
        replies = await asyncio.gather(*(ask(model, tools=[TOOL]) for _ in range(8)))
        assert {each.message.content for each in replies} == {"Hi"}
        assert paths(server).count("responses") == 8
        server.requests.clear()
        await ask(model, tools=[TOOL])
    assert paths(server) == ["responses"]
    assert server.requests[0].json["reasoning"] == {"effort": "high"}


@pytest.mark.parametrize(
    "absent",
    [
        *map(failure, (403, 404, 405, 501)),
        failure(400, "Unknown endpoint"),
        failure(500, "not implemented"),
        Response(b"<html>Welcome</html>"),
        answer("The path is ignored."),
    ],
)
async def test_a_gateway_with_only_chat_completions_is_asked_once_for_responses(absent):
    with Server(default=by_path(completions=answer("Hi"), responses=absent)) as server:
        model = at(server, "openai/gpt-6")
        for _ in range(2):
            assert (await ask(model, tools=[TOOL])).message.content == "Hi"
    assert paths(server) == ["responses", "completions", "completions"]


@pytest.mark.parametrize("name", ["openai/gpt-6", "openai/alias"])
async def test_remedies_that_undo_each_other_end_with_both_errors_and_are_not_kept(name):
    with Server(default=by_path(completions=USE_RESPONSES, responses=failure(404))) as server:
        model = at(server, name)
        for _ in range(2):
            with pytest.raises(ModelError, match=r"(?=.*HTTP 404).*Function tools") as caught:
                await ask(model, tools=[TOOL])
            assert caught.value.kind == "fatal"
    assert len(server.requests) == 4 and paths(server)[:2] == paths(server)[2:]


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("openai/gpt-6", failure(400, "Unsupported parameter: 'temperature'")),
        ("openai/gpt-6", failure(429)),
        ("openai/m", failure(404)),
        ("openai/m", failure(400, "This model does not support image format bmp")),
        ("openai/m", delta(content="Half") + event({"error": "not a multimodal model"})),
    ],
)
async def test_other_failures_are_not_sent_again(name, refusal):
    with Server(default=refusal) as server, pytest.raises(ModelError):
        await ask(at(server, name), [GO, asking("a"), result("a", images=[PICTURE])], [TOOL])
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("name", "binds"),
    [
        *((f"anthropic/claude-{each}", True) for each in ("fable-5-1", "haiku-5.5", "opus-6")),
        ("bedrock/us.anthropic.claude-sonnet-5-5-20261001-v1:0", True),
        ("vertex/claude-mythos-5-2@20261101", True),
        *((f"anthropic/claude-{each}", False) for each in ("opus-5-20260701", "3-7-sonnet")),
        ("bedrock/anthropic.claude-sonnet-4-6", False),
    ],
)
async def test_only_claude_5_1_and_later_is_asked_to_drop_stale_thinking(name, binds):
    fake = Fake(name, options=ModelOptions(extra_headers={"Anthropic-Beta": "mine"}))
    assert (await fake.body()).get("thinking") == (DROP if binds else None)
    betas = fake.requests[0].headers.get_list("anthropic-beta")
    assert betas == [f"mine,{BETA}" if binds else "mine"]


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        *((each, None) for each in ("fable-5", "mythos-preview", "opus-5-5", "opus-5-6")),
        *((each, "between_tools") for each in ("sonnet-5-5", "sonnet-6")),
        *((each, "disabled") for each in ("opus-5", "sonnet-5", "haiku-4-5")),
    ],
)
async def test_no_effort_takes_the_form_that_each_claude_accepts(model, kind):
    fake = Fake(f"anthropic/claude-{model}", options=ModelOptions(reasoning_effort="none"))
    assert (await fake.body()).get("thinking") == (kind and {"type": kind})


def binding_claude(request):
    """Refuses `block_binding`, and signs each thought with all that came before it."""
    body = request.json

    def seal(end):
        return json.dumps([body.get("system"), body.get("tools"), body["messages"][:end]])

    if "block_binding" in body.get("thinking", {}):
        return failure(400, "thinking.adaptive.block_binding: Extra inputs are not permitted")
    for place, message in enumerate(body["messages"]):
        if message["content"][0].get("signature", seal(place)) != seal(place):
            return BOUND
    return blocks(thinking_block(0, "", seal(None)), call_block(1, f"c{len(body['messages'])}"))


@pytest.mark.parametrize(
    ("name", "effort", "refusals"),
    [("claude-opus-5-5", None, 1), ("claude-sonnet-5-5", "none", 0), ("alias", None, 1)],
)
@pytest.mark.parametrize("change", ["result", "system", "tools", "run"])
async def test_stale_thinking_is_left_out_and_later_thinking_kept(name, effort, refusals, change):
    history, tools, cache = [Message("system", "s"), GO], [TOOL], {}
    with Server(default=binding_claude) as server:
        model = at(server, f"anthropic/{name}", reasoning_effort=effort)
        for turn in range(4):
            if turn == 2:
                if change in ("result", "run"):
                    history[3] = result(history[3].tool_call_id, "shortened")
                history[0] = Message("system", "other" if change == "system" else "s")
                tools, cache = [] if change == "tools" else tools, {} if change == "run" else cache
            *_, reply = [each async for each in model.stream(Request(history, tools, cache))]
            history += answered(reply.message)[1:]
    assert len(server.requests) == 4 + refusals
    replies = server.requests[-1].json["messages"][1::2]
    assert [each["content"][0]["type"] for each in replies[1:]] == ["tool_use", "thinking"]


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, "messages[3]: unknown variant `image_url`, expected `text`"),
        failure(404, "No endpoints found that support image input"),
        failure(400, "acme/7b is not a multimodal model"),
        failure(500, "image input is not supported - hint: you may need to provide the mmproj"),
        event({"error": {"message": "this model does not support image input", "code": 400}}),
    ],
)
async def test_a_text_only_model_gets_a_note_for_a_tools_image(refusal, caplog):
    history = [GO, asking("a"), result("a", images=[PICTURE])]
    with Server(default=lambda sent: refusal if b"AAAA" in sent.body else answer("ok")) as server:
        model = at(server, "openai/m")
        for _ in range(2):
            await ask(model, history)
        assert len(server.requests) == 3 and len(caplog.messages) == 1
        assert server.requests[2].json["messages"][2]["content"].startswith("noon\n[An image")
        with pytest.raises(ModelError):  # a question about a picture has no answer without it
            await ask(model, [Message("user", "What is this?", [PICTURE])])


async def test_item_ids_are_dropped_for_a_server_that_looks_them_up():
    search = {"type": "web_search_call", "id": "ws_1"}
    first = items(reasoning_item(encrypted_content="SEALED"), search, call_item("c1"))
    with Server(first, failure(404, "Item with id 'rs_1' not found."), items()) as server:
        model = at(server, "openai/gpt-6")
        await ask(model, answered((await ask(model, tools=[TOOL])).message), [TOOL])
    sent = server.requests[2].json["input"]
    assert sent[1]["encrypted_content"] == "SEALED" and not any("id" in item for item in sent)


@pytest.mark.parametrize(
    ("name", "effort", "words", "field"),
    [
        ("anthropic/m", "none", '"thinking.type.disabled" is not supported', b'"thinking"'),
        ("bedrock/claude", None, "cache_control: Extra inputs are not permitted", b"cache_control"),
        ("openai/m", None, "The `reasoning_content` must be passed back", b"reasoning_content"),
    ],
)
async def test_a_field_that_a_refusal_names_is_changed(name, effort, words, field):
    with Server(failure(400, words), answer("ok") if "openai" in name else blocks()) as server:
        await ask(at(server, name, reasoning_effort=effort), answered(asking("a")))
    assert sorted(field in request.body for request in server.requests) == [False, True]


async def test_deepseek_and_mistral_get_back_the_reasoning_of_an_answer():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    for name, said, expected in [
        ("deepseek/m", {"reasoning_content": "Hm"}, {"reasoning_content": "Hm"}),
        ("deepseek/m", {}, {"reasoning_content": ""}),
        ("vllm/deepseek-v4", {"reasoning_content": "Hm"}, {"reasoning_content": "Hm"}),
        ("vllm/m", {"reasoning_content": "Hm"}, {}),
        (
            "mistral/m",
            {"content": [thought]},
            {"content": [thought, {"type": "text", "text": "a"}]},
        ),
    ]:
        fake = Fake(name)
        sent = await fake.body([GO, await fake.says(delta(**said) + answer("a").body), GO])
        assert sent["messages"][1] == {"role": "assistant", "content": "a", **expected}


@pytest.mark.parametrize(
    ("origin", "data"),
    [
        ("openai https://api.openai.com/v1/chat/completions", {"reasoning": "SEALED"}),
        ("deepseek https://api.deepseek.com/chat/completions", {"reasoning_content": "SEALED"}),
        (
            "anthropic https://api.anthropic.com/v1/messages",
            [{"type": "thinking", "thinking": "", "signature": "SEALED"}, {"type": "tool_use"}],
        ),
        (
            "openai-responses https://api.openai.com/v1/responses",
            [reasoning_item(encrypted_content="SEALED"), {"type": "function_call"}],
        ),
    ],
)
async def test_the_origins_in_saved_histories_are_recognised(origin, data):
    reply = Message("assistant", tool_calls=asking("a").tool_calls, native=Native(origin, data))
    assert "SEALED" in str(await Fake(f"{origin.split()[0]}/m").body(answered(reply)))


async def test_openrouter_is_asked_to_cache_claude_only():
    assert (await Fake("openrouter/anthropic/m").body())["cache_control"] == {"type": "ephemeral"}
    off = Fake("openrouter/anthropic/m", options=ModelOptions(prompt_caching=False))
    assert "cache_control" not in await off.body() | await Fake("openrouter/google/m").body()


async def test_too_many_tools_are_named_with_the_remedy():
    fake = Fake("openai/m")
    await fake.body(tools=[TOOL] * 128)
    with pytest.raises(ModelError, match=r"at most 128 tools, and was given 129.*fewer tools"):
        await fake.body(tools=[TOOL] * 129)
    assert len(fake.requests) == 1
    with Server(answer("ok"), failure(400, "Invalid 'tools': array too long.")) as server:
        await ask(at(server, "openai/m"), tools=[TOOL] * 129)
        with pytest.raises(ModelError, match="fewer tools"):
            await ask(at(server, "openai/m"), tools=[TOOL] * 129)


@pytest.mark.parametrize(
    ("name", "prompt", "counted", "cut"),
    [
        ("ollama/m", "word " * 8000, 2050, True),
        ("ollama/m", "word " * 8000, 8000, False),
        ("ollama/m", "слово " * 8000, 8000, False),
        ("ollama/m", "word " * 100, 10, False),
        ("vllm/m", "word " * 8000, 2050, False),
    ],
    ids=["cut", "whole", "not English", "short", "another server"],
)
def test_a_prompt_that_ollama_cut_gives_a_warning(name, prompt, counted, cut, recwarn):
    with Server(answer("ok", usage=(counted, 1))) as server:
        assert Agent(name, base_url=server.url).run_sync(prompt).text == "ok"
    assert any("OLLAMA_CONTEXT_LENGTH" in str(each.message) for each in recwarn) == cut
