"""Faults and connections, against real servers on loopback, under both transports."""

import asyncio
import contextlib
import email.utils
import gc
import gzip
import itertools
import socket
import ssl
import subprocess
import sys
import threading
import time
import tracemalloc

import httpx
import pytest

from fsm_agent import Agent, Limits, Retry
from fsm_agent.conversation.messages import Message, Usage
from fsm_agent.providers import ModelError, ReasoningDelta, Request, resolve
from fsm_agent.providers.http import pool, remote
from fsm_agent.runtime import models
from tests import needs
from tests.providers import wire
from tests.providers.server import (
    HANG_UP,
    SILENCE,
    Response,
    Server,
    answer,
    delta,
    failure,
    fragment,
)
from tests.providers.wire import GO, ask

KEY = "sk-test-0123456789"
OK = answer("ok")

pytestmark = pytest.mark.usefixtures("transport")


def model_at(server, **settings):
    return resolve("openai/m", base_url=server.url, api_key=KEY, **settings)


async def error_of(model):
    with pytest.raises(ModelError) as caught:
        await ask(model)
    return caught.value


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


def connections(server):
    return [request.connection for request in server.requests]


@pytest.mark.parametrize(
    ("provider", "stream"),
    [
        ("openai", OK.body),
        ("anthropic", wire.blocks(wire.text_block(0, "ok"))),
        ("openai-responses", wire.items(wire.message_item("ok"))),
    ],
    ids=["chat", "anthropic", "responses"],
)
async def test_consecutive_streams_share_a_connection(provider, stream):
    with Server(default=Response(wire.split(stream, 5))) as server:
        model = resolve(f"{provider}/m", base_url=server.url)
        assert [(await ask(model)).message.content for _ in range(3)] == ["ok"] * 3
        assert connections(server) == [0, 0, 0]
        await model.aclose()
        await until(lambda: not server.open_connections)


async def test_concurrent_streams_have_their_own_and_few_are_kept(monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE", 3)
    go = threading.Event()
    with Server(default=Response([go, OK.body])) as server:
        model = model_at(server)
        streams = asyncio.gather(*(ask(model) for _ in range(8)))
        await until(lambda: len(set(connections(server))) == 8)
        go.set()
        await streams
        await until(lambda: server.open_connections == 3)


async def test_a_client_is_lent_again_while_its_return_closes_an_older_one(monkeypatch):
    class Client:
        async def aclose(self):
            await asyncio.sleep(0)

    monkeypatch.setattr(pool, "MAX_IDLE", 1)
    clients, before = pool.Pool(Client), len(pool._lent)
    older, newer = await clients.borrow(), await clients.borrow()
    await clients.give_back(older, True)
    _, again = await asyncio.gather(clients.give_back(newer, True), clients.borrow())
    await clients.give_back(again, True)
    assert again is newer and len(pool._lent) == before


async def test_without_room_an_idle_client_is_closed_before_another_is_lent(monkeypatch):
    closed = []

    class Client:
        async def aclose(self):
            await asyncio.sleep(0.01)
            closed.append(self)

    first, second = pool.Pool(Client), pool.Pool(Client)
    await first.give_back(idle := await first.borrow(), True)
    size = pool._count_clients()
    monkeypatch.setattr(pool._allowance, "size", lambda: size)
    client = await second.borrow()
    assert closed == [idle]
    await second.give_back(client, False)


async def test_an_idle_connection_expires_when_another_model_is_used(monkeypatch):
    monkeypatch.setattr(pool, "KEEP_ALIVE_SECONDS", 0.01)
    with Server(OK) as first, Server(OK) as second:
        unused = model_at(first)
        await ask(unused)
        await asyncio.sleep(0.02)
        await ask(model_at(second))
        await until(lambda: not first.open_connections)


async def test_requests_that_wait_for_room_go_in_order_past_a_cancelled_one(monkeypatch):
    monkeypatch.setattr(pool._allowance, "size", lambda: len(before) + 1)
    go, before = threading.Event(), set(pool._lent)
    with Server(default=Response([go, OK.body])) as server:
        model = model_at(server)
        asks = [asyncio.create_task(ask(model, [Message("user", text)])) for text in "abcd"]
        await until(lambda: server.requests)
        asks.pop(1).cancel()
        go.set()
        await asyncio.gather(*asks)
    assert [each.json["messages"][0]["content"] for each in server.requests] == list("acd")
    assert pool._lent == before


async def test_an_agent_keeps_the_connections_of_only_so_many_models(monkeypatch):
    monkeypatch.setattr(models, "MAX_KEPT", 2)
    with Server(default=OK) as server:
        agent = Agent("openai/own", base_url=server.url)
        for name in ["own", "a", "b", "c", "d", "own"]:
            await agent.run("Go", model=f"openai/{name}")
        await until(lambda: server.open_connections == 3)
    assert connections(server) == [0, 1, 2, 3, 4, 0]


async def test_a_dropped_model_closes_its_connections():
    with Server(OK) as server:
        await ask(model_at(server))
        gc.collect()
        await until(lambda: not server.open_connections)


SHUTDOWN = """
import asyncio, gc, sys
from fsm_agent.conversation.messages import Message
from fsm_agent.providers import Request, resolve
async def ask(model):
    async for chunk in model.stream(Request([Message("user", "x" * 2_000_000)])): pass
    print(chunk.message.content)
async def ask_and_drop():
    await ask(resolve("openai/m", base_url=sys.argv[1]))
kept = resolve("openai/m", base_url=sys.argv[1])
for work in (ask(kept), ask(kept), ask_and_drop()):
    asyncio.run(work)
gc.collect()
"""


def test_loops_that_end_leave_no_warning():
    with Server(default=OK) as server:
        command = [sys.executable, "-W", "always::ResourceWarning", "-c", SHUTDOWN, server.url]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["ok"] * 3, "")
    assert len(server.requests[0].body) > 2_000_000


