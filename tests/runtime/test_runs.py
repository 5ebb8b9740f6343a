import asyncio
import contextvars
import json
import threading

import pytest

from fsm_agent import Agent, FsmAgentError, Image, Limits, Message, ToolCall, Usage, tool
from fsm_agent.errors import ConfigError, InputError, SpecError
from fsm_agent.providers import ModelError, Reply
from fsm_agent.spec.reader import bundled_path
from fsm_agent.testing import ScriptedModel, call
from tests.providers.server import Server, answer, calls
from tests.runtime.props import echo, other_tasks, results, said


def reply(text="", *made, finish="stop"):
    return Reply(Message("assistant", text, tool_calls=made), finish)


async def test_a_prompt_goes_in_and_an_answer_comes_out():
    model = ScriptedModel(
        [["Looking. ", call("echo", text="hi")], "It said hi."], usage=Usage(7, 2)
    )
    result = await Agent(model, tools=[echo], system="Be brief.").run("Go")
    data = json.loads(json.dumps(result.to_dict()))
    assert (data["stop_reason"], data["text"], data["iterations"]) == (
        "completed",
        "It said hi.",
        2,
    )
    assert (data["usage"]["input_tokens"], data["usage"]["output_tokens"]) == (14, 4)
    assert data["path"] == [
        *("Ready", "AwaitingModel", "Streaming", "ExecutingTools"),
        *("Ready", "AwaitingModel", "Streaming", "Terminated"),
    ]
    function = {"name": "echo", "arguments": '{"text": "hi"}'}
    assert data["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Go"},
        {
            "role": "assistant",
            "content": "Looking. ",
            "tool_calls": [{"id": "call_1", "type": "function", "function": function}],
        },
        {"role": "tool", "content": "hi", "tool_call_id": "call_1", "name": "echo"},
        {"role": "assistant", "content": "It said hi."},
    ]
    assert (data["pending"], data["error"], result.output) == ([], None, "It said hi.")
    assert not other_tasks()


@pytest.mark.parametrize("as_data", [False, True])
async def test_a_conversation_goes_on_with_one_system_prompt(as_data):
    model = ScriptedModel([call("echo", text="a"), "One", "Two"])
    agent = Agent(model, tools=[echo], system="S")
    first = await agent.run("1")
    second = await agent.run(
        "2", history=first.to_dict()["messages"] if as_data else first.messages
    )
    assert second.messages[:5] == first.messages
    assert said(model.requests[-1]) == ["S", "1", "", "a", "One", "2"]
    assert second.iterations == 1


PICTURE = Image.from_bytes(b"\x89PNG....")


@pytest.mark.parametrize(
    ("prompt", "history", "expected"),
    [
        (Message("user", "See", images=[PICTURE]), None, [Message("user", "See", [PICTURE])]),
        (
            ["a", {"role": "user", "content": "b"}],
            None,
            [Message("user", "a"), Message("user", "b")],
        ),
        (None, [Message("user", "old")], [Message("user", "old")]),
        ("bad \udc80 byte", None, [Message("user", "bad ? byte")]),
    ],
)
async def test_the_ways_to_start(prompt, history, expected):
    model = ScriptedModel(["Fine"])
    result = await Agent(model).run(prompt, history=history)
    assert list(model.requests[0].messages) == expected
    again = await Agent(ScriptedModel(["Fine"])).run(history=result.to_dict()["messages"][:-1])
    assert again.messages == result.messages


async def test_a_history_is_mended_where_that_loses_nothing():
    asked = Message("assistant", tool_calls=[ToolCall("a", "echo"), ToolCall("b", "echo")])
    history = [Message("user", "Go"), asked, Message("tool", "B", tool_call_id="b")]
    result = await Agent(ScriptedModel(["Fine"])).run("On", history=history)
    first, second = result.messages[2:4]
    assert (first.tool_call_id, second.content) == ("a", "B")
    assert "unknown" in first.content


@pytest.mark.parametrize(
    ("prompt", "history", "complaint"),
    [
        (None, None, "needs a prompt or a history"),
        (" ", None, "empty"),
        (7, None, r"prompt\[0\]"),
        ("x", "text", "must be a list"),
        ("x", [{"role": "robot", "content": "x"}], r"history\[0\].*role"),
    ],
)
async def test_a_bad_start_is_refused(prompt, history, complaint):
    with pytest.raises(InputError, match=complaint):
        await Agent(ScriptedModel([])).run(prompt, history=history)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"limits": {"iterations": 3}}, "limits must be a Limits"),
        ({"tools": echo}, "tools must be a list"),
        ({"hooks": [object()]}, "none of the methods"),
        ({"policies": [{"tool": "a", "atmost": 1}]}, "at_most"),
        ({"base_url": "http://127.0.0.1"}, "not to a model object"),
        ({"hook_timeout": -1}, "hook_timeout"),
    ],
)
def test_a_bad_argument_is_named(arguments, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Agent(ScriptedModel([]), **arguments)


async def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="Did you mean 'journal'"):
        await Agent(ScriptedModel([])).run("x", jornal="a")


