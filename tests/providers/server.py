"""A scripted HTTP server on loopback, and builders of Chat Completions streams.

    with Server(calls(("add", {"a": 1})), failure(429, "Slow down"), answer("Done")) as server:
        agent = Agent("openai/m", base_url=server.url)
        ...
        server.requests[1].json["messages"]

It runs on threads, so it serves sync tests, async tests and subprocesses alike.
"""

import contextlib
import itertools
import json
import select
import socket
import socketserver
import struct
import threading
import time
from collections import deque
from collections.abc import Iterable

from attrs import field, frozen

DONE = b"data: [DONE]\n\n"


@frozen
class Response:
    """`body` is bytes, or pieces: bytes to send, seconds to wait, or a threading.Event to await.

    `then` says what follows the body:
    end      the response ends, and the connection stays open
    close    the response ends, and the connection is closed without notice
    drop     the connection is closed with the response unfinished
    reset    the same, with a TCP reset
    stall    silence, until the client leaves

    With no `status`, the body is all that is sent: not even a status line.
    """

    body: bytes | Iterable = b""
    status: int | None = 200
    headers: dict = field(factory=dict)
    then: str = "end"


HANG_UP = Response(status=None, then="drop")
SILENCE = Response(status=None, then="stall")


@frozen
class Received:
    method: str
    path: str
    headers: dict  # with names in lower case
    body: bytes
    connection: int  # counted from 0

    @property
    def json(self):
        return json.loads(self.body)


def event(data, name=None):
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {json.dumps(data)}\n\n".encode()


def delta(finish=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def fragment(name=None, arguments="", *, id=None, index=0, **more):
    function = {"name": name, "arguments": arguments}
    return delta(tool_calls=[{"index": index, "id": id, "function": function, **more}])


def ending(finish="stop", usage=(10, 5)):
    """The finish reason, the usage (input, output) unless it is None, and [DONE]."""
    if usage is None:
        return delta(finish) + DONE
    counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return delta(finish) + event({"choices": [], "usage": counts}) + DONE


def answer(*texts, finish="stop", usage=(10, 5)):
    """A reply with a delta for each text."""
    return Response(b"".join(delta(content=text) for text in texts) + ending(finish, usage))


_ids = itertools.count(1)


def calls(*wanted, text="", finish="tool_calls", usage=(10, 5)):
    """A reply with calls: (name, arguments) or (name, arguments, id). Text is sent as it is."""
    body = delta(content=text) if text else b""
    for index, (name, arguments, *given) in enumerate(wanted):
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        body += fragment(name, written, id=given[0] if given else f"call_{next(_ids)}", index=index)
    return Response(body + ending(finish, usage))


def failure(status, message="It failed", *, code=None, headers=None):
    body = json.dumps({"error": {"message": message, "code": code}}).encode()
    return Response(body, status, {"content-type": "application/json", **(headers or {})})


class Server:
    """Answers from `script`, then with `default`, or else with a 400.

    Each entry is a Response, the bytes of a stream, or a function from a Received to either.
    `url` ends in /v1 and `root` does not. `open_connections` counts those that are still open.
    As a proxy it tunnels only to `tunnel_to`, another Server, whatever the client asks for.
    """

    def __init__(self, *script, default=None, tls=None, tunnel_to=None):
        self.script = deque(script)
        self.default = default or failure(400, "The script has run out")
        self.requests: list[Received] = []
        self._tls, self._tunnel_to = tls, tunnel_to
        self._sockets = set()
        self._numbers = itertools.count()
        self._listener = _Listener(("127.0.0.1", 0), lambda peer, *_: self._serve(peer))
        self.port = self._listener.server_address[1]
        self.root = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"

    def __enter__(self):
        threading.Thread(target=self._listener.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown()
        self._listener.server_close()
        for peer in list(self._sockets):
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)

    @property
    def open_connections(self):
        return len(self._sockets)

    def _serve(self, peer):
        number = next(self._numbers)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer = self._tls.wrap_socket(peer, server_side=True) if self._tls else peer
            stack.enter_context(peer)
            self._sockets.add(peer)
            stack.callback(self._sockets.discard, peer)
            reader = stack.enter_context(peer.makefile("rb"))
            while request := _read(reader, number):
                self.requests.append(request)
                if request.method == "CONNECT":
                    return _tunnel(peer, self._tunnel_to.port)
                if not _write(peer, self._next(request)):
                    return

    def _next(self, request):
        try:
            entry = self.script.popleft()
        except IndexError:
            entry = self.default
        entry = entry(request) if callable(entry) else entry
        return entry if isinstance(entry, Response) else Response(entry)


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 2048

    def shutdown_request(self, request):
        request.close()


def _read(reader, connection):
    if not (first := reader.readline().decode().split()):
        return None
    headers = {}
    while line := reader.readline().decode().strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    body = reader.read(int(headers.get("content-length", 0)))
    return Received(first[0], first[1], headers, body, connection)


def _write(peer, response):
    """Send a response, and say whether the connection can take another request."""
    framed = response.status is not None
    if framed:
        headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        lines = [f"{name}: {value}\r\n" for name, value in (headers | response.headers).items()]
        peer.sendall(f"HTTP/1.1 {response.status} Scripted\r\n{''.join(lines)}\r\n".encode())
    for piece in [response.body] if isinstance(response.body, bytes) else response.body:
        if isinstance(piece, threading.Event):
            piece.wait(60)
        elif not isinstance(piece, bytes):
            time.sleep(piece)
        elif piece:
            peer.sendall(b"%x\r\n%s\r\n" % (len(piece), piece) if framed else piece)
    if response.then in ("end", "close"):
        peer.sendall(b"0\r\n\r\n")
    elif response.then == "reset":
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    elif response.then == "stall":
        peer.recv(1)
    return response.then == "end"


def _tunnel(peer, port):
    with socket.create_connection(("127.0.0.1", port)) as far:
        peer.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
        while True:
            for source in select.select([peer, far], [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                (far if source is peer else peer).sendall(data)
