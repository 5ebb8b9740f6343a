"""What each decoder makes of streams that bend their protocol."""

import codecs
import json

import pytest

from fsm_agent.conversation.messages import ToolCall, Usage
from fsm_agent.providers import ModelError, ModelOptions, Progress, ReasoningDelta
from fsm_agent.providers.protocols import decoder, failures
from tests.providers.server import DONE, answer, calls, delta, ending, event, fragment
from tests.providers.wire import (
    MESSAGE_START,
    Fake,
    ask,
    blocks,
    call_block,
    call_item,
    decode,
    items,
    joined,
    message_item,
    split,
    text_block,
    thinking_block,
    typed,
)

A, B = '{"p":"a"}', '{"p":"b"}'


def reply_to(*parts, protocol="chat"):
    return decode(protocol, b"".join(parts))[1]


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        ([fragment("read", A, id="x"), fragment("read", B, id="y")], [A, B]),
        ([fragment("read", A, index=None), fragment("read", B, index=None)], [A, B]),
        ([fragment("read", '{"p":', id="x"), fragment("read", '"a"}', id="x")], [A]),
        ([fragment("read", '{"p":', id="x"), fragment("read", "{}}", id="x")], ['{"p":{}}']),
        ([fragment("read", '{"p":', id="x"), fragment(None, '"a"}', id="new")], [A]),
        ([fragment("read", '{"p":', id="x"), fragment(None, '"a"}', index=None)], [A]),
        ([fragment("read", A, id="x"), fragment("read", A, id="x")], [A]),
        ([fragment("read", {"p": "a"}, id="x")], [A]),
        ([fragment("read", None, id="x"), fragment("read", "null", id="y")], ["{}", "{}"]),
        ([delta(function_call={"name": "read", "arguments": A})], [A]),
        ([fragment("read", '{"p":"/tmp/wo', id="x")], ['{"p":"/tmp/wo']),
    ],
    ids=[
        "shared index",
        "neither index nor id",
        "repeated name",
        "repeated name before a brace",
        "new id on each fragment",
        "index only at first",
        "whole call sent again",
        "object",
        "no arguments",
        "legacy",
        "cut but labelled complete",
    ],
)
def test_fragments_make_calls(fragments, expected):
    made = reply_to(*fragments, ending("tool_calls")).message.tool_calls
    assert [(call.name, call.arguments) for call in made] == [("read", text) for text in expected]


def test_only_empty_and_repeated_ids_are_replaced_and_never_by_the_same():
    stream = calls(("a", {}, "x"), ("b", {}, "x"), ("c", {}, ""), ("d", {}, "y")).body
    first, second = ([call.id for call in reply_to(stream).message.tool_calls] for _ in range(2))
    assert (first[0], first[3]) == ("x", "y")
    assert len({*first, *second} - {""}) == 6


OPEN_CALL = typed("content_block_start", index=0, content_block={"type": "tool_use", "id": "x"})
ADDED = typed("response.output_item.added", output_index=0, item=call_item("x", ""))


@pytest.mark.parametrize(
    ("protocol", "stream"),
    [
        ("chat", fragment("now", "", id="x") + delta("length") + ending("tool_calls")),
        ("anthropic", blocks(call_block(0, "x"), stop="max_tokens")),
        ("anthropic", blocks(OPEN_CALL, stop="tool_use")),
        ("responses", items(call_item("x", "", status="incomplete"))),
        ("responses", ADDED + items()),
    ],
)
def test_a_call_cut_before_its_arguments_does_not_pass_for_one_without_any(protocol, stream):
    reply = reply_to(stream, protocol=protocol)
    assert ([call.arguments for call in reply.message.tool_calls], reply.finish) == ([""], "length")


@pytest.mark.parametrize("separator", ["\u2028", "\u2029", "\x85"])
def test_a_unicode_separator_ends_no_line(separator):
    data = json.dumps({"choices": [{"delta": {"content": f"a{separator}b"}}]}, ensure_ascii=False)
    stream = f"data: {data}\n\n".encode() + DONE
    assert decode("chat", split(stream, 1))[1].message.content == f"a{separator}b"


def test_a_character_split_between_deltas_is_joined():
    chunks, reply = decode("chat", split(answer("a\ud83d", "\ude00", "\udc00b").body, 9))
    assert joined(chunks) == reply.message.content == "a😀\ufffdb"


