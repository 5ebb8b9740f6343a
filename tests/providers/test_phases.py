"""Requests whose tools, instructions and demand for a call change between turns."""

import json

import httpx
import pytest

from fsm_agent.conversation.messages import Message, Native, ToolSchema
from fsm_agent.providers import ModelError, ModelOptions, Request
from tests.providers.wire import (
    GO,
    Fake,
    asking,
    blocks,
    call_block,
    call_item,
    items,
    reasoning_item,
    result,
    thinking_block,
)

ALL = READ, EDIT, TEST = tuple(
    ToolSchema(name, "A tool.", {"type": "object"}) for name in ("read", "edit", "test")
)
BETA = "mid-conversation-tool-changes-2026-07-01"
ELSEWHERE = "https://gateway.test/v1"


class Run(Fake):
    """One run's requests. `refuses` gives the status and the words of a refusal, or None."""

    def __init__(self, name, base_url=None, refuses=lambda body: None, **options):
        address = {"base_url": base_url} if base_url else {}
        super().__init__(name, options=ModelOptions(**options), **address)
        self.refuses, self.history, self.cache = refuses, [GO], {}

    def _handle(self, request):
        response = super()._handle(request)
        if refusal := self.refuses(json.loads(request.content)):
            return httpx.Response(refusal[0], json={"error": {"message": refusal[1]}})
        return response

    async def send(self, *tools, says="", must_call=False, all_tools=ALL):
        messages = (Message("system", f"Be kind.\n\n{says}".strip()), *self.history)
        request = Request(messages, tools, self.cache, all_tools=all_tools, must_call=must_call)
        *_, self.reply = [chunk async for chunk in self.model.stream(request)]
        return json.loads(self.requests[-1].content)

    async def turn(self, *tools, **phase):
        body = await self.send(*tools, **phase)
        reply = self.reply.message if self.next else asking(f"c{len(self.history)}", name="read")
        self.history += [reply, result(reply.tool_calls[0].id)]
        return body


def names(body):
    return [tool.get("function", tool)["name"] for tool in body.get("tools", ())]


def notes(body):
    return [each["content"] for each in body["messages"] if each["role"] == "system"]