@pytest.mark.parametrize("closing", [HANG_UP, Response(status=None, then="reset")])
@pytest.mark.parametrize("own_client", [False, True])
async def test_only_a_reused_connection_is_reopened(closing, own_client):
    with Server(closing, OK, closing, OK, closing, closing, OK) as server:
        async with httpx.AsyncClient(verify=False) as client:
            model = model_at(server, http_client=client if own_client else None)
            assert (await error_of(model)).kind == "retry"
            await ask(model)
            await ask(model)
            assert (await error_of(model)).kind == "retry"
    assert connections(server) == [0, 1, 1, 2, 2, 3]


async def test_a_connection_closed_while_idle_is_no_failure():
    with Server(default=Response(OK.body, then="close")) as server:
        model = model_at(server)
        assert [(await ask(model)).message.content for _ in range(20)] == ["ok"] * 20


async def test_what_a_server_says_on_an_idle_connection_is_no_reply():
    head = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % len(OK.body)
    farewell = b"HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\n\r\n"
    idle = threading.Event()
    with Server(Response([head + OK.body, idle, farewell], None, then="drop"), OK) as server:
        model = model_at(server)
        await ask(model)
        idle.set()
        await until(lambda: not server.open_connections)
        assert (await ask(model)).message.content == "ok"


@pytest.mark.parametrize("size", [65_000, 66_000, 3_000_000])
async def test_a_long_request_arrives_whole_also_when_it_is_sent_again(size):
    prompt = "".join(map(str, range(size)))[:size]
    with Server(OK, HANG_UP, OK) as server:
        model = model_at(server)
        for _ in range(2):
            *_, reply = [each async for each in model.stream(Request([Message("user", prompt)]))]
            assert reply.message.content == "ok"
    assert [each.json["messages"][0]["content"] for each in server.requests] == [prompt] * 3


