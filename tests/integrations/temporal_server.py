"""A real Temporal server on loopback, and agents that are served from it."""

import asyncio
import contextlib
import os
import subprocess
import time

import pytest

from fsm_agent import Agent
from fsm_agent.runtime.journal.file import restore
from fsm_agent.runtime.journal.format import Decoder
from tests import needs
from tests.ports import LOOPBACK, free_ports

needs.module("temporalio")

from temporalio.client import Client  # noqa: E402

from fsm_agent.integrations import temporal  # noqa: E402

STARTS = 3
"""The server chooses its inner ports itself, and dies if another test takes one first."""


def start(log):
    """Returns the server's process, and its address or None if it died."""
    port, http, metrics = free_ports(3)
    command = [needs.program("temporal"), "server", "start-dev", "--headless", "--ip", LOOPBACK]
    command += [f"--port={port}", f"--http-port={http}", f"--metrics-port={metrics}"]
    command += ["--disable-config-file", "--disable-config-env"]
    # By default a deletion waits for half a minute, and a new workflow for a second.
    command += ["--dynamic-config-value", 'history.transferProcessorUpdateAckInterval="1s"']
    command += ["--dynamic-config-value", 'history.workflowIdReuseMinimalInterval="0s"']
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output)
    deadline = time.monotonic() + 30
    while server.poll() is None and time.monotonic() < deadline:
        # It prints its addresses once the default namespace is ready.
        if f":{metrics}/metrics" in log.read_text():
            return server, f"{LOOPBACK}:{port}"
        time.sleep(0.05)
    return server, None


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    log = tmp_path_factory.mktemp("temporal") / "server.log"
    for _ in range(STARTS):
        server, listening = start(log)
        try:
            if listening:
                yield listening
                return
        finally:
            server.kill()
            server.wait()
    pytest.fail(log.read_text())


@pytest.fixture(autouse=True)
def no_other_server(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    (empty := tmp_path / "temporal.toml").touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(empty))


@pytest.fixture
async def client(address):
    return await Client.connect(address)


def new_queue():
    return f"queue-{os.urandom(4).hex()}"


@contextlib.asynccontextmanager
async def serving(client, agent, queue=None, **options):
    """Gives the way to start a run of the agent."""
    queue = queue or new_queue()
    agent = agent if isinstance(agent, Agent) else Agent(agent)
    async with temporal.serve(client, agent, task_queue=queue, **options):
        yield lambda prompt="Go", **more: temporal.start(client, prompt, task_queue=queue, **more)


async def until(check):
    """Wait for a true value, from a function that may be async."""
    async with asyncio.timeout(60):
        while not (value := await _value(check())):
            await asyncio.sleep(0.02)
    return value


async def _value(given):
    return await given if asyncio.iscoroutine(given) else given


async def in_state(run, state):
    async def reached():
        return (await run.status()).state == state

    await until(reached)


async def histories(client, run):
    """Those of all the workflows that make up a run, oldest first."""
    found, run_id = [], None
    while run_id != "":
        history = await client.get_workflow_handle(run.id, run_id=run_id).fetch_history()
        found.insert(0, history)
        started = history.events[0].workflow_execution_started_event_attributes
        run_id = started.continued_execution_run_id
    return found


async def checked(client, run, folder):
    """The result, once its journal has been restored and its workflows have been replayed."""
    result = await run.result()
    path = await run.export_journal(folder / f"{run.id}.jsonl")
    restored = restore(Decoder(path.read_bytes().splitlines(keepends=True), str(path))).result()
    assert (restored.path, restored.messages) == (result.path, result.messages)
    assert (restored.stop_reason, restored.usage) == (result.stop_reason, result.usage)
    for history in await histories(client, run):
        await temporal.replayer().replay_workflow(history)
    return result


def results_of(result):
    return [message.content for message in result.messages if message.role == "tool"]
