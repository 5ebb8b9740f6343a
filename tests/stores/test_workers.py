"""Real processes that are killed, and that race."""

import random
import signal

import pytest

from fsm_agent import Agent, open_store
from fsm_agent.errors import BusyError
from fsm_agent.testing import ScriptedModel
from tests.stores import worker
from tests.stores.shop import replayed, said, until


@pytest.fixture
def start():
    processes = []

    def start(function, *arguments):
        processes.append(process := worker.PROCESSES.Process(target=function, args=arguments))
        process.start()
        return process

    yield start
    for each in processes:
        each.kill()
        each.join()


def exit_code(process):
    process.join()
    return process.exitcode


async def is_free(chat):
    """PostgreSQL takes a moment to see that a connection has closed."""
    return await chat.status() != "running"


async def test_workers_are_killed_at_random_points(start, store, location, tmp_path):
    chance, kills, unknown = random.Random(17), 0, 0
    for number in range(8):
        chat, log = store.conversation(str(number)), tmp_path / f"{number}.log"
        log.touch()
        kept = []
        while await chat.status() != "completed":
            code = exit_code(start(worker.die_at, location, chat.id, log, chance.randrange(8, 60)))
            assert code in (0, -signal.SIGKILL)
            kills += code != 0
            await until(lambda chat=chat: is_free(chat))
            now = [each for each in await chat.messages() if each.role == "tool"]
            assert [each for each in kept if each not in now] == []
            kept = now
        ran = log.read_text().split()
        assert len(ran) == len(set(ran))
        for order, result in zip("01234", said(kept), strict=True):
            is_done = result == f"Did {order}." and order in ran
            assert is_done or "outcome is unknown" in result
            unknown += not is_done
    assert kills >= 16 and 0 < unknown < 40
    assert {each.result.text for each in replayed(location, tmp_path)} == {"Done."}


async def test_eight_workers_race_for_one_approval(start, chat, location, tmp_path):
    paused = await worker.agent_of(log := tmp_path / "log").run("Go", conversation=chat)
    barrier = worker.PROCESSES.Barrier(8)
    racers = [start(worker.approve, location, log, paused.pending[0].id, barrier) for _ in range(8)]
    assert {0} <= set(map(exit_code, racers)) <= {0, 3}
    assert sorted(log.read_text().split()) == list("01234")
    assert said(await chat.messages()).count("Did 3.") == 1


def test_eight_workers_make_one_store(start, location, sql):
    barrier = worker.PROCESSES.Barrier(8)
    racers = [start(worker.open_with_others, location, barrier) for _ in range(8)]
    assert set(map(exit_code, racers)) == {0}
    assert sql("SELECT version FROM fsm_agent_schema") == [(1,)]


@pytest.mark.parametrize("forks", [False, True])
async def test_a_dead_worker_lets_go_and_a_new_prompt_closes_its_run(start, chat, location, forks):
    async def has_a_result():
        return "Quick." in said(await chat.messages())

    ours, theirs = worker.PROCESSES.Pipe()
    with ours, theirs:
        process = start(worker.hang_in_a_tool, location, theirs, forks)
        agent = Agent(model := ScriptedModel(["Hello."]))
        try:
            await until(has_a_result)
            with pytest.raises(BusyError):
                await agent.run("Hi", conversation=chat)
            process.kill()
            await until(lambda: is_free(chat))
        finally:
            ours.send("end")
    assert await chat.status() == "crashed"
    await agent.run("Hi", conversation=chat)
    *_, slow, quick, prompt = said(model.requests[0].messages)
    assert ("outcome is unknown" in slow, quick, prompt) == (True, "Quick.", "Hi")


async def test_a_store_works_on_both_sides_of_a_fork(start, location):
    assert exit_code(start(worker.use_on_both_sides_of_a_fork, location)) == 0
    with open_store(location) as store:
        messages = await store.conversation("ticket-7").messages()
    assert said(messages)[::2] == ["Before", "Child", "After"]
