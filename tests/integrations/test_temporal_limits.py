"""Long runs and large payloads stay within what a Temporal server takes."""

import asyncio
import itertools
import json
import os
import zlib
from types import SimpleNamespace

import attrs
import pytest

from fsm_agent import Agent, Image, Limits, Retry, ToolResult, Usage, tool
from fsm_agent.errors import InputError, JournalError
from fsm_agent.providers.model import ModelError
from fsm_agent.testing import ScriptedModel, call
from tests import needs
from tests.integrations.temporal_server import (
    Client,
    address,
    checked,
    client,
    histories,
    new_queue,
    no_other_server,
    results_of,
    serving,
    temporal,
    until,
)
from tests.runtime.test_summaries import SUMMARIES, Reader

__all__ = ["address", "client", "no_other_server"]  # fixtures

converter = needs.module("temporalio.converter")
Payload = needs.module("temporalio.api.common.v1").Payload

UNLIMITED = Limits(iterations=0, tokens=0, seconds=0)
LARGE = "x" * 1_600_000


def text_of(number, filler="lorem ipsum "):
    return f"page {number}: {filler * 25_000}"[:25_000]


@tool(idempotent=True)
async def page(number: int, filler: str = "lorem ipsum ") -> str:
    return text_of(number, filler)


def picture() -> ToolResult:
    return ToolResult("A cat", images=[Image(f"data:image/png;base64,{LARGE}")])


@pytest.fixture
def always_full(monkeypatch):
    """A workflow hands over as soon as anything has happened in it."""
    monkeypatch.setattr("fsm_agent.integrations.temporal.host.FULL_EVENTS", 6)


async def sizes(client, run):
    """The bytes of each workflow's history, checked against Temporal's default limits."""
    found = []
    for history in await histories(client, run):
        events = [event.ByteSize() for event in history.events]
        assert max(events) < 2_000_000
        assert len(events) < 10_240
        found.append(sum(events))
    assert max(found) < 50_000_000
    return found


async def test_nothing_is_lost_when_workflows_hand_over(client, tmp_path, always_full):
    def agent(**options):
        script = [
            ModelError("busy", "retry"),
            [call("page", number=1), call("guarded", number=2), call("guarded", number=3)],
            *[call("page", number=1)] * 2,
            "Done",
            "Done again",
        ]
        tools = [page, tool(page, name="guarded", approval=True)]
        return Agent(ScriptedModel(script), tools=tools, retry=Retry(base_seconds=0.01), **options)

    local = agent(approve=lambda each: each.arguments["number"] == 2 or "No").start("Go")
    local.follow_up("More")
    expected = await local.result()
    async with serving(client, agent()) as start:
        run = await start()
        await run.follow_up("More")
        pending = await run.pending()
        await run.set_retry(True)
        assert await run.pending() == pending
        await client.get_workflow_handle(run.id).signal("unheard of")
        await run.deny(pending[1], reason="No")
        await run.approve(pending[0])
        result = await checked(client, run, tmp_path)
        assert (await run.status()).usage == expected.usage
    assert len(await histories(client, run)) > 10
    assert attrs.evolve(result, seconds=0, path=[]) == attrs.evolve(expected, seconds=0, path=[])


async def test_the_deadline_outlasts_handovers(client, always_full):
    numbers = itertools.count()
    model = ScriptedModel([lambda _: call("page", number=next(numbers))], repeat=True)
    async with serving(client, Agent(model, tools=[page])) as start:
        run = await start(limits=attrs.evolve(UNLIMITED, seconds=2))
        result = await run.result()
    assert result.stop_reason == "max_duration_exceeded"
    assert len(await histories(client, run)) > 1


