"""A mock of streamed Chat Completions on loopback, cheap enough not to hold its client up.

The request's model says what to send: `loop:N` is a run of N turns, `long:N` one reply of N chunks,
and `paced:N` the same with 2 ms between chunks. The request is searched, never parsed.
"""

import asyncio
import contextlib
import itertools
import json
import re
import subprocess
import sys

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
MODEL = re.compile(rb'"model":\s*"(\w+):(\d+)')
LENGTH = re.compile(rb"(?i)content-length: *(\d+)")
SERIAL = itertools.count()
BLANK_ID = "@@@@@@@@"  # each reply puts its serial number here


def frame(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def event(**fields):
    data = {"id": f"chatcmpl-{BLANK_ID}", "object": "chat.completion.chunk"}
    data |= {"created": 1700000000, "model": "mock", **fields}
    return frame(b"data: %s\n\n" % json.dumps(data, separators=(",", ":")).encode())


def delta(finish=None, **fields):
    return event(choices=[{"index": 0, "delta": fields, "finish_reason": finish}])


START, WORD = HEAD + delta(role="assistant", content=""), delta(content="word ")
USAGE = event(
    choices=[], usage={"prompt_tokens": 100, "completion_tokens": 25, "total_tokens": 125}
)
END = USAGE + frame(b"data: [DONE]\n\n") + frame(b"")
END_OF_ANSWER, END_OF_CALLS = delta("stop") + END, delta("tool_calls") + END


def tool_call(turn):
    """One call, whose arguments come in five chunks."""
    text = json.dumps({"key": f"item-number-{turn}"})
    cuts = itertools.pairwise(len(text) * part // 5 for part in range(6))
    parts = [{"index": 0, "function": {"arguments": text[start:end]}} for start, end in cuts]
    parts[0] |= {"id": f"call_t{turn:05d}", "type": "function"}
    parts[0]["function"]["name"] = "lookup"
    return b"".join(delta(tool_calls=[part]) for part in parts)


async def respond(writer, body):
    scenario, digits = MODEL.match(body, body.rfind(b'"model":')).groups()
    count, serial = int(digits), b"%08d" % next(SERIAL)

    def send(data):
        writer.write(data.replace(BLANK_ID.encode(), serial))

    if scenario == b"loop":
        at = body.rfind(b"call_t")  # the last call's id holds the number of its turn
        turn = int(body[at + 6 : at + 11]) + 1 if at >= 0 else 1
        ending = tool_call(turn) + END_OF_CALLS if turn < count else END_OF_ANSWER
        send(START + WORD * 20 + ending)
    elif scenario == b"long":
        send(START + WORD * count + END_OF_ANSWER)
    else:
        send(START)
        for _ in range(count):
            send(WORD)
            await asyncio.sleep(0.002)
        send(END_OF_ANSWER)


async def serve(reader, writer):
    gone = (asyncio.IncompleteReadError, ConnectionError)
    with contextlib.closing(writer), contextlib.suppress(*gone):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            await respond(writer, await reader.readexactly(int(LENGTH.search(head)[1])))
            await writer.drain()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024, limit=1 << 20)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # so it ends with its parent, however that ends


@contextlib.contextmanager
def mock_url():
    """Runs the server in a process of its own, whose CPU does not count."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__], **pipes) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.terminate()


if __name__ == "__main__":
    asyncio.run(main())
