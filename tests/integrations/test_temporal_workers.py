"""Workers that are lost, and `fsm-agent worker`."""

import asyncio
import collections
import contextlib
import shlex
import subprocess
import sys
import threading
from datetime import timedelta

import pytest

from fsm_agent import Agent, ToolContext, tool
from fsm_agent.conversation import wording
from fsm_agent.testing import ScriptedModel, call
from tests import needs
from tests.docs.pages import blocks, run_page
from tests.integrations.temporal_server import (
    Client,
    address,
    checked,
    client,
    new_queue,
    no_other_server,
    results_of,
    serving,
    temporal,
    until,
)
from tests.ports import LOOPBACK, free_ports
from tests.providers import server as mock

__all__ = ["address", "client", "no_other_server"]  # fixtures

COMMAND = [sys.executable, "-m", "fsm_agent", "worker"]
AT_ONCE = {"graceful_shutdown_timeout": timedelta(0)}
MANUAL = needs.ROOT / "docs" / "reference" / "temporal.md"
KEY = "sk-of-the-workers-alone"

CONFIG = """
agent:
  model: openai/mock
  base_url: {url}
  api_key: {key}
  tools: ["shop:charge", "shop:look_up"]
  hooks: ["shop:Clerk"]
  retry_delay: 10ms
"""

SHOP = """
import asyncio, os, pathlib
from fsm_agent import tool

HERE = pathlib.Path(__file__).parent

def note(what, order):
    with (HERE / "ledger").open("a") as file:
        file.write(f"{what} {order} {os.getpid()}\\n")

async def work(what, order):
    note(what, order)
    while not (HERE / "go").exists():
        await asyncio.sleep(0.1)
    return f"{what} {order} done"

async def charge(order: int) -> str:
    return await work("charge", order)

@tool(idempotent=True)
async def look_up(order: int) -> str:
    return await work("look_up", order)

class Clerk:
    def before_model_call(self, context):
        if len(context.messages) == 1:
            note("model", context.messages[0].content)

    def after_loop_complete(self, context):
        note("complete", context.result.messages[0].content)
"""


@contextlib.contextmanager
def worker_process(folder, address, queue):
    flags = ["--config", folder / "agent.yaml", "--address", address, "--task-queue", queue]
    log = folder / f"{new_queue()}.log"
    with log.open("w") as output:
        process = subprocess.Popen([*COMMAND, *flags, "--heartbeat-timeout=5s"], stderr=output)
    try:
        yield process, log
    finally:
        process.kill()
        process.wait()


@pytest.mark.slow
async def test_twenty_runs_outlive_a_killed_worker(client, address, tmp_path):
    go, queue, ledger = threading.Event(), new_queue(), tmp_path / "ledger"

    def reply(request):
        """Until the kill, even orders hang in the model's stream and odd ones in their tools."""
        messages = request.json["messages"]
        if len(messages) > 1:
            return mock.answer("Done")
        order = int(messages[0]["content"])
        body = mock.calls(("charge", {"order": order}), ("look_up", {"order": order})).body
        return mock.Response([mock.delta(content="Well"), 0 if order % 2 else go, body])

    def workers_of():
        found = collections.defaultdict(list)
        for what, order, pid in map(str.split, ledger.read_text().splitlines()):
            found[what, int(order)].append(int(pid))
        return found

    async def start(orders):
        runs = [await temporal.start(client, str(order), task_queue=queue) for order in orders]
        busy = {
            (what, n) for n in orders for what in (["charge", "look_up"] if n % 2 else ["model"])
        }
        await until(lambda: busy <= workers_of().keys())
        return runs

    ledger.touch()
    (tmp_path / "shop.py").write_text(SHOP)
    with mock.Server(default=reply) as model, contextlib.ExitStack() as stack:
        (tmp_path / "agent.yaml").write_text(CONFIG.format(url=model.url, key=KEY))
        victim, _ = stack.enter_context(worker_process(tmp_path, address, queue))
        runs = await start(range(4))  # alone, so that it is sure to hold every kind of work
        survivor, log = stack.enter_context(worker_process(tmp_path, address, queue))
        await until(lambda: "Working on" in log.read_text())
        runs += await start(range(4, 20))
        held = {work for work, pids in workers_of().items() if pids == [victim.pid]}
        victim.kill()
        victim.wait()
        go.set()
        (tmp_path / "go").touch()
        results = await asyncio.gather(*(run.result() for run in runs))
        for run in runs[:2]:
            await checked(client, run, tmp_path)
        survivor.terminate()
        assert await asyncio.to_thread(survivor.wait, 60) == 0
    assert {("model", 0), ("charge", 1), ("look_up", 1)} <= held
    assert "Traceback" not in log.read_text()
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"
    done = workers_of()
    for order, result in enumerate(results):
        assert (result.stop_reason, result.text) == ("completed", "Done")
        assert len(done["charge", order]) == len(done["complete", order]) == 1
        assert len(done["look_up", order]) == 1 + (("look_up", order) in held)
        charged = wording.CRASHED if ("charge", order) in held else f"charge {order} done"
        assert results_of(result) == [charged, f"look_up {order} done"]
        assert ("BackingOff" in result.path) == (order % 2 == 0 and ("model", order) in held)