def change(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


def offered_by_claude(body):
    """The tools on offer at the end of a request, whose system messages must be well placed."""
    roles = [each["role"] for each in body["messages"]] + ["assistant"]
    for place, role in enumerate(roles):
        assert role != "system" or (roles[place - 1], roles[place + 1]) == ("user", "assistant")
    offered = {tool["name"] for tool in body.get("tools", ()) if not tool.get("defer_loading")}
    assert offered or "tools" not in body
    for block in (block for note in notes(body) for block in note if "tool" in block):
        assert block["tool"]["name"] in names(body)
        assert (block["tool"]["name"] in offered) == (block["type"] == "tool_removal")
        offered ^= {block["tool"]["name"]}
    return offered


BUDGET = {"extra_body": {"thinking": {"type": "enabled", "budget_tokens": 2000}}}
LOW = {"reasoning_effort": "low"}
ANY = {"type": "any"}


@pytest.mark.parametrize(
    ("name", "options", "choice"),
    [
        *(
            (f"{each}/m", {}, "required")
            for each in ("openai", "openai-responses", "gemini", "groq", "mistral", "azure")
        ),
        ("openai/gpt-6", LOW, "required"),
        ("deepseek/deepseek-chat", {}, "required"),
        ("openrouter/anthropic/claude-sonnet-4.5", {"reasoning_effort": "none"}, "required"),
        (
            "openrouter/google/gemini-3",
            {"extra_body": {"reasoning": {"max_tokens": 9}}},
            "required",
        ),
        ("anthropic/claude-sonnet-4-5", {}, ANY),
        ("anthropic/claude-opus-5", LOW, ANY),
        ("anthropic/claude-haiku-5-5", {}, ANY),
        ("anthropic/claude-sonnet-4-5", LOW, None),
        ("anthropic/claude-sonnet-4-6", BUDGET, None),
        ("openai/claude-sonnet-4-5", LOW, None),
        ("openrouter/anthropic/claude-sonnet-4.5", LOW, None),
        (
            "openrouter/anthropic/claude-opus-4.6",
            {"extra_body": {"reasoning": {"max_tokens": 9}}},
            None,
        ),
        *(
            (name, {}, None)
            for name in (
                "anthropic/claude-fable-5",
                "anthropic/claude-mythos-preview",
                "anthropic/claude-sonnet-5-5",
                "openrouter/anthropic/claude-opus-5.5",
                "bedrock/us.anthropic.claude-opus-5-5-v1:0",
                "vertex/claude-sonnet-5-5@20261001",
                "deepseek/deepseek-reasoner",
                "openrouter/deepseek/deepseek-v4-pro",
            )
        ),
        ("openai/m", {"extra_body": {"tool_choice": "auto"}}, "auto"),
        ("openai/m", {"extra_body": {"tool_choice": None}}, None),
        ("anthropic/m", {"extra_body": {"tool_choice": {"type": "auto"}}}, {"type": "auto"}),
    ],
)
async def test_who_is_made_to_call(name, options, choice):
    run = Run(name, **options)
    assert (await run.turn(*ALL, must_call=True)).get("tool_choice") == choice
    if "tool_choice" not in options.get("extra_body", ()):
        assert "tool_choice" not in await run.turn(*ALL)


@pytest.mark.parametrize(
    ("name", "base_url", "options"),
    [
        *((name, ELSEWHERE, {}) for name in ("openai/gpt-5", "openai-responses/gpt-5")),
        ("anthropic/claude-opus-5", ELSEWHERE, {}),
        *((name, None, {}) for name in ("azure/gpt-5", "bedrock/claude-opus-5", "groq/m")),
        ("anthropic/claude-sonnet-5", None, {}),
        ("openrouter/anthropic/claude-opus-5", None, {}),
        ("openai/gpt-5", None, {"prompt_caching": False}),
        ("anthropic/claude-opus-5", None, {"prompt_caching": False}),
        ("openai/gpt-5", None, {"extra_body": {"tool_choice": None}}),
    ],
)
async def test_other_servers_get_only_what_is_on_offer(name, base_url, options):
    run = Run(name, base_url, **options)
    assert names(await run.turn(READ, says="Plan.")) == ["read"]
    body = await run.turn(EDIT, TEST, says="Build.")
    assert names(body) == ["edit", "test"]
    assert "Build." in str(body)
    assert "Plan." not in str(body)
    assert not {"tools", "tool_choice"} & set(await run.turn(must_call=True))
    assert not any("anthropic-beta" in request.headers for request in run.requests)


@pytest.mark.parametrize("name", ["openai/gpt-5", "openai-responses/gpt-5", "openai/gpt-6"])
async def test_openai_keeps_all_tools_and_allows_some(name):
    def allowed(mode, tool):
        if name == "openai/gpt-5":
            tools = [{"type": "function", "function": {"name": tool}}]
            return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}
        return {
            "type": "allowed_tools",
            "mode": mode,
            "tools": [{"type": "function", "name": tool}],
        }

    run = Run(name)
    bodies = [await run.turn(READ), await run.turn(EDIT, must_call=True), await run.turn()]
    choices = [allowed("auto", "read"), allowed("required", "edit"), "none"]
    assert [body["tool_choice"] for body in bodies] == choices
    assert [names(body) for body in bodies] == [["read", "edit", "test"]] * 3
    assert len({request.url for request in run.requests}) == 1


async def test_where_openai_cannot_be_given_all_tools():
    many = (*ALL, *(ToolSchema(f"t{n}", "", {}) for n in range(126)))
    assert names(await Run("openai/gpt-5").send(READ, all_tools=many)) == ["read"]
    hosted = Run("openai-responses/gpt-5", extra_body={"tools": [{"name": "search"}]})
    assert names(await hosted.send(READ)) == ["read", "search"]


@pytest.mark.parametrize("name", ["openai/gpt-5", "anthropic/claude-opus-5"])
async def test_a_tool_that_a_hook_changed_is_sent_as_changed(name):
    run = Run(name)
    await run.turn(READ)
    body = await run.turn(ToolSchema("read", "Reworded.", {}))
    assert names(body) == ["read"]
    assert "Reworded." in str(body)


