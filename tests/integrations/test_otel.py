import asyncio
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fsm_agent import Agent, Message, Retry, Usage
from fsm_agent.providers import ModelOptions, Reply
from fsm_agent.testing import ScriptedModel, call
from tests import needs
from tests.providers.server import Server, answer, calls, failure
from tests.runtime.props import Bench, echo

sdk = needs.module("opentelemetry.sdk.trace")
export = needs.module("opentelemetry.sdk.trace.export")
memory = needs.module("opentelemetry.sdk.trace.export.in_memory_span_exporter")
otel = needs.module("fsm_agent.integrations.otel")

KEY = "sk-0123456789"


@pytest.fixture
def tracing():
    exporter, provider = memory.InMemorySpanExporter(), sdk.TracerProvider()
    provider.add_span_processor(export.SimpleSpanProcessor(exporter))
    return SimpleNamespace(
        on=lambda agent, **options: otel.instrument(agent, tracer_provider=provider, **options),
        spans=exporter.get_finished_spans,
        tracer=provider.get_tracer("user"),
    )


async def traced(tracing, **options):
    script = [
        failure(503, "private outage"),
        calls(("echo", {"text": "private"}, "c1")),
        answer("private"),
    ]
    with Server(*script) as server:
        retry = Retry(base_seconds=0)
        agent = Agent("openai/m", base_url=server.url, api_key=KEY, tools=[echo], retry=retry)
        return await tracing.on(agent, name="shipper", **options).run(f"private {KEY}")


async def test_a_run_is_one_trace_without_its_content(tracing):
    result = await traced(tracing)
    failed, first, tool, _, root = spans = tracing.spans()
    assert [each.name for each in spans] == [
        "chat m",
        "chat m",
        "execute_tool echo",
        "chat m",
        "invoke_agent shipper",
    ]
    assert {each.parent.span_id for each in spans[:-1]} == {root.context.span_id}
    assert (failed.attributes["error.type"], failed.status.is_ok) == ("503", False)
    assert first.attributes["gen_ai.response.finish_reasons"] == ("tool_call",)
    assert (first.attributes["gen_ai.provider.name"], first.kind.name) == ("openai", "CLIENT")
    assert tool.attributes["gen_ai.tool.call.id"] == "c1"
    assert [each.attributes["gen_ai.usage.input_tokens"] for each in (first, root)] == [10, 20]
    assert root.attributes["fsm_agent.stop_reason"] == "completed"
    assert [
        each.attributes["to"] for each in root.events if "to" in each.attributes
    ] == result.path[1:]
    assert "private" not in "".join(each.to_json() for each in spans)


async def test_content_on_request_and_never_a_key(tracing):
    await traced(tracing, capture_content=True)
    failed, _, tool, last, _ = spans = tracing.spans()
    sent = json.loads(last.attributes["gen_ai.input.messages"])
    assert [each["parts"][0]["type"] for each in sent] == [
        "text",
        "tool_call",
        "tool_call_response",
    ]
    assert json.loads(last.attributes["gen_ai.output.messages"])[0]["finish_reason"] == "stop"
    assert (tool.attributes["gen_ai.tool.call.result"], "outage" in failed.status.description) == (
        "private",
        True,
    )
    assert KEY not in "".join(each.to_json() for each in spans)


async def test_a_trace_holds_a_result_only_as_the_hooks_left_it(tracing):
    def secret() -> str:
        return "hunter2"

    hooks = [SimpleNamespace(after_tool_execution=lambda context: context.replace("***"))]
    agent = Agent(ScriptedModel([call("secret"), "Done"]), tools=[secret], hooks=hooks)
    await tracing.on(agent, capture_content=True).run("Go")
    assert "hunter2" not in "".join(each.to_json() for each in tracing.spans())


async def test_spans_nest_under_the_callers_and_over_a_tools_and_a_childs(tracing):
    def query() -> None:
        tracing.tracer.start_span("query").end()

    child = tracing.on(Agent(ScriptedModel([call("query"), "Found"]), tools=[query]), name="child")
    parent = Agent(ScriptedModel([call("delegate", task="a"), "Done"]), tools=[child.as_tool()])
    with tracing.tracer.start_as_current_span("request"):
        await tracing.on(parent).run("Go")
    by_id = {each.context.span_id: each for each in tracing.spans()}
    span, chain = next(each for each in by_id.values() if each.name == "query"), []
    while span.parent:
        chain.append((span := by_id[span.parent.span_id]).name)
    assert chain == [
        "execute_tool query",
        "invoke_agent child",
        "execute_tool delegate",
        "invoke_agent",
        "request",
    ]


async def test_concurrent_runs_have_their_own_traces_and_a_cancel_ends_every_span(tracing):
    bench = Bench()
    agent = tracing.on(bench.agent(call("hold"), repeat=True))
    runs = [agent.start("Go") for _ in range(2)]
    while len(bench.ran) < 2:
        await asyncio.sleep(0)
    for run in runs:
        run.cancel()
        await run.result()
    traces = [each.context.trace_id for each in tracing.spans()]
    assert [traces.count(each) for each in set(traces)] == [3, 3]


def test_a_missing_extra_says_what_to_install():
    program = "import sys; sys.modules['opentelemetry'] = None; import fsm_agent.integrations.otel"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[otel]"' in done.stderr


async def test_metrics_are_recorded_without_sampled_spans():
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    reader, provider = InMemoryMetricReader(), sdk.TracerProvider(sdk.sampling.ALWAYS_OFF)
    options = {"tracer_provider": provider, "meter_provider": MeterProvider([reader])}
    await traced(SimpleNamespace(on=otel.instrument), **options)
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    found = {(each.name, each.unit): each.data.data_points for each in scope.metrics}
    durations = found["gen_ai.client.operation.duration", "s"]
    tokens = found["gen_ai.client.token.usage", "{token}"]
    assert {p.attributes.get("error.type"): p.count for p in durations} == {"503": 1, None: 2}
    assert {p.attributes["gen_ai.token.type"]: p.sum for p in tokens} == {"input": 20, "output": 10}
    assert {p.attributes["gen_ai.request.model"] for p in (*durations, *tokens)} == {"m"}
    assert (durations[0].explicit_bounds[-1], tokens[0].explicit_bounds[-1]) == (81.92, 67_108_864)


async def test_a_span_has_the_reply_and_only_the_options_that_apply(tracing):
    class Other:
        name = "openai/m"

        async def stream(self, request):
            usage = Usage(9, 8, reasoning_tokens=3, cache_write_tokens=4)
            yield Reply(Message("assistant", "Hi"), usage=usage, model="m-1", id="r1")

    with Server(answer("Hi")) as server:
        options = ModelOptions(temperature=0, max_output_tokens=50)
        agent = tracing.on(Agent("openai/m", base_url=server.url, api_key=KEY, options=options))
        await agent.run("Go", model=Other())
        await agent.run("Go")
    other, _, own, _ = (each.attributes for each in tracing.spans())
    assert (own["gen_ai.request.temperature"], own["gen_ai.request.max_tokens"]) == (0, 50)
    assert "gen_ai.request.temperature" not in other
    assert (other["gen_ai.response.model"], other["gen_ai.response.id"]) == ("m-1", "r1")
    assert other["gen_ai.usage.reasoning.output_tokens"] == 3
    assert other["gen_ai.usage.cache_write.input_tokens"] == 4
