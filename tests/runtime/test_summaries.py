import pytest

from fsm_agent import Agent, Compaction, Limits, Usage, events, replay
from fsm_agent.conversation.estimates import BYTES_A_TOKEN, size
from fsm_agent.providers import ModelError
from fsm_agent.testing import ScriptedModel, call
from tests.runtime.props import results

AT_TOKENS = 2_000
SUMMARIES = Compaction(at_tokens=AT_TOKENS, summarize=True)


def page(number: int) -> str:
    return f"Page {number}. " + "words " * 150


class Reader:
    """Reads 30 pages, one a turn."""

    tools = (page,)

    def __init__(self, summary="The pages so far were dull.", faults=(), **more):
        self.read, self.summed, self._summary, self._faults = [], [], summary, dict(faults)
        self.model = ScriptedModel([self._turn], repeat=True, **more)

    def _turn(self, request):
        if not request.tools:
            self.summed.append(request)
            return self._summary
        if fault := self._faults.pop(len(self.read), None):
            return fault
        self.read.append(request)
        return call("page", number=len(self.read)) if len(self.read) <= 30 else "Done"

    def agent(self, **more):
        return Agent(self.model, tools=self.tools, **{"compaction": SUMMARIES, **more})

    @property
    def largest(self):
        return max(sum(map(size, each.messages)) for each in self.read) / BYTES_A_TOKEN


async def test_summaries_keep_requests_small_and_the_record_whole(tmp_path):
    reader, heard = Reader(), []
    result = await reader.agent().run("Read", on_event=heard.append, journal=tmp_path / "run.jsonl")
    assert (result.text, result.iterations, reader.largest <= AT_TOKENS) == ("Done", 31, True)
    assert results(result) == [page(number) for number in range(1, 31)]
    last = [each.content for each in reader.read[-1].messages]
    assert (last[0], last[-1], "were dull" in last[1]) == ("Read", page(30), True)
    assert 2 <= len(reader.summed) == sum(isinstance(x, events.Compacted) for x in heard) < 10
    assert "were dull" in str(reader.summed[1].messages)
    (again,) = replay(result.journal)
    assert (again.result.messages, again.usage) == (result.messages, result.usage)
    assert replay(result.journal, iterations=40)[0].what_if.turn is None


@pytest.mark.parametrize("summary", [ModelError("Down", "retry"), "", call("page", number=99)])
async def test_a_summary_that_fails_is_replaced_by_pruning(summary):
    reader = Reader(summary)
    result = await reader.agent().run("Read")
    assert (result.text, len(results(result)), reader.largest <= AT_TOKENS) == ("Done", 30, True)
    assert reader.summed


async def test_without_summarize_no_model_is_asked():
    reader = Reader()
    await reader.agent(compaction=Compaction(at_tokens=AT_TOKENS)).run("Read")
    assert (reader.summed, reader.largest <= AT_TOKENS) == ([], True)


async def test_summaries_are_paid_for_and_pass_the_budget_gate():
    prices = {"scripted": {"input": 1_000, "output": 0}}
    for requests in range(5, 16):
        reader = Reader(usage=Usage(100, 1))
        result = await reader.agent(prices=prices, limits=Limits(dollars=requests / 10)).run("Read")
        assert (len(reader.model.requests), result.iterations) == (requests, len(reader.read))
        assert result.usage.dollars == pytest.approx(requests / 10)
    assert reader.summed


async def test_a_rule_remembers_calls_that_were_summed_up():
    rules = [{"name": "enough", "tool": "page", "at_most": 28}]
    result = await Reader().agent(rules=rules).run("Read")
    assert [each.rule for each in result.violations] == ["enough"] * 2


async def test_a_task_above_the_size_does_not_cost_a_summary_each_turn():
    summed = []

    def turn(request):
        summed.append(not request.tools)
        if not request.tools:
            return "Little."
        return call("tick", number=len(summed)) if len(summed) < 40 else "Done"

    def tick(number: int) -> int:
        return number

    agent = Agent(ScriptedModel([turn], repeat=True), tools=[tick], compaction=SUMMARIES)
    assert (await agent.run("word " * AT_TOKENS)).text == "Done"
    assert sum(summed) <= 2


async def test_a_second_overflow_compacts_again():
    overflow, heard = ModelError("Too long", "context_overflow"), []
    reader = Reader(faults={10: overflow, 20: overflow})
    result = await reader.agent(compaction=None).run("Read", on_event=heard.append)
    assert (result.text, sum(isinstance(x, events.Compacted) for x in heard)) == ("Done", 2)


@pytest.mark.parametrize("summary", ["They were dull.", ModelError("Down")])
@pytest.mark.parametrize("compaction", [SUMMARIES, None])
async def test_summaries_use_up_no_reply_of_a_recording(tmp_path, summary, compaction):
    live = await Reader(summary).agent().run("Read", journal=tmp_path / "run.jsonl")
    model = ScriptedModel.from_recording(live.journal)
    again = await Agent(model, tools=[page], compaction=compaction).run(model.prompt)
    assert again.messages == live.messages
    was_summed_up = compaction is not None and isinstance(summary, str)
    assert ("were dull" in str(model.requests[-1].messages)) == was_summed_up
