"""Repairs, thoughts, calls as text, repetition and strict templates, through whole runs."""

import itertools
import json

import pytest

from fsm_agent import Agent, Patterns, Rule, events, replay, tool
from fsm_agent.cli.display import Display
from fsm_agent.conversation.messages import Message, ToolCall
from fsm_agent.errors import InputError
from fsm_agent.testing import ScriptedModel, call
from tests import needs
from tests.providers.server import Server, answer, calls, failure
from tests.runtime.props import echo, of_kind, results

SLOPPY = call("functions.scale", replicas="2", drain=None)
AS_TEXT = "Scaling.\n<function=scale><parameter=replicas>2</parameter></function>"
LOOP = "Let me check it once more. " * 2_000


def scaler(**options):
    ran = []

    def scale(replicas: int, drain: bool = False) -> str:
        ran.append(replicas)
        return "scaled"

    return tool(scale, **options), ran


@pytest.mark.parametrize("turn", [SLOPPY, AS_TEXT])
async def test_a_repaired_call_is_approved_counted_and_replayed_as_it_runs(turn, tmp_path):
    (scale, ran), seen, journal = scaler(approval=True), [], tmp_path / "run.jsonl"
    model = ScriptedModel([turn, call("scale", replicas=3), "Done"])
    agent = Agent(model, tools=[scale], rules=[Rule("one", tool="scale", at_most=1)])
    [pending] = (await agent.run("Go", journal=journal, on_event=seen.append)).pending
    assert (pending.name, pending.arguments) == ("scale", {"replicas": 2, "drain": False})
    result = await agent.resume(journal, approve=[pending.id])
    assert (result.text, ran) == ("Done", [2])
    [repair] = of_kind(seen, events.CallRepaired)
    assert result.messages[1].tool_calls == (repair.written,) != (repair.call,)
    assert model.requests[1].messages[1].tool_calls == (repair.call,)
    assert [each.divergence for each in replay(journal)] == [None]


async def test_a_repaired_call_counts_in_a_history():
    scale, ran = scaler()
    first = await Agent(ScriptedModel([SLOPPY, "Done"]), tools=[scale]).run("Go")
    assert first.messages[1].tool_calls[0].name == "functions.scale"
    rule = Rule("one", tool="scale", when="args.replicas == 2", at_most=1)
    agent = Agent(ScriptedModel([SLOPPY, "Done"]), tools=[scale], rules=[rule])
    result = await agent.run("Again", history=first.messages)
    assert (ran, len(result.violations)) == ([2], 1)


@pytest.mark.parametrize("turn", [SLOPPY, AS_TEXT])
async def test_a_policy_refuses_it_also_in_a_replay(turn, tmp_path):
    scale, ran = scaler()
    policies = [Patterns("scale", "replicas", deny=["2"])]
    agent = Agent(ScriptedModel([turn, "Done"]), tools=[scale], policies=policies)
    result = await agent.run("Go", journal=tmp_path / "run.jsonl")
    assert ran == [] and "refused" in results(result)[0]
    assert [each.divergence for each in replay(tmp_path / "run.jsonl")] == [None]


@pytest.mark.parametrize(
    ("turns", "strict"),
    [
        ([AS_TEXT], True),
        ([AS_TEXT.replace("2", "two")], False),
        ([AS_TEXT + AS_TEXT.replace("scale", "other")], False),
        ([call("echo", text=AS_TEXT), AS_TEXT], False),
        ([f"<think>{AS_TEXT}"], False),
    ],
)
async def test_a_doubtful_call_is_corrected(turns, strict):
    (scale, ran), seen = scaler(strict=strict), []
    agent = Agent(ScriptedModel([*turns, "Done"]), tools=[scale, echo])
    result = await agent.run("Go", on_event=seen.append)
    assert (result.text, ran, len(of_kind(seen, events.Corrected))) == ("Done", [], 1)


@pytest.mark.parametrize("opening", ["<think>", ""])
async def test_a_thought_streams_as_reasoning(opening):
    seen = []
    agent = Agent(ScriptedModel([f"{opening}Six by seven.</think>\n42"]), output=int)
    assert (await agent.run("Go", on_event=seen.append)).output == 42
    kept = [*itertools.takewhile(lambda x: x != events.ReplyDropped(), reversed(seen))][::-1]
    kinds = (events.ReasoningDelta, events.TextDelta)
    assert ["".join(x.text for x in of_kind(kept, kind)) for kind in kinds] == [
        "Six by seven.",
        "42",
    ]