async def test_the_users_settings_for_tools_are_left_out_where_those_tools_are():
    choice = {"type": "function", "function": {"name": "read"}}
    run = Run("openai/m", extra_body={"tool_choice": choice, "parallel_tool_calls": False})
    assert (await run.turn(READ, must_call=True))["tool_choice"] == choice
    assert "tool_choice" not in await run.turn(EDIT)
    assert not {"tool_choice", "parallel_tool_calls"} & set(await run.turn())


@pytest.mark.parametrize("model", ["opus-4-8", "fable-5-1", "sonnet-5-5", "haiku-5-5"])
async def test_each_request_to_claude_extends_the_one_before(model):
    run = Run(f"anthropic/claude-{model}")
    for tools, says in [([READ], "Plan."), ([EDIT], "Build."), ([EDIT], "Build."), ([], "")]:
        await run.send(*tools, says=says)  # as a retry does
        body = await run.turn(*tools, says=says)
        assert offered_by_claude(body) == {tool.name for tool in tools}
    sent = [request.content for request in run.requests]
    assert sent[::2] == sent[1::2]
    assert all(sent[n + 1].startswith(sent[n][:-2]) for n in range(7))
    assert all(BETA in request.headers["anthropic-beta"] for request in run.requests)
    assert notes(body) == [
        [
            change("removal", "read"),
            change("addition", "edit"),
            {"type": "text", "text": "These earlier instructions no longer apply:\n\nPlan."},
            {"type": "text", "text": "These instructions apply from now on:\n\nBuild."},
        ],
        [
            change("removal", "edit"),
            {"type": "text", "text": "These earlier instructions no longer apply:\n\nBuild."},
        ],
    ]


@pytest.mark.parametrize("first", [[READ], []], ids=["tools", "none"])
@pytest.mark.parametrize("last", [[EDIT], [TEST], []], ids=["same", "other", "none"])
@pytest.mark.parametrize(
    "rewrite",
    [
        lambda history: history,
        lambda history: [GO],
        lambda history: [GO, *history[3:]],
        lambda history: history[:3],
        lambda history: [*history[:3], GO],
        lambda history: [*history[:3], Message("assistant"), GO],
        lambda history: [*history, Message("assistant", "Paused.")],
    ],
    ids=["kept", "cleared", "compacted", "unanswered", "interrupted", "empty-reply", "paused"],
)
async def test_claude_is_offered_the_right_tools_whatever_the_history(first, last, rewrite):
    run = Run("anthropic/claude-opus-5")
    await run.turn(*first)
    await run.turn(EDIT)
    run.history = rewrite(run.history)
    assert offered_by_claude(await run.send(*last)) == {tool.name for tool in last}


async def test_thinking_stays_until_what_came_before_it_changes():
    run = Run("anthropic/claude-sonnet-5-5", reasoning_effort="none")  # the server drops none
    run.next = blocks(thinking_block(0, "Hm.", "signed"), call_block(1, "c"))
    await run.turn(READ)
    await run.turn(EDIT)
    assert str(await run.send(READ)).count("signed") == 2
    run.history.append(GO)  # so the last system message is out of place
    assert "signed" not in str(await run.send(READ))


async def test_without_phases_claude_gets_no_beta():
    run = Run("anthropic/claude-opus-5")
    await run.turn(READ)
    assert names(await run.send(EDIT, all_tools=())) == ["edit"]
    assert [request.headers.get("anthropic-beta") for request in run.requests] == [BETA, None]


@pytest.mark.parametrize("name", ["groq/m", "openai/gpt-5", "openai/gpt-6", "anthropic/m"])
@pytest.mark.parametrize(
    "refusal",
    [
        (400, "Thinking may not be enabled when tool_choice forces tool use."),
        (404, "No endpoints found that support the provided 'tool_choice' value."),
        (422, "Bad input."),
    ],
)
async def test_a_refused_choice_is_left_out_from_then_on(name, refusal):
    run = Run(name, refuses=lambda body: "tool_choice" in body and refusal)
    assert names(await run.turn(READ, must_call=True)) == ["read"]
    before = len(run.requests)
    assert names(await run.turn(EDIT, must_call=True)) == ["edit"]
    assert len(run.requests) == before + 1


