"""Generated and damaged input: a result or a classified error, never another exception."""

import copy
import json

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsm_agent.conversation.messages import Message, Native
from fsm_agent.providers import ModelError, ModelOptions, Request
from fsm_agent.providers.http.routes import PROTOCOLS
from fsm_agent.providers.presets import PRESETS
from fsm_agent.providers.protocols import failures
from fsm_agent.providers.protocols.sse import EventParser
from tests.providers import wire
from tests.providers.server import delta, ending, event, fragment

DETAIL = {"type": "reasoning.text", "text": "Hm", "index": 0, "signature": "s"}
SAMPLES = {
    "chat": delta(reasoning="Hm", reasoning_details=[DETAIL])
    + delta(content=[{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"text": "é"}])
    + fragment("now", '{"a":', id="x", extra_content={"google": {}})
    + fragment(None, "1}")
    + ending(),
    "anthropic": wire.blocks(
        wire.thinking_block(0, "Hm", "s"),
        wire.text_block(1, "é"),
        wire.call_block(2, "s", "{}", kind="server_tool_use"),
        wire.call_block(3, "x", '{"a":1}'),
    ),
    "responses": wire.typed("response.output_text.delta", output_index=1, delta="é")
    + wire.items(
        wire.reasoning_item(encrypted_content="s"),
        wire.message_item("é"),
        wire.call_item("x", '{"a":1}'),
        output=[wire.reasoning_item(), wire.message_item("é"), wire.call_item("x")],
        usage={"input_tokens": 1, "output_tokens": 2},
    ),
}
ODD = [
    None,
    True,
    -1,
    1e400,
    10**30,
    "",
    "\ud800",
    "error",
    "text",
    [],
    [None],
    [{}],
    {},
    {"a": []},
]
JSON = st.recursive(
    st.sampled_from(ODD) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["error", "message", "code", "details", "type"]), inner)
    ),
    max_leaves=8,
)
every_protocol = pytest.mark.parametrize("protocol", SAMPLES)


def encoder(protocol, provider=None):
    dialect = PRESETS[provider or wire.PROVIDERS[protocol]].dialect
    return PROTOCOLS[protocol][0]("m", ModelOptions(), dialect, "origin")


def check(protocol, pieces):
    chunks, outcome = wire.decode(protocol, pieces)
    wire.joined(chunks).encode()
    if isinstance(outcome, ModelError):
        assert outcome.kind in ("retry", "context_overflow", "fatal") and str(outcome)
        return
    message = outcome.message
    json.dumps(attrs.asdict(message), allow_nan=False, ensure_ascii=False).encode()
    assert len({call.id for call in message.tool_calls} - {""}) == len(message.tool_calls)
    assert json.loads(encoder(protocol).encode(Request(wire.answered(message))))


def variations(value):
    """The value with each of its parts in turn left out, or replaced by each odd value."""
    yield from ODD
    for key in (
        value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    ):
        shorter = copy.copy(value)
        del shorter[key]
        yield shorter
        for other in variations(value[key]):
            changed = copy.copy(value)
            changed[key] = other
            yield changed


@every_protocol
def test_any_field_may_hold_anything(protocol):
    events = [each + b"\n\n" for each in SAMPLES[protocol].split(b"\n\n")[:-1]]
    for place, written in enumerate(events):
        if b"[DONE]" not in written:
            for value in variations(json.loads(written.partition(b"data: ")[2])):
                check(protocol, [*events[:place], event(value), *events[place + 1 :]])


@every_protocol
def test_provider_data_may_be_damaged_anywhere(protocol):
    message = wire.decode(protocol, SAMPLES[protocol])[1].message
    for data in variations(message.native.data):
        history = wire.answered(attrs.evolve(message, native=Native("origin", data)))
        assert b'"now"' in encoder(protocol).encode(Request(history))


@every_protocol
def test_a_stream_cut_anywhere_is_whole_or_to_be_retried(protocol):
    stream = SAMPLES[protocol]
    whole = wire.decode(protocol, stream)[1].message
    for length in range(len(stream)):
        outcome = wire.decode(protocol, stream[:length])[1]
        assert (
            outcome.kind == "retry" if isinstance(outcome, ModelError) else outcome.message == whole
        )


@every_protocol
@given(data=st.data())
def test_events_may_be_lost_doubled_or_out_of_order(protocol, data):
    *events, last = [each + b"\n\n" for each in SAMPLES[protocol].split(b"\n\n")[:-1]]
    check(protocol, [*data.draw(st.lists(st.sampled_from(events), max_size=20)), last])


@every_protocol
@given(
    edits=st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 9), st.binary(max_size=4))),
    size=st.integers(1, 500),
)
def test_bytes_may_be_damaged(protocol, edits, size):
    stream = SAMPLES[protocol]
    for start, length, new in edits:
        stream = stream[:start] + new + stream[start + length :]
    check(protocol, wire.split(stream, size))


LINE = st.text(st.sampled_from("ab: \t\u2028\x85\x0b\x1cé\ufeff"), max_size=6)


@given(
    events=st.lists(st.tuples(LINE, st.lists(LINE, min_size=1, max_size=3)), max_size=4),
    end=st.sampled_from(["\n", "\r", "\r\n"]),
    noise=st.sampled_from([": comment", "id: 1", "retry", "datum: x"]),
    size=st.integers(1, 20),
)
def test_the_parser_gives_back_the_events_that_were_framed(events, end, noise, size):
    lines = []
    for name, data in events:
        lines += ["event: " + name, *("data: " + each for each in data), noise, "", noise, ""]
    stream, parser = end.join([*lines, "data: unfinished", ""]), EventParser()
    parsed = [each for piece in wire.split(stream, size) for each in parser.feed(piece)]
    assert parsed == [(name, "\n".join(data)) for name, data in events]


@given(status=st.integers(300, 599), body=JSON, delay=st.text(max_size=8))
def test_any_error_body_is_classified(status, body, delay):
    headers = {"retry-after": delay, "retry-after-ms": delay[::-1]}
    error = failures.from_response(status, headers, json.dumps(body).encode())
    assert str(error) and (error.retry_after is None or error.retry_after >= 0)


MESSAGES = [
    wire.GO,
    Message("system", "s"),
    Message("assistant"),
    wire.asking("a"),
    wire.asking("a", "Abcdefgh1", content="x"),
    wire.result("a"),
    wire.result("Abcdefgh1"),
]


@pytest.mark.parametrize(("protocol", "provider"), [*wire.PROVIDERS.items(), ("chat", "mistral")])
@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 12), st.lists(st.sampled_from(MESSAGES), max_size=5))))
def test_the_cache_never_changes_a_request(protocol, provider, edits):
    writer, cache, history = encoder(protocol, provider), {}, []
    for kept, added in edits:
        history[kept:] = added
        sent = writer.encode(Request(history, (), cache))
        assert sent == writer.encode(Request(history)) and json.loads(sent)
