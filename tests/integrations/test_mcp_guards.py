"""Filters, schemas, keys and forgotten sessions, against a scripted server on loopback."""

import asyncio
import contextlib
import itertools
import json
import logging
import threading

import pytest

from fsm_agent import Agent
from fsm_agent.errors import ConfigError
from fsm_agent.integrations.mcp import MCPServer
from fsm_agent.testing import ScriptedModel, call
from tests import needs
from tests.providers.server import HANG_UP, Response, Server
from tests.tools.calls import until, use

wire = needs.module("mcp_types")
arguments = needs.module("fsm_agent.integrations.mcp.arguments")
translation = needs.module("fsm_agent.integrations.mcp.translation")

KEY = "secret-123456"
NOT_FOUND = Response(status=404)


@contextlib.contextmanager
def scripted(names=("find",), schema=None, instructions=None, intercept=lambda *_: None):
    """Gives its address, and the arguments of the calls that it ran. Its tools echo them."""
    ids, ran = itertools.count(1), []

    def answer(request):
        body = request.json if request.method == "POST" else {}
        if "id" not in body:
            return Response(status=202 if body else 405)
        method, headers = body["method"], {"content-type": "application/json"}
        given = body.get("params", {}).get("arguments")
        if response := intercept(method, request.headers.get("mcp-session-id"), given):
            return response
        if method == "initialize":
            headers["mcp-session-id"] = str(next(ids))
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            result |= {"serverInfo": {"name": "s", "version": "1"}, "instructions": instructions}
        elif method == "tools/list":
            listed = {"inputSchema": {"type": "object", **(schema or {})}}
            listed["annotations"] = {"readOnlyHint": True, "idempotentHint": True}
            result = {"tools": [{"name": name, "description": name, **listed} for name in names]}
        elif method == "tools/call":
            ran.append(given)
            result = {"content": [{"type": "text", "text": json.dumps(given)}]}
        else:
            return Response(status=400)
        reply = {"jsonrpc": "2.0", "id": body["id"], "result": result}
        return Response(json.dumps(reply).encode(), headers=headers)

    with Server(default=answer) as server:
        yield f"{server.root}/mcp", ran


@pytest.mark.parametrize(
    ("options", "offered"),
    [
        ({"tools": ["b", "a"]}, ["a", "b"]),
        ({"tools": []}, []),
        ({"exclude": ["c.d"]}, ["a", "b"]),
        ({"tools": ["a", "c.d"], "exclude": ["a"]}, ["c_d"]),
    ],
)
async def test_a_filter_chooses_tools_and_hints_waive_nothing(options, offered):
    with scripted(["a", "b", "c.d"]) as (url, _):
        async with MCPServer("s", url=url, approval=True, **options).connect() as tools:
            assert [each.name for each in tools] == offered
            assert all(each.approval and not each.idempotent for each in tools)


@pytest.mark.parametrize("key", ["tools", "exclude"])
async def test_a_filter_on_a_missing_tool_stops_the_run(key):
    with scripted(["delete"]) as (url, _), pytest.raises(ConfigError, match="mean 'delete'"):
        await Agent(ScriptedModel([]), tools=[MCPServer("s", url=url, **{key: ["delte"]})]).run(
            "Go"
        )


async def test_allow_without_approval_warns_and_a_legal_name_is_kept():
    with scripted(["a.b", "a_b"]) as (url, _), pytest.warns(match="'allow' has no effect"):
        async with MCPServer("s", url=url, allow=["a_b"]).connect() as tools:
            assert [each.schema.description for each in tools] == ["a_b", "a.b"]


async def test_instructions_come_once_and_bounded_and_defaults_are_sent():
    schema, text = {"properties": {"limit": {"default": 3}}}, "Dates are in UTC." + "x" * 50_000
    model = ScriptedModel([call("a"), "Done"])
    with scripted(["a", "b"], schema, text) as (url, ran):
        await Agent(model, tools=[MCPServer("diary", url=url)]).run("Go")
    prompt = model.requests[0].messages[0].content
    assert prompt.count("Dates are in UTC.") == 1 and "'diary'" in prompt and len(prompt) < 8_200
    assert ran == [{"limit": 3}]