async def test_calls_run_together_and_results_stand_in_call_order(bench):
    async def free() -> str:
        await bench.holding.wait()
        bench.release.set()
        return "freed"

    agent = bench.agent([call("hold"), call("free")], "Done", tools=[bench.hold, free])
    assert results(await agent.run("Go")) == ["held", "freed"]


@pytest.mark.parametrize(
    ("parallel", "sequential", "cap", "most"),
    [(True, False, 0, 4), (False, False, 0, 1), (True, True, 0, 1), (True, False, 2, 2)],
)
async def test_how_many_calls_run_at_once(parallel, sequential, cap, most):
    running, seen = set(), []

    @tool(sequential=sequential)
    async def work(n: int) -> None:
        running.add(n)
        await asyncio.sleep(0.05)
        seen.append(len(running))
        running.remove(n)

    model = ScriptedModel([[call("work", n=n) for n in range(4)], "Done"])
    agent = Agent(model, tools=[work], parallel_tool_calls=parallel, max_concurrent_tools=cap)
    await agent.run("Go")
    assert (len(seen), max(seen)) == (4, most)


async def test_bad_calls_never_run_and_the_run_goes_on(bench):
    bad = [call("notes"), call("note", text=3), ToolCall("", "note", '{"text": "a'), call("note")]
    result = await bench.agent(bad, "Done").run("Go")
    unknown, invalid, broken, fine = results(result)
    assert "Did you mean 'note'" in unknown
    assert "invalid arguments" in invalid
    assert "not valid JSON" in broken
    assert (fine, bench.ran, result.text) == ("noted", ["note"], "Done")


@pytest.mark.parametrize("arguments", ["", '{"text": "a'])
async def test_a_call_cut_by_the_output_limit_never_runs(bench, arguments):
    cut = reply("", call("note", text="whole"), ToolCall("", "note", arguments), finish="length")
    result = await bench.agent(cut, "Done").run("Go")
    assert bench.ran == ["note whole"]
    assert "cut off" in results(result)[1]


async def test_a_reply_with_a_thousand_calls_runs_the_first_256(bench):
    result = await bench.agent([call("note", text=str(n)) for n in range(1000)], "Done").run("Go")
    assert (len(bench.ran), len(results(result)), result.text) == (256, 1000, "Done")
    assert "at most 256 calls" in results(result)[-1]


async def test_repeated_ids_are_replaced(bench):
    twins = [ToolCall("x", "note", '{"text": "a"}'), ToolCall("x", "note", '{"text": "b"}')]
    result = await bench.agent(twins, "Done").run("Go")
    ids = [each.id for each in result.messages[1].tool_calls]
    assert ids[0] == "x" != ids[1]
    assert [message.tool_call_id for message in result.messages[2:4]] == ids


@pytest.mark.parametrize(
    ("turns", "reason", "text"),
    [
        ([reply("Half", finish="length")], "output_truncated", "Half"),
        ([reply("No", finish="refused")], "refused", "No"),
        ([reply("No", call("note"), finish="refused")], "refused", ""),
        ([reply("Hm", finish="continue"), "Done"], "completed", "Done"),
        (["", "Done"], "completed", "Done"),
        (["", call("nothing"), " ", "Done"], "completed", "Done"),
        (['{"name": "note", "arguments": {}}', "Done"], "completed", "Done"),
        (["", "<tool_call>{}</tool_call>"], "error", ""),
        ([["Half ", ModelError("No")]], "error", ""),
        ([RuntimeError("bug")], "error", ""),
    ],
)
async def test_how_a_reply_ends_a_run(bench, turns, reason, text):
    result = await bench.agent(*turns).run("Go")
    assert (result.stop_reason, result.text, bench.ran) == (reason, text, [])
    assert (result.error is not None) == (reason == "error")
    assert len(bench.model.requests) == len(turns)
    assert len(results(result)) == sum(len(each.tool_calls) for each in result.messages)


async def test_an_empty_reply_is_on_record_but_is_not_sent_back(bench):
    result = await bench.agent("", "Done").run("Go")
    assert [each.role for each in result.messages] == ["user", "assistant", "user", "assistant"]
    assert [each.role for each in bench.model.requests[1].messages] == ["user", "user"]
    assert "Nudged" in result.path