async def test_a_part_that_temporal_has_deleted_is_named(client, always_full):
    from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest

    async with serving(client, ScriptedModel(["Done"])) as start:
        run = await start()
        await run.result()
    first = (await histories(client, run))[0].run_id
    await client.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(
            namespace=client.namespace, workflow_execution={"workflow_id": run.id, "run_id": first}
        )
    )

    async def complaint():
        [outcome] = await asyncio.gather(run.result(), return_exceptions=True)
        return isinstance(outcome, JournalError) and str(outcome)

    assert "retention" in await until(complaint)


async def test_what_no_payload_holds_is_refused_or_left_out(client, tmp_path):
    with pytest.raises(InputError, match="larger than the 1,500,000 bytes"):
        await temporal.start(client, LARGE)
    agent = Agent(ScriptedModel([call("picture"), LARGE]), tools=[picture], limits=UNLIMITED)
    async with serving(client, agent) as start:
        run = await start()
        with pytest.raises(InputError, match="larger than the 1,500,000 bytes"):
            await run.steer(LARGE)
        result = await checked(client, run, tmp_path)
    assert results_of(result)[0].startswith("A cat\n[Its images were left out.")
    assert "larger than the 1,500,000 bytes" in result.error


class Keyed(converter.PayloadCodec, converter.WithSerializationContext):
    """Compresses, and decodes only in the context in which it encoded."""

    def __init__(self, context=None):
        self.context = context

    def with_context(self, context):
        # The SDK encodes an activity's input before it has an id, and replays on another queue.
        return Keyed({**vars(context), "activity_id": None, "activity_task_queue": None})

    async def encode(self, payloads):
        assert self.context is not None
        metadata = {"encoding": b"binary/zlib", "key": repr(self.context).encode()}
        packed = (zlib.compress(each.SerializeToString()) for each in payloads)
        return [Payload(metadata=metadata, data=each) for each in packed]

    async def decode(self, payloads):
        for each in payloads:
            assert each.metadata["key"].decode() == repr(self.context)
        return [Payload.FromString(zlib.decompress(each.data)) for each in payloads]


class Store(converter.StorageDriver):
    def __init__(self):
        self.kept, self.targets = [], []

    def name(self):
        return "memory"

    async def store(self, context, payloads):
        first = len(self.kept)
        self.kept += [each.SerializeToString() for each in payloads]
        self.targets.append(context.target)
        places = range(first, len(self.kept))
        return [converter.StorageDriverClaim(claim_data={"at": str(at)}) for at in places]

    async def retrieve(self, context, claims):
        return [Payload.FromString(self.kept[int(each.claim_data["at"])]) for each in claims]


async def check_large_payloads_arrive(address, **options):
    async def slowly(context):
        await asyncio.sleep(0.3)  # so that the start of the stream is reported by a signal

    data_converter = converter.DataConverter(**options)
    client = await Client.connect(address, data_converter=data_converter)
    agent = Agent(
        ScriptedModel([call("picture"), "Done"]),
        tools=[tool(picture, approval=True)],
        hooks=[SimpleNamespace(on_stream_chunk=slowly)],
        limits=UNLIMITED,
    )
    async with serving(client, agent) as start:
        run = await start(LARGE * 2)
        pending = await run.pending()
        await run.steer(LARGE)
        await run.approve(*pending)
        result = await run.result()
    assert [each.content for each in result.messages] == [LARGE * 2, "", "A cat", LARGE, "Done"]
    assert result.messages[2].images == picture().images
    found = await histories(client, run)
    replayer = temporal.replayer(data_converter=data_converter, namespace=client.namespace)
    for history in found:
        await replayer.replay_workflow(history)
    return found


async def test_a_codec_gets_its_context_and_lifts_the_limit(address):
    [history] = await check_large_payloads_arrive(address, payload_codec=Keyed())
    assert "fsm_agent.report" in history.to_json()


async def test_a_codec_gets_its_context_across_handovers(address, always_full):
    assert len(await check_large_payloads_arrive(address, payload_codec=Keyed())) > 1


async def test_external_storage_lifts_the_limit_and_gets_no_spare_copies(address):
    store = Store()
    storage = converter.ExternalStorage(drivers=[store])
    await check_large_payloads_arrive(address, external_storage=storage)
    assert store.targets and None not in store.targets


