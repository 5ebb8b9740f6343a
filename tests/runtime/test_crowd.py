"""Many runs in one process. tests/load has the same at full size, over HTTP."""

import asyncio
import gc
import subprocess
import sys
import weakref
from itertools import pairwise

from fsm_agent import Agent, Limits, Message
from fsm_agent.providers import Reply
from fsm_agent.runtime.timing import AT_A_TIME
from fsm_agent.testing import ScriptedModel, call, run_virtual

CROWD = 20 * AT_A_TIME


class Held:
    """A model that answers nobody until it is let go."""

    def __init__(self):
        self.calls, self.go = 0, asyncio.Event()

    async def stream(self, request):
        self.calls += 1
        await self.go.wait()
        yield Reply(Message("assistant", "Done"))


async def test_a_crowd_begins_a_few_at_a_time_and_is_all_under_way_at_once():
    agent, counts = Agent(model := Held()), [0]
    runs = [agent.start("Go") for _ in range(CROWD)]
    async with asyncio.timeout(30):
        while model.calls < CROWD:
            await asyncio.sleep(0)
            counts.append(model.calls)
    assert max(after - before for before, after in pairwise(counts)) <= AT_A_TIME
    model.go.set()
    assert [(await run.result()).text for run in runs] == ["Done"] * CROWD


async def test_a_run_that_is_cancelled_while_it_waits_its_turn_calls_no_model():
    agent = Agent(model := Held())
    runs = [agent.start("Go") for _ in range(CROWD)]
    while not model.calls:
        await asyncio.sleep(0)
    begun = model.calls
    for run in runs:
        run.cancel()
    assert {(await run.result()).stop_reason for run in runs} == {"cancelled"}
    assert model.calls == begun < CROWD
    model.go.set()
    assert (await agent.run("Go")).text == "Done"  # no place was lost


def test_waiting_takes_at_most_a_tenth_of_the_duration_budget():
    async def crowd_on_a_slow_loop():
        agent = Agent(ScriptedModel(["Done"], repeat=True), limits=Limits(seconds=30))
        runs = [agent.start("Go") for _ in range(CROWD)]
        while not all(run.done for run in runs):
            asyncio.get_running_loop()._clock.now += 1  # each round takes a second
            await asyncio.sleep(0)
        return {(await run.result()).stop_reason for run in runs}

    assert run_virtual(crowd_on_a_slow_loop()) == {"completed"}


async def test_runs_that_wait_to_start_hold_up_none_that_has_started():
    class Counter:
        begun = 0

        async def before_loop_begin(self, context):
            self.begun += 1

    agent = Agent(model := Held(), hooks=[counter := Counter()])
    everyone = asyncio.gather(*(agent.run("Go") for _ in range(CROWD)))
    while model.calls <= AT_A_TIME:
        await asyncio.sleep(0)
    assert counter.begun < CROWD / 2
    model.go.set()
    await everyone


async def test_a_finished_run_is_freed_without_the_collector():
    class State:
        pass

    async def look() -> str:
        return "seen"

    agent, state = Agent(ScriptedModel([call("look"), "Done"]), tools=[look]), State()
    alive = weakref.ref(state)
    gc.disable()
    try:
        assert (await agent.run("Go", state=state)).text == "Done"
        del state
        await asyncio.sleep(0.01)
        assert alive() is None
    finally:
        gc.enable()


JOURNALS = """
import asyncio, resource
from fsm_agent import Agent
from fsm_agent.testing import ScriptedModel
resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))

async def crowd():
    agent = Agent(ScriptedModel(["Done"], repeat=True, delay=0.1))
    done = await asyncio.gather(*(agent.run("Go", journal=f"{n}") for n in range(100)))
    print(sum(each.text == "Done" for each in done))
asyncio.run(crowd())
"""


def test_runs_wait_for_a_journal_when_file_descriptors_are_scarce(tmp_path):
    command = [sys.executable, "-c", JOURNALS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "100\n", done.stderr
