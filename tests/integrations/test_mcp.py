import asyncio
import contextlib
import gzip
import socket
import sys

import pytest

from fsm_agent.errors import ConfigError
from fsm_agent.integrations.mcp import MCPServer
from fsm_agent.tools import Toolbox, ToolContext, ToolSource, tool
from tests import needs
from tests.integrations.mcp_launch import SILENT, listening, over_stdio
from tests.tools.calls import call_of, is_running, pids_in, run_call, until, use

wire = needs.module("mcp_types")
arguments = needs.module("fsm_agent.integrations.mcp.arguments")
connection = needs.module("fsm_agent.integrations.mcp.connection")
translation = needs.module("fsm_agent.integrations.mcp.translation")
transports = needs.module("fsm_agent.integrations.mcp.transports")


@pytest.fixture(autouse=True)
async def _no_task_is_left():
    yield
    assert asyncio.all_tasks() == {asyncio.current_task()}


def python(code, **options):
    return MCPServer("odd", command=sys.executable, args=["-c", code], **options)


async def refusal(server):
    with pytest.raises(ConfigError) as caught:
        async with server.connect():
            pass
    return str(caught.value)


@contextlib.asynccontextmanager
async def answering(head, body=b""):
    """The address of a web server that gives one answer to everything, and what it was asked."""
    asked = []

    async def answer(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(f"HTTP/1.1 {head}\r\nConnection: close\r\n".encode())
        writer.write(f"Content-Length: {len(body)}\r\n\r\n".encode() + body)
        await reader.read()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp", asked
    await until(lambda: len(asyncio.all_tasks()) == 1)


async def check_the_shop(tools):
    box = Toolbox(tools)
    assert box.tools["add"].schema.description == "Add two numbers."
    sums = await asyncio.gather(*(use(tools, "add", a=n, b=1) for n in range(5)))
    assert [each.content for each in sums] == ["1", "2", "3", "4", "5"]
    assert "'one' is not of type 'integer'" in box.prepare(call_of("add", a="one", b=2))
    assert "'b' is a required property" in box.prepare(call_of("add", a=1))
    assert (await use(tools, "orders_find")).content == "order 7"
    failed = await use(tools, "fail")
    assert failed.is_error and failed.content.startswith("Error") and "stock" in failed.content
    (image,) = (await use(tools, "picture")).images
    assert image.url.startswith("data:image/png;base64,")
    large = (await use(tools, "large", size=2_000_000)).content
    assert len(large) <= 25_000 and large[0] + large[-1] == "az"
    reports = []
    await run_call(box, call_of("count"), ToolContext(progress=reports.append))
    assert reports == ["1 of 2", "nearly"]
    late = await use([tool(box.tools["slow"], timeout=0.1)], "slow")
    assert late.is_error and "timed out" in late.content
    assert (await use(tools, "add", a=1, b=1)).content == "2"


async def test_tools_over_stdio():
    server = over_stdio(timeout=50)
    assert isinstance(server, ToolSource)
    async with server.connect() as tools:
        assert {(each.approval, each.timeout) for each in tools} == {(False, 50)}
        await check_the_shop(tools)


async def test_tools_over_http_with_headers_and_two_runs_at_once(tmp_path):
    async with listening(tmp_path) as url:
        server = MCPServer("shop", url=url, headers={"X-Team": "blue\n"})
        async with server.connect() as tools:
            async with server.connect() as others:
                assert (await use(others, "header", name="x-team")).content == "blue"
            await check_the_shop(tools)
            died = await use(tools, "die")
            after = await use(tools, "add", a=1, b=1)
    assert died.is_error and after.is_error and "MCP server 'shop'" in after.content


@pytest.mark.filterwarnings("ignore:.*to allow")
async def test_a_child_gets_no_keys_exits_by_itself_and_leaves_nothing(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-servers")
    farewell = tmp_path / "farewell"
    server = over_stdio(env={"FAREWELL": str(farewell)}, approval=True, allow=["pid", "spwan"])
    monkeypatch.setattr(transports, "EXIT_SECONDS", 30)
    async with server.connect() as tools:
        assert [each.name for each in tools if not each.approval] == ["pid"]
        assert (await use(tools, "variable", name="OPENAI_API_KEY")).content == "unset"
        pids = [int((await use(tools, name)).content) for name in ("pid", "spawn")]
        assert all(map(is_running, pids))
    assert farewell.read_text() == "exited by itself"
    await until(lambda: not any(map(is_running, pids)))
    assert "no tool 'spwan' to allow. Did you mean 'spawn'?" in caplog.text
    assert "no longer connected" in (await use(tools, "pid")).content


async def test_a_server_that_dies_gives_error_results():
    async with over_stdio().connect() as tools:
        died, after = await use(tools, "die"), await use(tools, "add", a=1, b=2)
    assert died.is_error and after.is_error and "disk on fire" in after.content


async def test_an_oversized_message_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(transports, "MAX_MESSAGE_BYTES", 100_000)
    async with listening(tmp_path, "json") as url:
        for server in (over_stdio(), MCPServer("shop", url=url)):
            async with server.connect() as tools:
                result = await use(tools, "large", size=1_000_000)
            assert result.is_error and "over 100,000 bytes" in result.content


async def test_every_page_is_listed_and_true_allows_all():
    async with over_stdio("paged", approval=True, allow=True).connect() as tools:
        assert [each.name for each in tools] == [f"tool_{number}" for number in range(5)]
        assert not any(each.approval for each in tools)
        refused = await use(tools, "tool_0")
    assert refused.is_error and "refused the call" in refused.content


async def test_an_endless_list_is_refused(monkeypatch):
    monkeypatch.setattr(connection, "MAX_PAGES", 20)
    assert "does not end within 20 pages" in await refusal(over_stdio("endless"))


async def test_a_failed_start_shows_the_log_without_keys():
    code = "import os, sys; sys.exit('x' * 9000 + '\\x1b[2J bad key ' + os.environ['TOKEN'])"
    message = await refusal(python(code, env={"TOKEN": "secret-123456"}))
    assert message.startswith("MCP server 'odd' could not be connected")
    assert message.endswith("\\x1b[2J bad key [redacted]") and len(message) < 2_200


async def test_a_missing_program_or_folder_is_named(tmp_path):
    assert "'no-such-program'" in await refusal(MCPServer("odd", command="no-such-program"))
    assert "nowhere" in await refusal(python("", cwd=tmp_path / "nowhere"))


async def test_a_server_that_never_answers_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "START_SECONDS", 1.5)
    assert "no answer within 1.5 s" in await refusal(python(SILENT, cwd=tmp_path))
    assert not is_running(*await pids_in(tmp_path / "pid"))


async def test_cancelling_while_connecting_ends_the_child(tmp_path):
    connecting = asyncio.create_task(refusal(python(SILENT, cwd=tmp_path)))
    (pid,) = await pids_in(tmp_path / "pid")
    connecting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await connecting
    assert not is_running(pid)


async def test_http_failures_name_their_cause_and_no_key():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/mcp?key=secret-123456"
        message = await refusal(MCPServer("far", url=url))
    assert "ConnectError" in message and "secret-123456" not in message
    async with answering("401 Unauthorized") as (url, _):
        assert "HTTP 401 Unauthorized" in await refusal(MCPServer("far", url=url))
    packed = "200 OK\r\nContent-Type: application/json\r\nContent-Encoding: gzip"
    async with answering(packed, gzip.compress(bytes(1 << 20))) as (url, _):
        assert "compressed" in await refusal(MCPServer("far", url=url))


@pytest.mark.filterwarnings("ignore:.*only by its server")
async def test_a_remote_reference_is_not_fetched():
    async with answering("200 OK", b'{"type": "null"}') as (url, asked):
        schema = {"required": ["a"], "properties": {"b": {"$ref": url}}}
        validate = arguments.Validator(schema, "find")
        assert await asyncio.to_thread(validate, {"a": 1, "b": 2}) == {"a": 1, "b": 2}
        with pytest.raises(ValueError, match="'a' is a required"):
            await asyncio.to_thread(validate, {"b": 2})
    assert asked == []


def test_every_kind_of_content_is_translated():
    def text_of(*content, **more):
        answer = wire.CallToolResult.model_validate({"content": content, **more})
        return translation.result_from(answer).content

    assert text_of(structuredContent={"n": 1}) == '{"n":1}'
    assert text_of(isError=True) == "Error: the tool failed and gave no reason."
    assert text_of(
        {"type": "resource", "resource": {"uri": "a:b", "text": "inside"}},
        {"type": "resource", "resource": {"uri": "a:b", "blob": "AAAA"}},
        {"type": "resource_link", "name": "log", "uri": "a:log"},
        {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
        {"type": "image", "data": "not base64!", "mimeType": "image/png"},
    ).splitlines() == [
        "inside",
        "[binary data that cannot be shown]",
        "[a link to log: a:log]",
        "[audio/wav data that cannot be shown]",
        "[image/png data that cannot be shown]",
    ]