async def test_a_call_is_still_demanded_where_only_allowed_tools_is_refused():
    refusal = (400, "Invalid value: 'allowed_tools'.")
    run = Run("openai/gpt-4o", refuses=lambda body: "allowed_tools" in str(body) and refusal)
    body = await run.turn(READ, must_call=True)
    assert (names(body), body["tool_choice"]) == (["read"], "required")


@pytest.mark.parametrize("words", ["tool_addition is not supported", "messages.3: no"])
async def test_refused_tool_changes_give_way_to_a_changed_list(words):
    run = Run("anthropic/claude-opus-5", refuses=lambda body: notes(body) and (400, words))
    await run.turn(READ)
    body = await run.turn(EDIT, must_call=True)
    assert (names(body), body["tool_choice"]) == (["edit"], ANY)
    assert names(await run.turn(TEST)) == ["test"]
    assert len(run.requests) == 4


async def test_a_refused_beta_is_dropped_though_the_body_is_the_same():
    def refuses(body):
        return "anthropic-beta" in run.requests[-1].headers and (400, f"Unexpected value {BETA}")

    run = Run("anthropic/claude-opus-5", refuses=refuses)
    await run.turn(*ALL)
    first, second = run.requests
    assert first.content == second.content


@pytest.mark.parametrize("words", ["The toolConfig field must be defined", "Bad input."])
async def test_a_server_that_needs_the_tools_of_old_calls(words):
    run = Run("openai/m", ELSEWHERE, lambda body: "read" not in names(body) and (400, words))
    await run.turn(READ)
    body = await run.turn()
    assert (names(body), body["tool_choice"]) == (["read"], "none")
    assert names(await run.turn(EDIT)) == ["edit", "read"]


@pytest.mark.parametrize(("status", "requests"), [(400, 4), (401, 1), (429, 1), (500, 1)])
async def test_another_failure_is_reported_and_changes_nothing(status, requests):
    run = Run("openai/gpt-5", refuses=lambda body: (status, "Not today."))
    with pytest.raises(ModelError, match="Not today"):
        await run.send(READ, must_call=True)
    run.refuses = lambda body: None
    await run.send(READ, must_call=True)
    assert len(run.requests) == requests + 1
    assert run.requests[-1].content == run.requests[0].content


@pytest.mark.parametrize(
    ("provider", "stream", "words"),
    [
        (
            "anthropic",
            blocks(thinking_block(0, "Hm.", "signed"), call_block(1, "c")),
            "messages.1.content.0: Invalid `signature` in `thinking` block",
        ),
        (
            "openai-responses",
            items(reasoning_item(encrypted_content="signed"), call_item("c")),
            "The encrypted content for item rs_1 could not be verified.",
        ),
    ],
    ids=["anthropic", "responses"],
)
async def test_another_models_reasoning_is_left_out_once_refused(provider, stream, words):
    first = Run(f"{provider}/one")
    first.next = stream
    await first.turn(READ)
    second = Run(f"{provider}/two", refuses=lambda body: "signed" in str(body) and (400, words))
    second.history, second.cache = first.history, first.cache
    assert "noon" in str(await second.send(EDIT))
    assert [b"signed" in request.content for request in second.requests] == [True, False]


async def test_gemini_gets_the_stand_in_for_a_signature_that_it_refuses():
    refusal = (400, "Corrupted thought signature.")
    run = Run("gemini/m", refuses=lambda body: "signed" in str(body) and refusal)
    native = Native(run.model._endpoint.origin, {"calls": [{"google": "signed"}]})
    run.history += [Message("assistant", tool_calls=asking("c").tool_calls, native=native)]
    run.history += [result("c")]
    assert "skip_thought_signature_validator" in str(await run.send(READ))
    assert len(run.requests) == 2


async def test_the_only_tool_is_demanded_once_where_the_server_takes_that():
    run = Run("groq/m")
    bodies = [await run.turn(*tools, must_call=True) for tools in ([READ], [READ, EDIT])]
    assert [body.get("parallel_tool_calls") for body in bodies] == [False, None]

    refusal = (400, "Unsupported parameter: 'parallel_tool_calls'.")
    run = Run("groq/m", refuses=lambda body: "parallel_tool_calls" in body and refusal)
    assert (await run.turn(READ, must_call=True))["tool_choice"] == "required"