async def test_a_call_that_is_alive_on_another_worker_keeps_its_result(client, address, tmp_path):
    queue, started, go = new_queue(), [], asyncio.Event()

    async def charge(order: int, context: ToolContext) -> str:
        started.append(context.state)
        await go.wait()
        return f"charged by {context.state}"

    model = ScriptedModel([[call("charge", order=1), call("charge", order=2)], "Done"])
    agent, one = Agent(model, tools=[charge]), {"max_concurrent_activities": 1, **AT_ONCE}
    async with serving(client, agent, queue, state="survivor", **one) as start:
        async with serving(await Client.connect(address), agent, queue, state="victim", **one):
            run = await start()
            await until(lambda: len(started) == 2)
        assert (await run.status()).state == "ExecutingTools"
        go.set()
        result = await checked(client, run, tmp_path)
    assert sorted(started) == ["survivor", "victim"]
    assert sorted(results_of(result)) == sorted(["charged by survivor", wording.CRASHED])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "times"),
    [
        ("before_loop_begin", 2),
        ("after_model_response", 3),
        ("approve", 2),
        ("after_loop_iteration", 3),
        ("after_loop_complete", 1),
    ],
)
async def test_a_lost_hook_is_called_again_unless_it_was_closing(client, tmp_path, where, times):
    queue, calls = new_queue(), []

    async def hang_once(_):
        calls.append(where)
        if len(calls) == 1:
            await asyncio.Event().wait()
        return True

    def noop() -> None: ...

    if where == "approve":
        options = {"tools": [tool(noop, approval=True)], "approve": hang_once}
    else:
        options = {"tools": [noop], "hooks": [type("Hook", (), {where: staticmethod(hang_once)})()]}
    agent = Agent(ScriptedModel([call("noop"), "Done"]), **options)
    async with serving(client, agent, queue, max_cached_workflows=0, **AT_ONCE) as start:
        run = await start()
        await until(lambda: calls)
    async with serving(client, agent, queue):
        assert (await checked(client, run, tmp_path)).text == "Done"
    assert len(calls) == times


@pytest.mark.slow
def test_the_worker_explains_what_it_cannot_use(address, tmp_path):
    (config := tmp_path / "agent.yaml").write_text("agent: {model: ollama/mock}")
    closed = f"{LOOPBACK}:{free_ports(1)[0]}"
    for flags, status, cause in [
        (["--address", closed], 1, f"server {closed} cannot be used"),
        (["--address", address, "--namespace", "nowhere"], 1, "nowhere"),
        (["--address", address, "--heartbeat-timeout", "5"], 2, "from 2 seconds"),
    ]:
        ran = subprocess.run([*COMMAND, "--config", config, *flags], capture_output=True, text=True)
        assert (ran.returncode, cause in ran.stderr) == (status, True), ran.stderr
        assert "Traceback" not in ran.stderr


def test_without_the_extra_the_command_loads_and_says_what_to_install():
    script = (
        "import sys; sys.modules['temporalio'] = None\n"
        "import fsm_agent.cli.worker\n"
        "try: import fsm_agent.integrations.temporal\n"
        "except ImportError as error: print(error)\n"
        "from fsm_agent.cli.main import main; main(['worker'])"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.returncode == 2
    assert '".[temporal]"' in ran.stdout
    assert '".[temporal]"' in ran.stderr


async def test_the_manuals_commands_drive_a_run(client, address):
    def deploy() -> str:
        return "live"

    async def shell(line):
        command = [*shlex.split(line), "--address", address]
        ran = await asyncio.to_thread(subprocess.run, command, capture_output=True, check=True)
        return ran.stdout

    start, query, approve = blocks(MANUAL, "sh")[-1].strip().splitlines()
    agent = Agent(ScriptedModel([call("deploy"), "Done"]), tools=[tool(deploy, approval=True)])
    async with serving(client, agent, "fsm-agent"):
        await shell(start)
        run = temporal.attach(client, "ship-1")
        await run.pending()
        assert b'"Paused"' in await shell(query)
        await shell(approve)
        assert results_of(await run.result()) == ["live"]


def test_the_manual(address, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    monkeypatch.chdir(tmp_path)
    run_page(MANUAL)
    assert (tmp_path / "run.jsonl").exists()