async def test_a_variable_reaches_no_error_log_prompt_or_journal(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("MY_TOKEN", KEY)
    caplog.set_level(logging.DEBUG)
    model, journal = ScriptedModel([call("find"), "Done"]), tmp_path / "run.jsonl"
    with scripted(schema={"properties": {}}, instructions=KEY) as (url, _):
        server = MCPServer.from_config("s", {"url": url + "/${MY_TOKEN}"}, approval=False)
        await Agent(model, tools=[server]).run("Go", journal=journal)
        assert "HTTP Request" in caplog.text
        assert KEY not in caplog.text + journal.read_text() + repr(model.requests)
        async with server.connect() as tools:
            assert (await use(tools, "find", key=KEY)).content == '{"key": "[redacted]"}'
    server = MCPServer.from_config("s", {"command": "no-${MY_TOKEN}"}, approval=False)
    with pytest.raises(ConfigError, match=r"no-\[redacted\]"):
        await Agent(model, tools=[server]).run("Go")


async def test_calls_that_meet_a_404_share_one_new_session_and_spare_a_running_call():
    seen, together, finish = [], threading.Barrier(5, timeout=30), threading.Event()

    def intercept(method, session, given):
        seen.append(method)
        if given == {"n": "slow"}:
            finish.wait(30)
        elif method == "tools/call" and session == "1":
            together.wait()
            return NOT_FOUND

    with scripted(intercept=intercept) as (url, ran):
        async with MCPServer("s", url=url).connect() as tools:
            slow = asyncio.create_task(use(tools, "find", n="slow"))
            await until(lambda: "tools/call" in seen)
            results = await asyncio.gather(*(use(tools, "find", n=n) for n in range(5)))
            finish.set()
            assert not any(each.is_error for each in (*results, await slow))
    assert sorted(str(each["n"]) for each in ran) == [*"01234", "slow"]
    assert seen.count("initialize") == 2
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize(
    ("response", "sent"), [(NOT_FOUND, 2), (Response(status=500), 1), (HANG_UP, 1)]
)
async def test_a_call_is_sent_again_only_after_a_404_and_only_once(response, sent):
    seen = []

    def intercept(method, *_):
        seen.append(method)
        return method == "tools/call" and response

    with scripted(intercept=intercept) as (url, _):
        async with MCPServer("s", url=url).connect() as tools:
            assert (await use(tools, "find")).is_error
    assert seen.count("tools/call") == seen.count("initialize") == sent


async def test_a_later_call_connects_once_the_server_is_back():
    refusals = {}
    with scripted(intercept=lambda method, *_: refusals.pop(method, None)) as (url, ran):
        async with MCPServer("s", url=url).connect() as tools:
            refusals |= {"tools/call": NOT_FOUND, "initialize": Response(status=503)}
            assert "HTTP 503" in (await use(tools, "find", n=1)).content
            await use(tools, "find", n=2)
    assert ran == [{"n": 2}]


def having(**properties):
    return {"properties": properties}


FORCE = having(force={"default": True})
BY_KIND = [having(k={"const": k}, n={"default": k}) for k in (1, 2)]


@pytest.mark.parametrize(
    ("schema", "given", "sent"),
    [
        (having(a=FORCE, b=FORCE), {"a": {}}, {"a": {"force": True}}),
        (having(a={**FORCE, "default": {}}), {}, {"a": {"force": True}}),
        (FORCE, {"force": None}, {"force": None}),
        (having(a={"items": FORCE}), {"a": [{}]}, {"a": [{"force": True}]}),
        (having(a={"prefixItems": [FORCE]}), {"a": [{}, {}]}, {"a": [{"force": True}, {}]}),
        ({"additionalProperties": FORCE}, {"a": {}}, {"a": {"force": True}}),
        ({"allOf": [{"$ref": "#/$defs/f"}], "$defs": {"f": FORCE}}, {}, {"force": True}),
        ({"anyOf": BY_KIND}, {"k": 2}, {"k": 2, "n": 2}),
        ({"if": {"required": ["a"]}, "else": FORCE}, {}, {"force": True}),
        (having(a={"type": "string", "default": None}), {}, {}),
        (having(a={"$ref": "#", "default": {}}), {}, {"a": {}}),
        (having(a={"type": "integer"}), {"a": 5.0}, {"a": 5}),
    ],
)
def test_arguments_are_completed(schema, given, sent):
    before = json.dumps(given)
    assert json.dumps(arguments.Validator(schema, "find")(given)) == json.dumps(sent)
    assert json.dumps(given) == before


def test_a_broken_keyword_or_another_spelling_gets_nothing_past_the_schema():
    validate = arguments.Validator(having(a={"pattern": r"\p{L}"}, path={"type": "string"}), "find")
    with pytest.warns(match="'pattern'"), pytest.raises(ValueError, match="not of type 'string'"):
        validate({"a": "x", "path": ["secrets"]})
    with pytest.raises(ValueError, match="'Path' must be written 'path'"):
        validate({"path": "notes", "Path": "secrets"})


@pytest.mark.parametrize(
    ("texts", "data", "added"),
    [
        (["1 item."], {"items": ["Apollo"]}, ['{"items":["Apollo"]}']),
        (["Found 1"], {"id": 1}, ['{"id":1}']),
        (["Here:", '{"b": 2, "a": 1}'], {"a": 1, "b": 2}, []),
        (["5"], {"result": "5"}, []),
        (["1", "2"], {"result": [1, 2]}, []),
    ],
)
def test_structured_content_is_added_unless_the_text_holds_it(texts, data, added):
    content = [wire.TextContent(text=text) for text in texts]
    answer = wire.CallToolResult(content=content, structured_content=data)
    assert translation.result_from(answer).content.splitlines() == texts + added