def test_reasoning_and_signs_of_life_are_apart_from_the_text():
    pieces = [b": ping\n\n", delta(reasoning="Hm"), fragment("f", A), answer("Yes").body]
    chunks, reply = decode("chat", pieces)
    assert chunks[:3] == [Progress(), ReasoningDelta("Hm"), Progress(len(A))]
    assert reply.message.content == "Yes"
    chunks, _ = decode("anthropic", blocks(thinking_block(0, "Hm", "s"), text_block(1, "Yes")))
    assert (joined(chunks, ReasoningDelta), joined(chunks)) == ("Hm", "Yes")
    thought = typed("response.reasoning_summary_text.delta", output_index=0, delta="Hm")
    assert decode("responses", thought + items())[0] == [ReasoningDelta("Hm")]


def test_usage_shows_cached_tokens_and_is_none_when_unreported():
    counts = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 8}
    assert reply_to(event({"choices": [], "usage": counts}), DONE).usage == Usage(9, 2, 8)
    late = typed("message_delta", usage={"cache_read_input_tokens": 30, "input_tokens": None})
    assert reply_to(blocks(late), protocol="anthropic").usage == Usage(37, 4, 30)
    counts = {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 8}}
    assert reply_to(items(usage=counts), protocol="responses").usage == Usage(9, 2, 8)
    for usage in (None, (0, 0), (-5, "many")):
        assert reply_to(answer("a", usage=usage).body).usage is None


def test_reasoning_and_cache_writes_are_counted_and_the_reply_is_named():
    named, written = {"model": "m-1", "id": "r1"}, {"cache_write_tokens": 3}
    chat = {"prompt_tokens": 9, "completion_tokens": 6, "prompt_tokens_details": written}
    responses = {"input_tokens": 9, "output_tokens": 6, "input_tokens_details": written}
    claude = {"input_tokens": 6, "output_tokens": 6, "cache_creation_input_tokens": 3}
    chat["completion_tokens_details"] = responses["output_tokens_details"] = {"reasoning_tokens": 4}
    claude["output_tokens_details"] = {"thinking_tokens": 4}
    start = typed("message_start", message={**named, "usage": claude})
    for protocol, stream in [
        ("chat", event({**named, "choices": [], "usage": chat}) + DONE),
        ("responses", items(**named, usage=responses)),
        ("anthropic", start + typed("message_stop")),
    ]:
        reply = reply_to(stream, protocol=protocol)
        assert reply.usage == Usage(9, 6, reasoning_tokens=4, cache_write_tokens=3)
        assert (reply.model, reply.id) == ("m-1", "r1")


@pytest.mark.parametrize(("total", "output", "reasoning"), [(50, 40, 35), (15, 5, 0), (2, 5, 0)])
def test_tokens_that_only_the_total_shows_are_output(total, output, reasoning):
    counts = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": total}
    usage = reply_to(event({"choices": [], "usage": counts}), DONE).usage
    assert usage == Usage(10, output, reasoning_tokens=reasoning)


def test_a_byte_order_mark_is_skipped_and_a_stray_byte_replaced():
    stream = codecs.BOM_UTF8 + answer("a?b").body.replace(b"?", "é".encode() + b"\xff")
    assert decode("chat", split(stream, 1))[1].message.content == "aé\ufffdb"


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, {"message": "max_tokens must be at least 1, got -12."}, "context_overflow"),
        (400, {"type": "too_many_prompt_tokens"}, "context_overflow"),
        (429, {"message": "Your team has reached its monthly spending limit."}, "fatal"),
        (429, {"code": "billing_not_active"}, "fatal"),
    ],
)
def test_the_class_of_a_refusal(status, error, kind):
    assert failures.from_response(status, {}, json.dumps({"error": error}).encode()).kind == kind


FILTERED = {"reason": "content_filter"}


@pytest.mark.parametrize(
    ("protocol", "stream", "finish"),
    [
        ("chat", ending("content_filter"), "refused"),
        ("chat", delta(refusal="No") + ending(), "refused"),
        ("chat", ending("content_filter: PROHIBITED_CONTENT"), "refused"),
        ("chat", ending("eos"), "stop"),
        ("anthropic", blocks(stop="pause_turn"), "continue"),
        ("anthropic", blocks(stop="model_context_window_exceeded"), "length"),
        ("responses", items(status="incomplete", incomplete_details=FILTERED), "refused"),
        ("responses", items(message_item("I will look.", phase="commentary")), "continue"),
    ],
)
def test_finishes(protocol, stream, finish):
    assert reply_to(stream, protocol=protocol).finish == finish


