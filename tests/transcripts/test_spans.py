"""OpenTelemetry's GenAI spans, under each convention, and those that the package exports."""

import json

import pytest

from fsm_agent import Agent, Message, Retry, Usage, replay
from fsm_agent.providers import ModelError, Reply
from fsm_agent.testing import ScriptedModel, call
from tests import needs
from tests.transcripts import examples as ex
from tests.transcripts import recordings
from tests.transcripts.examples import CHAT, OTEL, chat_span, jsonl, otlp, span
from tests.transcripts.reading import calls, commands, one, outcomes, people, results

MODEL = {"gen_ai.request.model": "m"}
PLAIN = json.loads(json.dumps(CHAT[:3]).replace('"c"', '"a"')) + CHAT[3:]


def flat(prefix, value, inside=()):
    """Attributes such as `prefix.0.role`. Each nested list adds a word of `inside`."""
    if isinstance(value, list):
        word = f".{inside[0]}" if inside else ""
        parts = [flat(f"{prefix}.{at}{word}", each, inside[1:]) for at, each in enumerate(value)]
    elif isinstance(value, dict):
        parts = [flat(f"{prefix}.{key}", each, inside) for key, each in value.items()]
    else:
        return {} if value is None else {prefix: value}
    return {key: each for part in parts for key, each in part.items()}


def numbered(at):
    sent, made = flat("gen_ai.prompt", PLAIN[:at]), flat("gen_ai.completion", [PLAIN[at]])
    return span(at, {"llm.request.type": "chat", **sent, **made})


def open_inference(at):
    sent = flat("llm.input_messages", PLAIN[:at], ("message", "tool_call"))
    made = flat("llm.output_messages", [PLAIN[at]], ("message", "tool_call"))
    return span(at, {"openinference.span.kind": "LLM", **sent, **made})


def message_events(at):
    sent = [(f"gen_ai.{each['role']}.message", each) for each in PLAIN[:at]]
    return [*sent, ("gen_ai.choice", {"index": 0, "message": PLAIN[at]})]


def details(at):
    fields = {"gen_ai.input.messages": OTEL[:at], "gen_ai.output.messages": [OTEL[at]]}
    return [("gen_ai.client.inference.operation.details", fields)]


def vercel(at):
    made = PLAIN[at].get("tool_calls", [])
    listed = [{"toolCallId": x["id"], "toolName": "bash", **x["function"]} for x in made]
    reply = {"ai.response.toolCalls": listed} if made else {"ai.response.text": "done"}
    return span(at, {**MODEL, "ai.prompt.messages": PLAIN[:at], **reply})


def adk(at):
    request = {"gcp.vertex.agent.llm_request": {"contents": ex.CONTENTS[:at]}}
    return span(at, {**request, "gcp.vertex.agent.llm_response": {"content": ex.CONTENTS[at]}})


def tool_span(at, command, **more):
    attributes = {"gen_ai.tool.name": "bash", "gen_ai.tool.call.id": command}
    return span(at, attributes | {"gen_ai.tool.call.arguments": {"command": command}}, **more)


CONVENTIONS = {
    "numbered": numbered,
    "open_inference": open_inference,
    "events": lambda at: span(at, MODEL, events=message_events(at)),
    "details": lambda at: span(at, MODEL, events=details(at)),
    "vercel": vercel,
    "adk": adk,
    "a trace a call": lambda at: chat_span(at, OTEL[:at], OTEL[at], trace=str(at)),
}


def assert_the_story(found):
    assert (people(found), commands(found), len(found.usage)) == (["go"], "ab", 3)
    assert [text for text, _ in results(found)] == ["one", "two"]
    assert (found.messages[-1].content, found.warnings, found.blind_spots) == ("done", (), ())


@pytest.mark.parametrize("name", CONVENTIONS)
def test_each_convention_tells_the_same_story(name):
    spans = [CONVENTIONS[name](at) for at in (3, 5, 1)]
    assert_the_story(one(otlp(*spans)))
    assert_the_story(one({"batches": otlp(*spans)["resourceSpans"]}))
    assert_the_story(one(jsonl(map(otlp, spans + spans))))  # in batches, each sent twice


def test_messages_may_be_log_records_beside_their_spans():
    records = [
        {"traceId": "t", "spanId": str(at), "eventName": name, "body": body}
        for at in (1, 3, 5)
        for name, body in message_events(at)
    ]
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}
    assert_the_story(one(jsonl([logs, otlp(*(span(at, MODEL) for at in (1, 3, 5)))])))