async def test_policies_refuse_with_advice(bench):
    turns = [call("hold"), [call("note"), call("hold")], call("hold"), "Done"]
    bench.release.set()
    result = await bench.agent(*turns, policies=[{"tool": "hold", "requires": "note"}]).run("Go")
    assert bench.ran == ["note", "hold"]
    assert "Call note first" in results(result)[0]


async def test_a_default_argument_is_held_to_the_patterns(bench):
    policy = {"tool": "deploy", "argument": "service", "deny": ["api"]}
    result = await bench.agent(call("deploy"), "Done", policies=[policy]).run("Go")
    assert (result.stop_reason, bench.ran) == ("completed", [])


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [
        ({"tool": "deploy", "requires": "notes"}, "unknown tool 'notes'. Did you mean 'note'"),
        ({"tool": "deploy", "argument": "servce", "deny": ["x"]}, "Did you mean 'service'"),
    ],
)
async def test_a_policy_on_something_unknown_is_an_error_at_the_start(bench, policy, complaint):
    agent = bench.agent("Done", policies=[policy])
    with pytest.raises(ConfigError, match=complaint):
        await agent.run("Go")
    assert not bench.model.requests


async def test_the_spec_decides(bench, tmp_path):
    spec, text = tmp_path / "spec.yaml", bundled_path().read_text()
    spec.write_text(text.replace("do: [finish_completed]", "do: [finish_refused]"))
    assert (await bench.agent("Done", spec=spec).run("Go")).stop_reason == "refused"
    spec.write_text(text.replace(", do: [finish_completed]", ""))
    with pytest.raises(SpecError, match="without a finish action"):
        await bench.agent("Done", spec=spec).run("Go")
    spec.write_text(
        text.replace("  - {from: AwaitingModel, event: first_chunk, to: Streaming}\n", "")
    )
    with pytest.raises(FsmAgentError, match="first_chunk in the state AwaitingModel"):
        await bench.agent("Done", spec=spec).run("Go")
    assert not other_tasks()


async def test_a_resolver_maps_names_per_run_then_per_agent_then_by_default():
    def only(name, text):
        return lambda wanted: ScriptedModel([text]) if wanted == name else None

    with Server(answer("default")) as server:
        agent = Agent("openai/m", base_url=server.url, resolver=only("house/a", "agent"))
        texts = [
            (await agent.run("Go", model="house/a", resolver=only("house/a", "run"))).text,
            (await agent.run("Go", model="house/a", resolver=only("house/b", "run"))).text,
            (await agent.run("Go")).text,
        ]
    assert texts == ["run", "agent", "default"]


async def test_an_agents_key_does_not_follow_a_run_to_another_provider():
    agent = Agent("openai/m", base_url="http://127.0.0.1:1/v1", api_key="sk-for-openai")
    with pytest.raises(ConfigError, match="GROQ_API_KEY"):
        await agent.run("Go", model="groq/m")


async def test_runs_of_one_agent_keep_apart():
    def turn(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else call("echo", text=last.content)

    agent = Agent(ScriptedModel([turn], repeat=True), tools=[echo], limits=Limits(iterations=2))
    done = await asyncio.gather(*(agent.run(str(n)) for n in range(50)))
    assert [each.text for each in done] == [str(n) for n in range(50)]


def test_run_sync_reuses_its_connection_and_keeps_context():
    who = contextvars.ContextVar("who")

    def whoami() -> str:
        return who.get()

    with Server(calls(("whoami", {})), answer("A"), calls(("whoami", {})), answer("B")) as server:
        agent = Agent("openai/m", base_url=server.url, tools=[whoami])
        for name in ("ann", "bob"):
            who.set(name)
            assert results(agent.run_sync("Go")) == [name]
    assert {request.connection for request in server.requests} == {0}


async def test_run_sync_works_inside_a_running_loop():
    assert Agent(ScriptedModel(["Fine"])).run_sync("Go").text == "Fine"
    with pytest.raises(InputError):
        Agent(ScriptedModel(["Fine"])).run_sync("")


def test_run_sync_works_on_many_threads():
    agent, texts = Agent(ScriptedModel(["Fine"], repeat=True)), []
    threads = [
        threading.Thread(target=lambda: texts.append(agent.run_sync("Go").text)) for _ in range(8)
    ]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert texts == ["Fine"] * 8


def test_start_needs_a_loop():
    with pytest.raises(FsmAgentError, match="run_sync"):
        Agent(ScriptedModel([])).start("Go")
