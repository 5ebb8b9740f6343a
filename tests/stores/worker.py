"""Workers in processes of their own. Each tool writes to a file that it ran."""

import asyncio
import itertools
import multiprocessing
import os
import signal
import sys

from fsm_agent import Agent, open_store, tool
from fsm_agent.errors import BusyError
from fsm_agent.testing import ScriptedModel, call

# A server that has imported all of this forks the workers, which is far quicker than starting them.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "fsm_agent.stores.runs", "fsm_agent.stores.postgres"])

BATCHES = [[("pay", 0)], [("pay", 1), ("pay", 2)], [("refund", 3)], [("pay", 4)]]


def agent_of(log):
    def ran(order):
        with open(log, "a") as file:
            file.write(f"{order}\n")
        return f"Did {order}."

    async def pay(order: int) -> str:
        return ran(order)

    @tool(approval=True)
    async def refund(order: int) -> str:
        return ran(order)

    def turn(request):
        done = sum(each.role == "assistant" for each in request.messages)
        if done >= len(BATCHES):
            return "Done."
        return [call(name, order=order) for name, order in BATCHES[done]]

    return Agent(ScriptedModel([turn], repeat=True), tools=[pay, refund])


async def go_on(agent, chat):
    prompt = "Go" if await chat.status() == "empty" else None
    return await agent.run(prompt, conversation=chat, approve=lambda call: True)


def die_at(location, name, log, point):
    """Work until so many statements of the store have begun or ended, and be killed there."""
    store, points = open_store(location), itertools.count()
    do = store._database.do

    def pass_point():
        if next(points) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def watched(sql):
        def execute(*arguments):
            pass_point()
            cursor = sql(*arguments)
            pass_point()
            return cursor

        return execute

    store._database.do = lambda job, *rest: do(lambda sql: job(watched(sql)), *rest)
    asyncio.run(go_on(agent_of(log), store.conversation(name)))


def approve(location, log, call_id, barrier):
    chat, agent = open_store(location).conversation("ticket-7"), agent_of(log)
    barrier.wait()
    try:
        assert agent.resume_sync(chat, approve=[call_id]).text == "Done."
    except BusyError:
        sys.exit(3)


def open_with_others(location, barrier):
    barrier.wait()
    open_store(location).close()


def hang_in_a_tool(location, pipe, forks):
    """One call finishes, and the other does not. With `forks`, a child outlives the worker."""

    async def quick() -> str:
        return "Quick."

    async def slow() -> str:
        if forks and os.fork() == 0:
            pipe.recv()
            os._exit(0)
        await asyncio.Event().wait()

    agent = Agent(ScriptedModel([[call("slow"), call("quick")]]), tools=[quick, slow])
    agent.run_sync("Go", conversation=open_store(location).conversation("ticket-7"))


def use_on_both_sides_of_a_fork(location):
    store, agent = open_store(location), Agent(ScriptedModel(["Hello."], repeat=True))
    agent.run_sync("Before", conversation=(chat := store.conversation("ticket-7")))
    if (child := os.fork()) == 0:
        try:
            agent.run_sync("Child", conversation=chat)
            store.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    agent.run_sync("After", conversation=chat)
