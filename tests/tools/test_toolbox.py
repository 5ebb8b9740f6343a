import asyncio
import dataclasses
import datetime
import enum
import json
import threading
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fsm_agent.conversation.messages import Image, ToolCall, ToolSchema
from fsm_agent.errors import ConfigError
from fsm_agent.tools import Tool, Toolbox, ToolContext, ToolError, ToolResult, result_of, tool
from tests.tools.calls import call_of, run_call, until, use


@dataclasses.dataclass
class Even:
    number: int

    def __post_init__(self):
        assert self.number % 2 == 0, "odd"


def search(query: str, even: Even | None = None) -> str:
    return f"found {query}"


BOX = Toolbox([search, tool(search, name="lookup")])


@pytest.mark.parametrize(
    ("name", "arguments", "advice"),
    [
        ("serach", "{}", "unknown tool 'serach'. Did you mean 'search'?"),
        ("zzz" * 100_000, "{}", "Choose from: lookup, search."),
        ("search", '{"query": ', "are not valid JSON"),
        ("search", '["a"]', "are not a JSON object"),
        ("search", '{"query":' + "[" * 100_000, "nested more than 64 levels"),
        ("search", "", "'query' is missing"),
        ("search", '{"query": 1}', "'query': Expected `str`, got `int`"),
        ("search", '{"query": "a", "qeury": 1}', "no parameter 'qeury'. Did you mean 'query'?"),
        ("search", '{"query": "a", "even": {"number": 1}}', "AssertionError: odd"),
        ("search", json.dumps({str(n): n for n in range(50_000)}), "no parameter '0'"),
    ],
    ids=range(10),
)
def test_a_bad_call_is_told_how_to_do_better(name, arguments, advice):
    call = ToolCall("1", name, arguments)
    reason = BOX.prepare(call)
    assert reason.startswith("Error: ") and advice in reason and len(reason) < 5_000
    assert ('"required":["query"]' in reason) == (name == "search")


@given(st.sampled_from(["search", "\ud800"]), st.text(st.characters(exclude_categories=())))
def test_any_text_is_judged_without_an_exception(name, text):
    for arguments in (text, f'{{"{text}": "{text}"}}', f'{{"even": {text}}}'):
        assert BOX.prepare(ToolCall("1", name, arguments)).encode().startswith(b"Error: ")


def test_a_tool_that_is_not_offered_is_unknown():
    call = call_of("search", query="a")
    assert (
        BOX.prepare(call).values
        == BOX.prepare(call, offered={"search"}).values
        == {"query": "a", "even": None}
    )
    assert BOX.prepare(call, offered={"lookup"}).endswith("Choose from: lookup.")
    assert BOX.prepare(call, offered=()).endswith("No tools are available.")


@pytest.mark.parametrize("value", [1.5, [1.5]])
def test_a_validator_that_changes_its_input_does_not_hide_the_change(value):
    def double(given):
        given["n"] *= 2
        return given

    box = Toolbox([Tool(ToolSchema("own", "", {}), None, double)])
    prepared = box.prepare(call_of("own", n=value))
    assert (prepared.written, prepared.changes()) == ({"n": value}, {"n": value * 2})


def test_duplicate_names_are_refused():
    with pytest.raises(ConfigError, match="Two tools are named 'search'"):
        Toolbox([search, search])


async def test_a_newcomer_never_takes_a_name():
    def remote(name, source):
        async def execute(arguments, context):
            return f"{name} of {source}"

        return Tool(ToolSchema(name, "", {"type": "object"}), execute, source=source)

    more = [("search", "a"), ("a_search", "b"), ("search", "my wiki")] + [("x" * 64, "c")] * 3
    box = BOX.extended(remote(*each) for each in more)
    assert list(box.tools)[:5] == ["search", "lookup", "a_search_2", "a_search", "my_wiki_search"]
    assert len(box.schemas) == 8 and len(BOX.schemas) == 2
    assert box.tools["search"] is BOX.tools["search"]
    assert (await run_call(box, call_of("a_search_2"), ToolContext())).content == "search of a"


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("error", "shown"),
    [
        (ValueError("bad \udc80"), "Error: ValueError: bad ?"),
        (ToolError("no such order"), "Error: no such order"),
        (SystemExit(2), "Error: SystemExit: 2"),
        (StopIteration(), "StopIteration"),
        (GeneratorExit(), "GeneratorExit"),
        (TimeoutError("of its own"), "Error: TimeoutError: of its own"),
        (asyncio.CancelledError(), "Error: failing was cancelled."),
        (Unprintable(), "Error: Unprintable"),
        (ExceptionGroup("two", [KeyError("first"), OSError()]), "KeyError: 'first'"),
    ],
    ids=range(9),
)
async def test_any_exception_is_an_error_result(is_async, error, shown):
    def blocking():
        raise error

    async def awaiting():
        raise error

    result = await use([tool(awaiting if is_async else blocking, name="failing")], "failing")
    assert result.is_error and result.content.startswith("Error") and shown in result.content


