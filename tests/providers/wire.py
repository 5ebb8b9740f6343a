"""Ways to drive the protocols without a network, and builders of the other two kinds of stream."""

import json

import attrs
import httpx

from fsm_agent.conversation.messages import Message, Native, ToolCall
from fsm_agent.providers import ModelError, Reply, Request, TextDelta, resolve
from fsm_agent.providers.dialects import Dialect
from fsm_agent.providers.http.routes import PROTOCOLS
from tests.providers.server import answer, event

GO = Message("user", "go")
PROVIDERS = {"chat": "openai", "responses": "openai-responses", "anthropic": "anthropic"}


def decode(protocol, pieces):
    """The chunks of a stream, and then its Reply or its ModelError."""
    decoder, chunks = PROTOCOLS[protocol][1]("origin", None, Dialect()), []
    for piece in [pieces] if isinstance(pieces, bytes) else pieces:
        chunks += decoder.feed(piece)
        if decoder.ended:
            break
    try:
        return chunks, decoder.reply()
    except ModelError as error:
        error.usage = decoder.usage()
        return chunks, error


def split(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def joined(chunks, kind=TextDelta):
    return "".join(chunk.text for chunk in chunks if isinstance(chunk, kind))


async def ask(model, messages=(GO,), tools=()):
    *_, reply = [chunk async for chunk in model.stream(Request(messages, tools))]
    assert isinstance(reply, Reply)
    return reply


def stored(message):
    """The message after its provider's data has been through JSON, as in a journal."""
    data = json.loads(json.dumps(message.native.data, allow_nan=False))
    return attrs.evolve(message, native=Native(message.native.origin, data))


def asking(*ids, content="", name="now", arguments="{}"):
    return Message("assistant", content, tool_calls=[ToolCall(id, name, arguments) for id in ids])


def result(id, content="noon", **more):
    return Message("tool", content, tool_call_id=id, **more)


def answered(message):
    return [GO, message, *(result(call.id) for call in message.tool_calls)]


class Fake:
    """A provider at its real address, behind a transport that sends nothing anywhere."""

    def __init__(self, name, **settings):
        self.requests, self.next = [], None
        if name.partition("/")[0] in ("azure", "bedrock", "vertex"):
            settings.setdefault("base_url", "https://cloud.test")
        client = httpx.AsyncClient(transport=httpx.MockTransport(self._handle))
        self.model = resolve(name, http_client=client, **{"api_key": "test-key-123", **settings})

    def _handle(self, request):
        self.requests.append(request)
        path = request.url.path.rpartition("/")[2]
        usual = {"completions": answer("ok").body, "messages": blocks(), "responses": items()}
        return httpx.Response(200, content=self.next or usual.get(path, blocks()))

    async def says(self, stream):
        self.next = stream
        try:
            return (await ask(self.model)).message
        finally:
            self.next = None

    async def raw(self, request):
        async for _ in self.model.stream(request):
            pass
        return self.requests[-1].content

    async def body(self, messages=(GO,), tools=()):
        return json.loads(await self.raw(Request(messages, tools)))


def typed(kind, **fields):
    return event({"type": kind, **fields}, kind)


def block(index, start, *deltas):
    return b"".join(
        [
            typed("content_block_start", index=index, content_block=start),
            *(typed("content_block_delta", index=index, delta=each) for each in deltas),
            typed("content_block_stop", index=index),
        ]
    )


def text_block(index, text):
    return block(index, {"type": "text", "text": ""}, {"type": "text_delta", "text": text})


def call_block(index, id, arguments="", kind="tool_use"):
    start = {"type": kind, "id": id, "name": "now", "input": {}}
    return block(index, start, {"type": "input_json_delta", "partial_json": arguments})


def thinking_block(index, text, signature):
    return block(
        index,
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": text},
        {"type": "signature_delta", "signature": signature},
    )


MESSAGE_START = typed("message_start", message={"usage": {"input_tokens": 7, "output_tokens": 1}})


def blocks(*parts, stop="end_turn"):
    """An Anthropic stream."""
    last = typed("message_delta", delta={"stop_reason": stop}, usage={"output_tokens": 4})
    return MESSAGE_START + b"".join(parts) + last + typed("message_stop")


def message_item(text, **more):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **more}


def call_item(id, arguments="{}", **more):
    named = {"id": f"fc_{id}", "call_id": id, "name": "now"}
    return {"type": "function_call", **named, "arguments": arguments, **more}


def reasoning_item(**more):
    return {"type": "reasoning", "id": "rs_1", "summary": [], **more}


def items(*output, status="completed", **response):
    """A Responses stream."""
    done = [
        typed("response.output_item.done", output_index=index, item=item)
        for index, item in enumerate(output)
    ]
    return b"".join(done) + typed(f"response.{status}", response={"status": status, **response})
