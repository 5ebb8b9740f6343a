"""The small-model benchmark judges rightly and treats its arms alike. The model is scripted."""

import json
import re

import pytest

from tests.benchmarks.small_models.__main__ import main
from tests.benchmarks.small_models.arms import attempt
from tests.benchmarks.small_models.tasks import BY_NAME, TASKS, TURNS, World, asked_for
from tests.providers.server import Response, Server, answer, calls, failure

OWN_ARMS = ["bare", "defaults", "phases"]
SOLVED = [("build", "web"), ("test", "web"), ("deploy", "web"), "It is on 8142."]


def model(script):
    """Gives the script's entry for each turn, and its last for ever, streamed or not."""

    def reply(request):
        turn = sum(each["role"] == "assistant" for each in request.json["messages"])
        entry = script[min(turn, len(script) - 1)]
        is_text = isinstance(entry, str)
        if request.json.get("stream"):
            return answer(entry) if is_text else calls((entry[0], {"app": entry[1]}))
        message = {"role": "assistant", "content": entry if is_text else None}
        if not is_text:
            function = {"name": entry[0], "arguments": json.dumps({"app": entry[1]})}
            message["tool_calls"] = [{"id": f"c{turn}", "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        body = {"id": "r", "object": "chat.completion", "created": 1, "model": "m"}
        body["choices"] = [choice]
        return Response(json.dumps(body).encode(), headers={"content-type": "application/json"})

    return reply


@pytest.mark.parametrize("task", TASKS, ids=BY_NAME)
async def test_a_task_needs_both_its_calls_and_its_answer(task):
    world = World(task)
    tools, said = {each.__name__: each for each in world.tools}, []
    steps = [(step.tool, step.argument) for step in task.steps for _ in range(2)]
    for name, argument in [*steps, *task.errors]:
        said.append(await tools[name](argument))
    assert world.is_finished(" ".join(said))
    assert not world.is_finished("Done.")
    assert not World(task).is_finished(" ".join(said))
    assert not re.search(task.says, task.prompt, re.IGNORECASE)
    order = asked_for(task.prompt, world.tools)
    assert 0 < len(order) == len(set(order))


async def test_steps_out_of_order_do_not_finish_a_task():
    world = World(BY_NAME["release-three"])
    for step in (world.build, world.deploy, world.test):
        await step("web")
    assert not world.is_finished("8142")


async def test_the_arms_send_the_same_task_and_sampling():
    sent = []
    for arm in OWN_ARMS:
        with Server(default=model(SOLVED)) as server:
            row = await attempt(arm, server.url, "m", BY_NAME["release-three"])
        assert (row["finished"], row["turns"]) == (True, 3 if arm == "phases" else 4)
        sent.append([request.json for request in server.requests])
    for key in ("messages", "temperature", "max_completion_tokens"):
        assert sent[0][0][key] == sent[1][0][key] == sent[2][0][key]
    assert sent[0][0]["tools"] == sent[1][0]["tools"]
    offered = [[each["function"]["name"] for each in body.get("tools", [])] for body in sent[2]]
    assert offered == [["build"], ["test"], ["deploy"]]


@pytest.mark.parametrize("arm", OWN_ARMS)
async def test_every_arm_has_the_same_number_of_turns(arm):
    endless = [("build", "web"), *[("test", "web"), ("build", "web")] * TURNS]
    with Server(default=model(endless)) as server:
        row = await attempt(arm, server.url, "m", BY_NAME["release-three"])
    assert (row["finished"], row["turns"], len(server.requests)) == (False, TURNS, TURNS)


def test_a_run_is_continued_and_a_dead_server_fails_no_arm(tmp_path, capsys):
    results = tmp_path / "results.jsonl"
    command = ["m", str(results), "--arms", "bare", "--tasks", "release-three"]
    with Server(model(["Hi"]), default=failure(400)) as server, pytest.raises(SystemExit):
        main([*command, "--base-url", server.url])
    assert results.read_text() == ""
    with Server(default=model(SOLVED)) as server:
        main([*command, "--base-url", server.url])
        main([*command, "release-two", "--base-url", server.url])
    assert len(results.read_text().splitlines()) == 2
    assert capsys.readouterr().out.endswith("| bare | 1 | 0 | 0 | 1 | 8 |\n")