def test_a_call_counts_once_however_many_spans_show_it():
    outer = [span(at - 0.1, MODEL, seconds=1) for at in (1, 3, 5)]
    inner = [chat_span(at, OTEL[:at], OTEL[at], parent=at - 0.1) for at in (1, 3, 5)]
    tools = [tool_span(2, "a"), tool_span(2.1, "a", parent=2), tool_span(4, "b")]
    assert_the_story(one(otlp(*tools, *inner, *outer, span(2.2, {"http.method": "GET"}, 2))))


def test_a_later_request_gives_the_calls_of_a_span_that_is_missing():
    assert_the_story(one(otlp(*(chat_span(at, OTEL[:at], OTEL[at]) for at in (1, 5)))))


def test_the_tasks_of_a_conversation_are_one_transcript_and_earlier_calls_count_once():
    first = [chat_span(at, OTEL[:at], OTEL[at]) for at in (1, 3, 5)]
    second = chat_span(9, [*OTEL, OTEL[0]], OTEL[-1], trace="u")
    found = outcomes(otlp(*first, second))
    assert [(commands(each), each.blind_spots) for each in found] == [("ab", ())]
    assert "history before this trace (2)" in one(otlp(second)).blind_spots[0]


def test_calls_that_no_span_records_are_a_warning():
    ended = span(1, MODEL | {"gen_ai.response.finish_reasons": ["tool_calls"]})
    assert "turn 1 ended on tool calls" in one(otlp(ended)).warnings[0]
    other = span(2, {"acme.tool_name": "wipe"}, name="step")
    assert "the span 'step'" in one(otlp(span(1, MODEL), other)).warnings[0]


def test_a_trace_of_something_else_is_refused():
    (found,) = outcomes(otlp(span(1, {"http.method": "GET"})))
    assert "no model call or tool call was found in 1 span" in found.cause


@pytest.fixture
def exported(tmp_path):
    """Instruments agents so that the SDK's console exporter writes their spans to `.path`."""
    sdk, export = map(needs.module, ("opentelemetry.sdk.trace", "opentelemetry.sdk.trace.export"))
    otel, provider = needs.module("fsm_agent.integrations.otel"), sdk.TracerProvider()

    def on(agent, content=True):
        return otel.instrument(agent, tracer_provider=provider, capture_content=content)

    on.path = tmp_path / "spans.json"
    with on.path.open("w") as out:
        provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter(out=out)))
        yield on


@pytest.mark.parametrize("content", [True, False])
def test_our_own_spans_read_back(exported, content):
    last = Reply(Message("assistant", "done"), usage=Usage(9, 2, dollars=0.25))
    both = [call("read", name="b"), call("run_tests", passing=False)]
    script = [ModelError("down", "retry"), both, call("deploy"), last]
    model = ScriptedModel(script, usage=Usage(100, 5))
    agent = Agent(model, tools=recordings.TOOLS, retry=Retry(base_seconds=0))
    result = exported(agent, content).run_sync("go")
    (found,), read = replay(exported.path), one(exported.path.read_text())
    assert (found.turns, found.usage.dollars, found.usage) == (3, 0.25, result.usage)
    assert (found.tool_calls, found.warnings) == (("read", "run_tests", "deploy"), ())
    assert [failed for _, failed in results(read)] == [False, True, False]
    if content:
        assert [x.content for x in read.messages] == [x.content for x in result.messages]
    else:
        assert "could not see arguments" in read.blind_spots[0]


def test_our_own_loop_is_found_again_and_its_warnings_are_no_person(exported, tmp_path):
    result = exported(recordings.agent(recordings.STUCK)).run_sync("go")
    (found,) = replay(exported.path)
    assert (found.stop_reason, found.turns) == (result.stop_reason, result.iterations)
    assert people(one(exported.path.read_text())) == ["go"]


def test_calls_without_content_are_not_taken_for_a_loop(exported):
    script = [*(call("read", name=f"file {'x' * at}") for at in range(18)), "done"]
    exported(recordings.agent(script), content=False).run_sync("go")
    (found,) = replay(exported.path)
    assert (found.turns, found.interventions) == (19, ())


def test_a_sub_agent_is_a_run_of_its_own(exported):
    child = exported(recordings.agent([call("read"), "found"]))
    script = ScriptedModel([call("delegate", task="look"), "done"])
    exported(Agent(script, tools=[child.as_tool()])).run_sync("go")
    found = outcomes(exported.path.read_text())
    assert [(people(each), calls(each)[0].name) for each in found] == [
        (["go"], "delegate"),
        (["look"], "read"),
    ]


def test_a_resumed_run_is_one_run(exported, tmp_path):
    agent, journal = exported(recordings.agent([call("wipe"), "done"])), tmp_path / "run.jsonl"
    (pending,) = agent.run_sync("go", journal=journal).pending
    agent.resume_sync(journal, approve=[pending.id])
    found = one(exported.path.read_text())
    assert (people(found), results(found), len(found.usage)) == (["go"], [("wiped", False)], 2)
