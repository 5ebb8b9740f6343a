"""Real traffic: every recorded stream, error and accepted follow-up request."""

import json
import random
import re

import httpx
import pytest

from fsm_agent.conversation import arguments
from fsm_agent.conversation.messages import Message, ToolSchema
from fsm_agent.providers import ModelError, resolve
from tests import needs
from tests.providers.wire import PROVIDERS, Fake, ask, decode, joined, result, split, stored

WIRE = needs.shared("wire")
FOLDERS = {"openai-chat": "chat", "openai-responses": "responses", "anthropic": "anthropic"}
STREAMS = sorted(path for folder in FOLDERS for path in (WIRE / folder).glob("*.sse"))
ERRORS = json.loads((WIRE / "errors.json").read_text("utf-8"))
FOLLOW_UPS = sorted((WIRE / "requests").glob("*.json"))
FINISHES = {
    "length": "length",
    "max_tokens": "length",
    "incomplete": "length",
    "refusal": "refused",
}


def test_the_recordings_are_all_there():
    assert len(STREAMS) >= 61 and len(ERRORS) >= 31 and len(FOLLOW_UPS) >= 10


def splits(data):
    cuts = sorted(random.Random(len(data)).choices(range(len(data)), k=50))
    yield [data]
    yield re.split(rb"(?<=\n\n)", data)
    yield split(data, 1 if len(data) < 20_000 else 7)
    yield [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@pytest.mark.parametrize("path", STREAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stream_gives_its_text_calls_and_usage_however_it_is_split(path):
    expected = json.loads(path.with_suffix(".json").read_text("utf-8"))
    if path.stem == "xai-reasoning-parallel-tools":
        expected["output_tokens"] += 266  # the reasoning, which only its total_tokens includes
    for pieces in splits(path.read_bytes()):
        chunks, outcome = decode(FOLDERS[path.parent.name], pieces)
        text = expected["text"] + expected.get("refusal", "")
        assert joined(chunks) == text
        for name in ("input_tokens", "output_tokens"):
            assert getattr(outcome.usage, name, None) == expected[name]
        assert isinstance(outcome, ModelError) == expected["error"]
        if expected["error"]:
            continue
        assert outcome.message.content == text
        for call, wanted in zip(outcome.message.tool_calls, expected["tool_calls"], strict=True):
            assert call.id and (call.id, call.name) == (wanted["id"] or call.id, wanted["name"])
            if wanted["arguments"] is None:
                assert call.arguments == wanted["raw_arguments"]
            else:
                assert json.loads(call.arguments) == wanted["arguments"]
        finish = "refusal" if "refusal" in expected else expected["finish"]
        if path.stem == "openrouter-truncated-but-tool-calls":
            finish = "length"  # as its native_finish_reason says
        assert outcome.finish == FINISHES.get(finish, "stop")


@pytest.mark.parametrize("entry", ERRORS, ids=lambda entry: entry["name"])
async def test_an_error_gets_its_class(entry):
    response = httpx.Response(entry["status"], headers=entry["headers"], text=entry["body"])
    client = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: response))
    provider = PROVIDERS[FOLDERS[entry["protocol"]]]
    with pytest.raises(ModelError, match=f"HTTP {entry['status']}") as caught:
        await ask(resolve(f"{provider}/m", api_key="test-key-123", http_client=client))
    error = caught.value
    assert (error.kind, error.status) == (entry["class"], entry["status"])
    delays = {"azure-rate-limit": 1, "gemini-per-minute-quota": 26}
    assert error.retry_after == delays.get(entry["name"])
    said = str(error).removeprefix(f"{provider}/m: ")
    assert said[:10] in entry["body"] or "html" in entry["name"]
    assert bool(error.request_id) == ("request_id" in entry["body"])


@pytest.mark.parametrize(
    ("prefix", "protocol"),
    [("chat", "chat"), ("messages", "anthropic"), ("responses", "responses")],
)
def test_the_streams_of_llama_cpp(prefix, protocol):
    def reply(name):
        return decode(protocol, (WIRE / f"llama-server/{prefix}_{name}.sse").read_bytes())[1]

    (call,) = reply("tool_call").message.tool_calls
    assert call.name == "list_dir" and "src" in arguments.parse(call.arguments)["path"]
    assert reply("after_result").message.content.count("main.py") == 1
    assert [call.arguments for call in reply("truncated_call").message.tool_calls] == ['{"']


@pytest.mark.parametrize("path", FOLLOW_UPS, ids=lambda path: path.stem)
async def test_a_follow_up_agrees_with_the_one_that_was_accepted(path):
    record = json.loads(path.read_text("utf-8"))
    accepted = record["followup_request"]
    vendor = path.stem.partition("-")[0].replace("responses", "openai-responses")
    fake = Fake(f"{vendor}/{accepted['model']}")
    reply = await fake.says((path.parent / record["stream_before"]).read_bytes())
    field = "input" if "input" in accepted else "messages"
    wanted = essence(accepted[field])
    opening = [Message(each["role"], each["content"]) for each in wanted if is_opening(each)]
    outputs = [result(call_id, text) for call_id, text in outputs_in(wanted)]
    history = [*opening, stored(reply) if reply.native else reply, *outputs]

    sent = await fake.body(history, [ToolSchema("tool", "", {"type": "object"})])

    if path.stem == "ollama-reasoning":  # the recorded client sent it under both names
        del wanted[1]["reasoning_content"]
    ours = essence(sent[field])
    if path.stem == "responses-stateless-no-ids":
        ours = [{name: item[name] for name in item if name != "id"} for item in ours]
    assert ours == wanted


def is_opening(entry):
    return entry.get("role") in ("system", "user") and isinstance(entry["content"], str)


def outputs_in(entries):
    for entry in entries:
        if entry.get("role") == "tool":
            yield entry["tool_call_id"], entry["content"]
        elif entry.get("type") == "function_call_output":
            yield entry["call_id"], entry["output"]
        elif entry.get("role") == "user" and isinstance(entry["content"], list):
            yield from ((each["tool_use_id"], each["content"]) for each in entry["content"])


def essence(value):
    """Without what providers take either way: empty fields, spelling, and text as one block."""
    match value:
        case [{"type": "text", "text": text}]:
            return text
        case list():
            return [essence(each) for each in value]
        case {"arguments": str(text)}:
            return essence({**value, "arguments": json.loads(text)})
        case dict():
            kept = (name for name in value if value[name] not in (None, "", []))
            return {name: essence(value[name]) for name in kept if name != "caller"}
        case str():
            return value.replace("\u2019", "'").replace("\u201c", '"').replace("\u201d", '"')
    return value
