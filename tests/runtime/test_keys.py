import pytest

from fsm_agent import Agent, ModelOptions, tool
from fsm_agent.testing import ScriptedModel, call
from tests.providers.server import Server, answer, calls
from tests.runtime.props import results, said

KEY = "sk-0123456789abcdefghijklmnopqrstuvwxyz"


def keyed(turns, key=KEY):
    model = ScriptedModel(turns)
    model.secrets = (key,)
    return model


@pytest.mark.parametrize("before", [12_445, 12_470, 17_510, 17_540])
async def test_no_part_of_a_key_is_left_at_the_cut(before):
    def dump() -> str:
        return ("." * before + KEY).ljust(30_000, ".")

    (kept,) = results(await Agent(keyed([call("dump"), "Done"]), tools=[dump]).run("Go"))
    assert not any(KEY[at : at + 8] in kept for at in range(len(KEY) - 7))


@pytest.mark.parametrize(("key", "ran"), [(KEY, []), ("lm-studio", ["deploy lm-studio"])])
async def test_a_resumed_call_never_runs_with_blanked_arguments(bench, tmp_path, key, ran):
    agent = Agent(keyed([call("deploy", service=key), "Done"], key), tools=bench.tools)
    paused = await agent.run("Go", journal=tmp_path / "j")
    assert ((await agent.resume(paused, approve=["call_1"])).text, bench.ran) == ("Done", ran)


async def test_a_child_does_not_pass_on_its_parents_key():
    def dotenv() -> str:
        return KEY

    child = Agent(model := ScriptedModel([call("dotenv"), "Found"]), tools=[dotenv])
    await Agent(keyed([call("delegate", task="Look"), "Done"]), tools=[child.as_tool()]).run("Go")
    assert said(model.requests[-1])[-1] == "[redacted]"


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(
    "given",
    [
        {"model": keyed([])},
        {"model": "openai/m", "api_key": f"\ufeff{KEY}\n"},
        {"model": "unknown/m", "api_key": KEY},
        {"model": "ollama/m", "base_url": f"http://me:{KEY}@localhost/v1"},
        {"model": "ollama/m", "options": ModelOptions(extra_headers={"api-key": KEY})},
    ],
)
async def test_a_parent_blanks_the_keys_of_the_agents_below_it(tmp_path, depth, given):
    def dotenv() -> str:
        return f"CHILD={KEY}"

    child = Agent(**given)
    if depth == 2:
        child = Agent(ScriptedModel([]), tools=[child.as_tool()])
    parent = Agent(ScriptedModel([call("dotenv"), "Done"]), tools=[dotenv, child.as_tool()])
    result = await parent.run(f"Is it {KEY}?", journal=tmp_path / "j")
    assert results(result) == ["CHILD=[redacted]"]
    assert KEY not in (tmp_path / "j").read_text() + repr(child.as_tool())


async def test_a_key_that_json_escapes_is_blanked_in_a_journal(tmp_path):
    key = 'pass"word\\0123456789'
    await Agent(keyed([f"It is {key}"], key)).run(f"Is it {key}?", journal=tmp_path / "j")
    assert "word\\\\0123456789" not in (text := (tmp_path / "j").read_text())
    assert text.count("[key left out of the journal]") == 2


async def test_a_resumed_run_blanks_the_token_of_a_key_function_before_any_request(tmp_path):
    tools = [tool(lambda: KEY, name="show", approval=True)]
    with Server(calls(("show", {})), answer("Done")) as server:
        first, later = (
            Agent("openai/m", base_url=server.url, api_key=lambda: KEY, tools=tools) for _ in "12"
        )
        paused = await first.run("Go", journal=tmp_path / "j")
        result = await later.resume(tmp_path / "j", approve=paused.pending[0].id)
    assert (results(result), KEY in (tmp_path / "j").read_text()) == (["[redacted]"], False)