@pytest.mark.parametrize("loop", [LOOP, f"<think>{LOOP}"], ids=["text", "thought"])
async def test_a_repeating_stream_is_cut_charged_and_tried_once_more(loop):
    result = await Agent(ScriptedModel([loop, "Done"])).run("Go")
    assert result.text == "Done" and 1_500 < result.usage.output_tokens < 3_000
    result = await Agent(ScriptedModel([loop], repeat=True)).run("Go")
    assert result.stop_reason == "error" and "repeating" in result.error


async def test_a_spec_without_the_row_cuts_nothing():
    spec = needs.ROOT / "tests/release/format-1/spec.yaml"
    assert (await Agent(ScriptedModel([LOOP]), spec=spec).run("Go")).text == LOOP


async def test_a_providers_word_for_it():
    cut = answer("la la", finish="repetition", usage=(10, 500))
    with Server(cut, answer("Done")) as server:
        result = await Agent("vllm/m", base_url=server.url).run("Go")
    assert (result.text, result.usage.output_tokens) == ("Done", 505)
    assert "repeating" in server.requests[1].json["messages"][-1]["content"]


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, "Conversation roles must alternate user/assistant/user/assistant/..."),
        failure(500, "Jinja Exception: System message must be at the beginning."),
        failure(400, "Unexpected role 'user' after role 'tool'"),
    ],
)
async def test_roles_alternate_once_the_server_asks(refusal):
    asking = Message("assistant", tool_calls=[ToolCall("a", "echo")])
    history = [Message("assistant", "Hi"), asking, Message("tool", "x", tool_call_id="a")]
    history += [Message("system", "Be brief."), Message("user", "One")]
    repeats = [calls(("echo", '{"text": "a"}'))] * 5
    with Server(refusal, answer(""), *repeats, answer("Done")) as server:
        agent = Agent("vllm/m", base_url=server.url, tools=[echo])
        result = await agent.run("Two", history=history)
    assert (
        result.text == "Done" and "Reprompting" in result.path and "BackingOff" not in result.path
    )
    for request in server.requests[1:]:
        sent = request.json["messages"]
        roles = [x["role"] for x in sent if x["role"] != "tool" and "tool_calls" not in x]
        assert roles == (["user", "assistant"] * 9)[: len(roles)]
        assert r"Be brief.\n\nOne\n\nTwo" in json.dumps(sent)


async def test_a_template_with_no_system_role():
    with Server(failure(400, "System role not supported"), answer("Done")) as server:
        await Agent("vllm/m", base_url=server.url, system="Be brief.").run("Go")
    assert server.requests[1].json["messages"] == [{"role": "user", "content": "Be brief.\n\nGo"}]


async def test_a_trimmed_history_loses_only_its_orphans():
    orphan, asking = Message("tool", "old", tool_call_id="a"), [ToolCall("a", "echo")]
    model = ScriptedModel(["Done"])
    await Agent(model).run("Go", history=[orphan, Message("user", "Task"), orphan])
    assert [each.content for each in model.requests[0].messages] == ["Task", "Go"]
    with pytest.raises(InputError, match="answers no open call"):
        await Agent(model).run(
            "Go", history=[Message("assistant", tool_calls=asking), "So?", orphan]
        )


async def test_the_terminal_names_the_repair_and_the_rule_that_asks(capsys):
    rule = Rule("small", tool="scale", check="args.replicas < 2", otherwise="ask")
    agent = Agent(ScriptedModel([SLOPPY, "Done"]), tools=[scaler()[0]], rules=[rule])
    display = Display()
    await agent.run("Go", on_event=display.show, approve=lambda call: True)
    display.show(events.PhaseChanged("plan", "act"))
    shown = capsys.readouterr().err
    for line in (
        "repaired the call of scale",
        "! rule 'small', ask",
        "by the rule 'small'",
        "plan → act",
    ):
        assert line in shown