@pytest.mark.parametrize(
    "options", [{"payload_size_threshold": 5_000_000}, {"driver_selector": lambda *_: None}]
)
async def test_external_storage_that_leaves_a_payload_inline_lifts_nothing(address, options):
    storage = converter.ExternalStorage(drivers=[Store()], **options)
    data_converter = converter.DataConverter(external_storage=storage)
    with pytest.raises(InputError, match="larger than the 1,500,000 bytes"):
        await temporal.start(await Client.connect(address, data_converter=data_converter), LARGE)


@pytest.mark.slow
async def test_the_largest_batch_of_large_results(client):
    calls = [call("page", number=number, filler="aaé") for number in range(256)]
    agent = Agent(ScriptedModel([calls, "Done"]), tools=[page], limits=UNLIMITED)
    async with serving(client, agent) as start:
        run = await start()
        result = await run.result()
    assert results_of(result) == [text_of(number, "aaé") for number in range(256)]
    assert len(await sizes(client, run)) > 1


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_long_run_takes_a_history_in_proportion(client, tmp_path):
    """By default with fewer turns, and results that weigh six times as much in JSON."""
    turns, filler = (500, "lorem ipsum ") if os.environ.get("FSM_AGENT_TEST_LONG") else (60, "é")
    almost_done = asyncio.Event()

    def turn(request):
        number = len(model.requests) - 1
        if number == turns - 2:
            almost_done.set()
        return call("page", number=number, filler=filler) if number < turns else "Done"

    model = ScriptedModel([turn], repeat=True)
    agent, queue = Agent(model, tools=[page], limits=UNLIMITED), new_queue()
    async with serving(client, agent, queue) as start:
        run = await start()
        await almost_done.wait()
    async with serving(client, agent, queue):  # a worker that has seen none of it
        result = await checked(client, run, tmp_path)
    pages = [text_of(number, filler) for number in range(turns)]
    assert results_of(result) == pages
    assert [each.content for each in model.requests[-1].messages if each.role == "tool"] == pages
    found = await sizes(client, run)
    print(f"{turns} turns: histories of {found} bytes")
    assert len(found) > 1
    assert sum(found) < len(json.dumps(pages)) + turns * 6_000


async def test_a_paused_sub_agent_is_approved_across_hand_overs(client, tmp_path, always_full):
    guarded = tool(page, name="guarded", approval=True)
    turns = [[call("guarded", number=2), call("guarded", number=3)], "Read one"]
    child = Agent(inner := ScriptedModel(turns), tools=[guarded]).as_tool()
    agent = Agent(ScriptedModel([call("delegate", task="Read"), "Done"]), tools=[child])
    async with serving(client, agent) as start:
        run = await start()
        first, second = await run.pending()
        await run.approve(first.id)
        assert await run.pending() == [second]
        await run.deny(second.id, reason="Not that one")
        result = await checked(client, run, tmp_path)
    allowed, denied = inner.requests[-1].messages[-2:]
    assert (result.text, allowed.is_error, "Not that one" in denied.content) == (
        "Done",
        False,
        True,
    )


async def test_summaries_fallback_and_dollars_go_as_in_one_process(client, tmp_path, always_full):
    def agent():
        reader = Reader(usage=Usage(100, 1))
        return Agent(
            ScriptedModel([ModelError("Gone")]),
            tools=reader.tools,
            fallback=[reader.model],
            compaction=SUMMARIES,
            prices={"scripted": {"input": 1_000, "output": 0}},
            limits=Limits(dollars=1.5),
        )

    here = await agent().run("Go")
    async with serving(client, agent()) as start:
        there = await checked(client, await start(), tmp_path)
    assert (there.stop_reason, "Summarizing" in there.path) == ("cost_budget_exceeded", True)
    assert (there.path, there.usage.dollars) == (here.path, here.usage.dollars)