async def test_a_cancelled_request_is_not_sent_on():
    size = 30_000_000  # more than the system buffers
    with socket.create_server(("127.0.0.1", 0)) as listener:
        model = resolve("openai/m", base_url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        sending = asyncio.ensure_future(anext(model.stream(Request([Message("user", "x" * size)]))))
        peer, _ = await asyncio.to_thread(listener.accept)
        with peer, peer.makefile("rb") as reader:
            await asyncio.to_thread(reader.read, 100_000)
            sending.cancel()
            await asyncio.wait([sending])
            assert len(await asyncio.to_thread(reader.read)) < size - 100_000


async def test_the_idle_timeout_ends_a_long_request_that_the_server_stops_reading():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, retry = (
            f"http://127.0.0.1:{listener.getsockname()[1]}",
            Retry(retries=0, idle_seconds=1),
        )
        agent = Agent("openai/m", base_url=url, retry=retry, limits=Limits(tokens=0))
        run = agent.start("x" * 30_000_000)
        peer, _ = await asyncio.to_thread(listener.accept)
        with peer:
            await asyncio.to_thread(peer.recv, 100)
            peer.sendall(b"HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n")
            error = (await run.result()).error
    assert "sent nothing for 1 s" in error or "HTTP 401" in error


async def test_a_cancelled_handshake_closes_its_connection():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        model = resolve("openai/m", base_url=f"https://127.0.0.1:{listener.getsockname()[1]}")
        sending = asyncio.ensure_future(ask(model))
        peer, _ = await asyncio.to_thread(listener.accept)
        with peer:
            peer.settimeout(5)
            await asyncio.to_thread(peer.recv, 65536)
            sending.cancel()
            await asyncio.wait([sending])
            assert await asyncio.to_thread(peer.recv, 65536) == b""


@pytest.mark.parametrize("transport", ["httpx"], indirect=True)
async def test_what_patches_the_transport_of_httpx_gets_the_requests(monkeypatch):
    async def mocked(self, request):
        return httpx.Response(200, content=answer(request.url.path).body)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", mocked)
    with Server() as server:
        assert (await ask(model_at(server))).message.content == "/v1/chat/completions"


@pytest.mark.parametrize("transport", ["aiohttp"], indirect=True)
async def test_a_refusal_is_heard_before_a_long_request_is_all_sent():
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as peers:
        listener.settimeout(20)
        model = resolve("openai/m", base_url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        for _ in range(2):  # the second cannot use the first's connection
            request = Request([Message("user", "x" * 30_000_000)])
            sending = asyncio.ensure_future(anext(model.stream(request)))
            peer, _ = await asyncio.to_thread(listener.accept)
            await asyncio.to_thread(peers.enter_context(peer).recv, 100)
            peer.sendall(b"HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n")
            with pytest.raises(ModelError, match="HTTP 401"):
                await sending


async def test_a_port_where_nothing_listens():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        error = await error_of(resolve("openai/m", base_url=f"http://me:password1@{address}"))
    assert error.kind == "retry" and address in str(error) and "password1" not in str(error)


@pytest.mark.parametrize("then", ["end", "drop", "reset"])
async def test_a_stream_that_ends_inside_a_call(then):
    with Server(Response([fragment("write", '{"body":"fir', id="c"), 0.02], then=then)) as server:
        assert (await error_of(model_at(server))).kind == "retry"
    assert len(server.requests) == 1


async def test_a_failure_carries_the_usage_so_far():
    with Server(Response([wire.MESSAGE_START, 0.2], then="drop")) as server:
        error = await error_of(resolve("anthropic/m", base_url=server.root))
    assert (error.kind, error.usage) == ("retry", Usage(7, 1))


@pytest.mark.parametrize("then", ["drop", "stall"])
async def test_a_whole_reply_stands_whatever_follows_it(then):
    with Server(Response([OK.body, 0.2], then=then), OK) as server:
        model = model_at(server)
        assert [(await ask(model)).message.content for _ in range(2)] == ["ok", "ok"]


async def test_something_other_than_http():
    with Server(Response(b"SSH-2.0-test\r\n\r\n", status=None, then="drop")) as server:
        assert "No answer from" in str(await error_of(model_at(server)))


async def test_an_error_has_the_message_status_and_id_but_no_key():
    headers = {"x-request-id": "req_7", "retry-after": "2.5"}
    message = f"Slow down,\n{KEY}\x1b[2J " + "x" * 9000
    with Server(failure(429, message, headers=headers)) as server:
        error = await error_of(model_at(server))
    assert (error.kind, error.status, error.request_id) == ("retry", 429, "req_7")
    assert error.retry_after == 2.5 and len(str(error)) < 1200
    assert str(error).startswith(r"openai/m: Slow down, [redacted]\x1b[2J xx")
    assert str(error).endswith("(HTTP 429, request req_7)")


async def test_headers_that_steer_a_retry():
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    with Server(
        failure(400, headers={"x-should-retry": "true", "retry-after-ms": "250"}),
        failure(503, headers={"x-should-retry": "false", "retry-after": date}),
        failure(500, "tools param requires --jinja flag", headers={"retry-after": "nan"}),
    ) as server:
        model = model_at(server)
        errors = [await error_of(model) for _ in range(3)]
    assert [error.kind for error in errors] == ["retry", "fatal", "fatal"]
    assert [error.retry_after for error in errors] == [0.25, pytest.approx(1000, abs=120), None]


async def test_an_error_body_that_stalls(monkeypatch):
    monkeypatch.setattr(remote, "ERROR_BODY_SECONDS", 0.3)
    with Server(Response(b"Overloaded", 503, then="stall")) as server:
        assert "Overloaded (HTTP 503)" in str(await error_of(model_at(server)))


@pytest.mark.parametrize("own_client", [False, True])
async def test_no_redirect_is_followed(own_client):
    with Server() as other, Server(Response(b"", 307, {"location": other.url})) as server:
        async with httpx.AsyncClient(follow_redirects=True, verify=False) as client:
            error = await error_of(model_at(server, http_client=client if own_client else None))
    assert error.kind == "fatal" and other.url in str(error) and not other.requests


def endless(start, filler, **more):
    return Response(
        itertools.chain([start], itertools.repeat(filler * (65536 // len(filler)))), **more
    )


def bomb(filler, **more):
    packed = gzip.compress(b"data: " + filler * ((40 << 20) // len(filler)), 1)
    return Response(packed, headers={"content-encoding": "gzip"}, **more)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: endless(b"data: ", b"x"), "line or event"),
        (lambda: endless(b"", b"data: " + b"x" * 999 + b"\n"), "line or event"),
        (lambda: endless(b"<html>", b"<p>Hello</p>\n"), "HTML page"),
        (lambda: endless(b"", b"x"), "event stream was due"),
        (lambda: endless(b"", b"x", status=400), "HTTP 400"),
        (lambda: endless(b"", delta(content="x" * 5000)), "longer than"),
        (lambda: bomb(b"x"), "line or event"),
        (lambda: bomb(b"x", status=400), "HTTP 400"),
        (lambda: bomb(b"x" * 9999 + b"\n:"), "inflates"),
        (lambda: Response(b"x", headers={"content-encoding": "br"}), "compressed as 'br'"),
    ],
)
async def test_a_body_without_end_is_refused_in_bounded_memory(make, words):
    with Server(make()) as server:
        model = model_at(server)
        tracemalloc.start()
        try:
            error = await error_of(model)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert error.kind == "fatal" and words in str(error) and peak < 24 << 20
        await until(lambda: not server.open_connections)


async def test_a_compressed_stream_is_read():
    text = "word " * 50_000
    pieces = wire.split(gzip.compress(answer(text).body), 100)
    with Server(Response(pieces, headers={"content-encoding": "gzip"})) as server:
        assert (await ask(model_at(server))).message.content == text


@pytest.mark.parametrize("leave", ["close", "cancel", "cancel before the response"])
async def test_leaving_early_closes_the_connection_and_leaves_no_task(leave):
    thinking = Response(delta(reasoning_content="Hm"), then="stall")
    with Server(SILENCE if "before" in leave else thinking) as server:
        model, tasks = model_at(server), asyncio.all_tasks()
        stream = model.stream(Request([GO]))
        if "before" not in leave:
            assert await anext(stream) == ReasoningDelta("Hm")
        if leave == "close":
            await stream.aclose()
        else:
            waiting = asyncio.ensure_future(anext(stream))
            await asyncio.sleep(0)
            await until(lambda: server.requests)
            waiting.cancel()
            with pytest.raises(asyncio.CancelledError):
                await waiting
        await until(lambda: not server.open_connections and asyncio.all_tasks() == tasks)
        assert len(server.requests) == 1


async def test_the_users_client_keeps_its_headers_and_hooks_and_stays_open():
    timeouts = []

    async def look(response):
        timeouts.append(response.request.extensions["timeout"]["read"])
        await response.aread()

    settings = {"headers": {"x-team": "a"}, "event_hooks": {"response": [look]}, "verify": False}
    with Server(default=OK) as server:
        async with httpx.AsyncClient(**settings) as client:
            model = model_at(server, http_client=client)
            await ask(model)
            await model.aclose()
            client.timeout = 77
            assert (await ask(model)).message == Message("assistant", "ok")
    assert timeouts == [None, 77] and server.requests[0].headers["x-team"] == "a"


async def test_proxy_variables(monkeypatch):
    with Server(OK) as server, Server(OK) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:pw@127.0.0.1:{proxy.port}")
        await ask(model_at(server))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        await ask(model_at(server))
    (passed,), (direct,) = proxy.requests, server.requests
    assert (passed.path, direct.path) == (f"{server.url}/chat/completions", "/v1/chat/completions")
    assert passed.headers["proxy-authorization"] == "Basic bWU6cHc="


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    arguments = [needs.program("openssl"), *command.split(), *names.split()]
    subprocess.run(arguments, cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return folder / "cert.pem", context


async def test_a_long_reply_over_tls_waits_for_a_slow_reader(certificate, monkeypatch):
    file, context = certificate
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    with Server(default=answer(*["x" * 50_000] * 40), tls=context) as server:
        model = model_at(server)
        for _ in range(2):
            async for chunk in model.stream(Request([GO])):
                last = await asyncio.sleep(0.002, chunk)
            assert last.message.content == "x" * 2_000_000
    assert connections(server) == [0, 0]


async def test_certificate_variables_also_through_a_proxy(certificate, monkeypatch):
    file, context = certificate
    with Server(default=OK, tls=context) as server, Server(tunnel_to=server) as proxy:
        error = await error_of(model_at(server))
        assert error.kind == "fatal" and "SSL_CERT_FILE" in str(error) and not server.requests
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        await ask(model_at(server))
        monkeypatch.setenv("HTTPS_PROXY", proxy.root)
        await ask(model_at(server))
    assert [request.method for request in proxy.requests] == ["CONNECT"]
    assert KEY not in str(proxy.requests) and len(server.requests) == 2
