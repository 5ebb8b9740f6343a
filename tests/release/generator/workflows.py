"""Runs on a real Temporal server, saved as the histories of their workflows."""

import asyncio
import contextlib
import json
import multiprocessing
import os
import socket
import subprocess
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from observations import USAGE, Gate, result_data, tools
from temporalio.client import Client

from fsm_agent import Agent, Limits, Retry
from fsm_agent.integrations import temporal
from fsm_agent.providers import ModelError
from fsm_agent.testing import ScriptedModel, call

RUNS = {}
LOOPBACK = "127.0.0.1"


def saved(function):
    RUNS[function.__name__] = function
    return function


def agent(*turns, more=(), **options):
    model = ScriptedModel(turns, usage=USAGE)
    return Agent(model, tools=[*tools(), *more], retry=Retry(base_seconds=0.01), **options)


def connect(address):
    return Client.connect(address, identity="generator")  # by default it holds the host's name


def start(client, name, **options):
    return temporal.start(client, "Go", task_queue=name, id=name, **options)


@contextlib.asynccontextmanager
async def running(client, name, made, **options):
    async with temporal.serve(client, made, task_queue=name):
        run = await start(client, name, **options)
        yield run
        await run.result()


def holding():
    """A tool that says when it has started, and goes on when it is told."""
    started, go = asyncio.Event(), asyncio.Event()

    async def hold() -> str:
        started.set()
        await go.wait()
        return "held"

    return hold, started, go


@saved
async def retry(client, name):
    batch = [call("read", path="a"), call("screenshot"), call("delegate", task="One")]
    async with running(client, name, agent(["Half ", ModelError("Busy", "retry")], batch, "Done")):
        pass


@saved
async def approval(client, name):
    made = agent([call("deploy", service="api"), call("deploy", service="db")], "Done")
    async with running(client, name, made) as run:
        first, second = await run.pending()
        await run.deny(second.id, reason="Not today")
        await run.approve(first)


@saved
async def hooks(client, name):
    class Closing(Gate):
        async def after_loop_complete(self, context): ...

    batch = [call("read", path="old.py"), call("read", path="trap"), call("deploy", service="web")]
    made = agent(batch, "Stop here.", hooks=[Closing()], approve=lambda _: True)
    async with running(client, name, made):
        pass


@saved
async def steering(client, name):
    hold, started, go = holding()
    async with running(client, name, agent(call("hold"), "First", "Second", more=[hold])) as run:
        await started.wait()
        await run.follow_up("Never mind")
        await run.clear()
        await run.steer("Be brief")
        await run.follow_up("Then tag it")
        await run.set_retry(False)
        go.set()


@saved
async def cancel(client, name):
    hold, started, _ = holding()
    async with running(client, name, agent(call("hold"), more=[hold])) as run:
        await started.wait()
        await run.cancel()


@saved
async def deadline(client, name):
    async with running(client, name, agent(call("wait", seconds=60)), limits=Limits(seconds=4)):
        pass


@saved
async def stopped_worker(client, name):
    hold, started, _ = holding()
    made = agent(call("hold"), "Done", more=[hold])
    async with temporal.serve(
        client, made, task_queue=name, graceful_shutdown_timeout=timedelta(0)
    ):
        run = await start(client, name)
        await started.wait()
    async with temporal.serve(client, made, task_queue=name):
        await run.result()


def _work_until_the_tool(address, name):
    async def die() -> str:
        os._exit(0)

    async def work():
        made = agent(call("die"), more=[die])
        async with temporal.serve(
            await connect(address), made, task_queue=name, heartbeat_timeout=3
        ):
            await asyncio.sleep(120)

    asyncio.run(work())


@saved
async def killed_worker(client, name):
    arguments = (client.service_client.config.target_host, name)
    worker = multiprocessing.get_context("spawn").Process(
        target=_work_until_the_tool, args=arguments
    )
    worker.start()
    run = await start(client, name)
    await asyncio.to_thread(worker.join)
    async with temporal.serve(client, agent("Done"), task_queue=name):
        await run.result()


@saved
async def handover_in_a_pause(client, name):
    """Signals that the workflow ignores fill its history to the real limit, and compress well."""
    batch = [call("deploy", service="api"), call("deploy", service="db")]
    async with running(client, name, agent(call("edit"), batch, "Done", "Tagged")) as run:
        first, second = await run.pending()
        await run.follow_up("Then tag it")
        handle = client.get_workflow_handle(name)
        before = (await handle.describe()).run_id
        for _ in range(6):
            await handle.signal("ballast", "x" * 1_400_000)
            await run.status()
        await run.set_retry(True)
        while (await handle.describe()).run_id == before:
            await asyncio.sleep(0.1)
        await run.approve(first)
        await run.deny(second, reason="Not today")


@contextlib.contextmanager
def dev_server():
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(3)]
        port, http, metrics = (each.getsockname()[1] for each in held)
    command = ["temporal", "server", "start-dev", "--headless", "--ip", LOOPBACK]
    command += [f"--port={port}", f"--http-port={http}", f"--metrics-port={metrics}"]
    command += ["--disable-config-file", "--disable-config-env"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            while f":{metrics}" not in (said := Path(log.name).read_text()):
                assert server.poll() is None, said
                time.sleep(0.05)
            yield f"{LOOPBACK}:{port}"
        finally:
            server.kill()


async def record(address, name, journal):
    """The run's histories, oldest first, and its result. Its journal is exported too."""
    client = await connect(address)
    async with asyncio.timeout(120):
        await RUNS[name](client, name)
    histories, run_id = [], None
    while run_id != "":
        history = await client.get_workflow_handle(name, run_id=run_id).fetch_history()
        histories.insert(0, json.loads(history.to_json(), object_hook=_without_stack_trace))
        started = history.events[0].workflow_execution_started_event_attributes
        run_id = started.continued_execution_run_id
    run = temporal.attach(client, name)
    await run.export_journal(journal)
    return histories, result_data(await run.result())


def _without_stack_trace(data):
    """A trace holds the paths of the machine that made it."""
    return {key: value for key, value in data.items() if key != "stackTrace"}
