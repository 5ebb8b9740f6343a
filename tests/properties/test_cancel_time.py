"""Every way to cancel ends every wait within 100 ms on the virtual clock.

Ctrl+C reaches a run as the cancelling of its awaiting task.
"""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from fsm_agent import Agent, CancelSignal, ToolContext, events
from fsm_agent.providers import ModelError
from fsm_agent.testing import ScriptedModel, call, run_virtual
from tests.runtime.props import Silent


async def patient() -> None:
    """Wait."""
    await asyncio.Event().wait()


async def stubborn() -> None:
    """Take a second to clean up."""
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(1)


def blocking(context: ToolContext) -> None:
    """Hold a thread, deaf to the signal, until the test is over."""
    context.progress("Blocked.")
    context.state.wait(30)


def calling(function):
    return lambda: {"model": ScriptedModel([call(function.__name__)]), "tools": [function]}


WAITS = {
    "a stream that never starts": (lambda: {"model": ScriptedModel("Late", delay=99)}, None),
    "a silent stream": (lambda: {"model": Silent("Half")}, events.TextDelta),
    "a countdown": (
        lambda: {"model": ScriptedModel([ModelError("Busy", "retry", retry_after=99)])},
        events.RetryScheduled,
    ),
    "a tool": (calling(patient), events.ToolStarted),
    "a tool that is slow to stop": (calling(stubborn), events.ToolStarted),
    "a tool on a thread": (calling(blocking), events.ToolProgress),
    "a tool of a sub-agent": (
        lambda: {
            "model": ScriptedModel([call("delegate", task="Wait")]),
            "tools": [Agent(**calling(patient)()).as_tool()],
        },
        events.ToolProgress,
    ),
}


@pytest.mark.parametrize("way", ["method", "thread", "signal", "task"])
@pytest.mark.parametrize("wait", WAITS)
def test_a_cancel_takes_at_most_100_ms(wait, way):
    arguments, sign = WAITS[wait]
    endings, shared, release = [], CancelSignal(), threading.Event()

    async def complete(context):
        endings.append(context.result.stop_reason)

    async def main():
        loop = asyncio.get_running_loop()
        agent = Agent(**arguments(), hooks=[SimpleNamespace(after_loop_complete=complete)])
        run = agent.start("Go", signal=shared, state=release)
        waiter = asyncio.create_task(run.result())
        async for event in run:
            if isinstance(event, sign or events.StateChanged):
                break
        if wait != "a tool on a thread":  # which holds the clock
            await asyncio.sleep(10)
        assert not run.done
        start = loop.time()
        if way == "thread":
            await asyncio.to_thread(run.cancel)
        else:
            {"method": run.cancel, "signal": shared.cancel, "task": waiter.cancel}[way]()
        await asyncio.wait([waiter])
        assert run.done
        assert loop.time() - start <= 0.1
        if wait == "a tool that is slow to stop":  # it is left to finish alone
            await asyncio.sleep(1)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    try:
        run_virtual(main())
    finally:
        release.set()
    assert endings == ["cancelled"]