async def test_sync_tools_run_beside_each_other():
    barrier = threading.Barrier(3, timeout=30)

    def meet() -> int:
        return barrier.wait()

    results = await asyncio.gather(*(use([meet], "meet") for _ in range(3)))
    assert sorted(each.content for each in results) == ["0", "1", "2"]


async def test_a_sync_tool_is_told_of_its_timeout_and_abandoned():
    told, release = threading.Event(), threading.Event()

    @tool(timeout=0.02)
    def hang(context: ToolContext):
        if context.signal.wait_sync(30):
            told.set()
        release.wait()

    result = await use([hang], "hang")
    assert result.is_error and "hang timed out after 0.02 s" in result.content
    await until(told.is_set)
    release.set()


async def test_a_tool_that_swallows_cancellation_is_left_behind_and_cancelled_again(monkeypatch):
    monkeypatch.setattr("fsm_agent.tools.toolbox.CLEAN_UP_SECONDS", 0.01)

    @tool(timeout=0.01)
    async def stubborn():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await asyncio.Event().wait()

    assert "timed out" in (await use([stubborn], "stubborn")).content
    assert len(asyncio.all_tasks()) == 2
    await until(lambda: len(asyncio.all_tasks()) == 1)


async def test_a_cancellation_gets_through_and_leaves_no_task():
    started, context = asyncio.Event(), ToolContext()

    @tool(timeout=0)
    async def patient():
        started.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(run_call(Toolbox([patient]), call_of("patient"), context))
    await started.wait()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert context.signal.cancelled and len(asyncio.all_tasks()) == 1


class Mood(enum.StrEnum):
    GOOD = "good"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, ""),
        (False, "false"),
        (float("inf"), "inf"),
        ({"é": [1, None], 2: Path("a")}, '{"é":[1,null],"2":"a"}'),
        (Even(2), '{"number":2}'),
        (Mood.GOOD, "good"),
        (Path("a"), "a"),
        (datetime.date(2030, 1, 2), "2030-01-02"),
        ("é".encode(), "é"),
        (b"\xff\x00", "[2 bytes of binary data]"),
        ("a\ud800", "a?"),
        (["a\ud800"], "['a\\ud800']"),
        (Unprintable(), "[a Unprintable that cannot be shown]"),
        (ToolResult({"a": 1}), '{"a":1}'),
    ],
    ids=range(14),
)
def test_values_become_text(value, text):
    assert result_of(value) == ToolResult(text)


def test_a_value_that_holds_itself_is_still_shown():
    loop = []
    loop.append(loop)
    assert result_of(loop).content == "[[...]]"


def test_images_and_the_error_mark_are_kept():
    image = Image("data:image/png;base64,AAAA")
    assert result_of(image).images == (image,)
    assert result_of(ToolResult("a", True, [image])) == ToolResult("a", True, (image,))


async def test_a_100_mb_result_keeps_its_head_and_tail():
    def flood() -> str:
        return "head".ljust(100_000_000, "x") + "tail"

    text = (await use([flood], "flood")).content
    assert len(text) <= 25_000 and text.startswith("head") and text.endswith("tail")
    assert result_of("x" * 25_000).content == "x" * 25_000


@dataclasses.dataclass
class Page:
    rows: list
    last: str = "é"


@pytest.mark.parametrize(
    "value",
    [
        list(range(200_000)),
        {f"key {number}": ("é", None, 1.5) for number in range(50_000)},
        {"a": [{"text": "head" + "x" * 300_000 + "tail"}]},
        Page([Page([number]) for number in range(50_000)]),
    ],
    ids=["list", "dict", "text", "records"],
)
def test_a_huge_value_has_the_ends_that_the_whole_would_have(value):
    whole = msgspec.json.encode(value).decode()
    head, tail = result_of(value).content.split("\n[... many characters left out ...]\n")
    assert min(len(head), len(tail)) > 12_000 and whole.startswith(head) and whole.endswith(tail)


def test_huge_bytes_are_text_or_are_counted():
    assert result_of("é".encode() * 200_000).content.count("é") > 24_000
    assert result_of(b"\xff" * 200_000).content == "[200,000 bytes of binary data]"