async def test_llama_cpp_does_not_pass_a_cut_answer_for_a_whole_one():
    done = typed("response.output_item.done", item=message_item("The first"))
    for limit, finish in [(5, "length"), (6, "stop")]:
        fake = Fake("openai-responses/m", options=ModelOptions(max_output_tokens=limit))
        fake.next = done + items(usage={"input_tokens": 1, "output_tokens": 5})
        assert (await ask(fake.model)).finish == finish


@pytest.mark.parametrize("done", [True, False])
def test_responses_items_are_found_without_indexes_or_only_in_the_last_event(done):
    output = [message_item("Hello"), call_item("x")]
    deltas = [typed("response.output_text.delta", delta=text) for text in ("Hel", "lo")]
    ended = items(*output[:done], output=output)
    chunks, reply = decode("responses", b"".join(deltas) + ended)
    assert joined(chunks) == reply.message.content == "Hello"
    assert reply.message.tool_calls == (ToolCall("x", "now", "{}"),)


OVERLOADED = typed("error", error={"type": "overloaded_error", "message": "Busy"})
TOO_LONG = {"code": "context_length_exceeded", "message": "Big"}


@pytest.mark.parametrize(
    ("protocol", "stream", "kind", "words"),
    [
        ("anthropic", MESSAGE_START + text_block(0, "Half") + OVERLOADED, "retry", "Busy"),
        ("anthropic", MESSAGE_START + text_block(0, "Half"), "retry", "ended before"),
        ("anthropic", blocks(stop="schema_enforcement_failed"), "retry", "discarded"),
        ("chat", fragment("write", '{"body":"fir', id="x"), "retry", "ended before"),
        ("chat", b"", "retry", "ended before"),
        ("chat", b'data: {"choi\n\n' + answer("rest").body, "retry", "damaged"),
        ("chat", delta(content=7) + DONE, "retry", "damaged"),
        ("chat", b"data: " + b"[" * 50_000 + b"\n\n", "retry", "nested"),
        ("chat", delta(content="Half") + ending("error"), "retry", "gave up"),
        ("chat", delta("stop") + event({"error": "Oops"}) + DONE, "retry", "Oops"),
        ("chat", event({"object": "error", "message": "No", "code": 400}) + DONE, "fatal", "No"),
        ("chat", b"event: error\ndata: plain words\n\n" + DONE, "retry", "plain words"),
        ("chat", b"<html><title>Sign in</title>", "fatal", "HTML page.*Sign in"),
        ("chat", b'{"choices": [{"message": {}}]}', "fatal", "plain JSON"),
        ("chat", json.dumps({"error": TOO_LONG}).encode(), "context_overflow", "Big"),
        ("responses", event({"type": "error", **TOO_LONG}), "context_overflow", "Big"),
        ("responses", items(status="failed", error={"code": "server_error"}), "retry", "server"),
        ("responses", items(status="failed", error={"code": "empty_image_file"}), "fatal", "image"),
        ("chat", ending("function_call_filter: MALFORMED_FUNCTION_CALL"), "retry", "MALFORMED"),
        ("chat", delta(content="I will") + ending("malformed_function_call"), "retry", "gave up"),
        ("responses", ADDED + DONE, "retry", "ended before"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_half_a_reply_is_a_classified_error(protocol, stream, kind, words):
    with pytest.raises(ModelError, match=words) as caught:
        raise reply_to(stream, protocol=protocol)
    assert caught.value.kind == kind


def test_limits():
    many = [fragment("f", "{}", index=index) for index in range(decoder.MAX_PARTS + 1)]
    assert len(reply_to(*many[:-1], DONE).message.tool_calls) == decoder.MAX_PARTS
    assert "4,096 calls" in str(reply_to(*many, DONE))
    assert "longer than" in str(decode("chat", [delta(content="x" * 1_000_000)] * 9)[1])
    deep = json.loads('{"a":' * 100 + "1" + "}" * 100)
    assert "nested" in str(reply_to(fragment("f", extra_content=deep), DONE))
