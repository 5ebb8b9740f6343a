"""The page of `fsm-agent replay --html`, in a real browser."""

import asyncio
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from fsm_agent import Agent, Limits, Usage, open_store
from fsm_agent.cli.main import main
from fsm_agent.conversation.messages import Message
from fsm_agent.providers import ModelError, Reply
from fsm_agent.testing import ScriptedModel, call
from tests.diagrams.conftest import browser, tab  # noqa: F401
from tests.transcripts.recordings import (
    ANSWER,
    SAME,
    agent,
    assistant,
    chat,
    configuration,
    journal,
    log,
    turn,
)

MARKUP = "</script><script>document.title='x'</script><img src=x onerror=alert(1)><!--<b>&amp;"


@pytest.fixture
def opened(tab, tmp_path):  # noqa: F811
    troubles = []
    tab.on("pageerror", lambda error: troubles.append(error))
    tab.on("console", lambda message: troubles.append(message.text))
    tab.on("request", lambda sent: "page.html" in sent.url or troubles.append(sent.url))

    def opened(path, *options, status=0):
        target = tmp_path / "page.html"
        arguments = map(str, ("replay", path, "--html", target, *options))
        assert CliRunner().invoke(main, [*arguments]).exit_code == status
        tab.goto("about:blank")
        tab.goto(target.as_uri())
        tab.wait_for_selector("#waiting", state="hidden")
        return tab

    yield opened
    assert not troubles


def state(page):
    return page.text_content("#state")


def listed(page):
    return page.locator("#runs tbody td.run > a").all_text_contents()


def apart(work):
    """While Playwright is open, an event loop needs a thread of its own."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_stepping_lights_every_state_of_the_path_and_fills_the_budgets(opened, tmp_path):
    live = journal(tmp_path, limits=Limits(iterations=12))
    page = opened(live.journal)
    page.keyboard.press("d")
    states = ["Ready", state(page)]
    while page.get_attribute("#forward", "aria-disabled") != "true":
        page.keyboard.press("ArrowRight")
        assert page.text_content(".node.lit .name") == state(page)
        if state(page) != states[-1]:
            states.append(state(page))
    assert states == live.path
    assert "stop_due" in page.text_content(".edge .row.lit")
    assert page.text_content(".budget b") == "6 / 12"


def test_a_meter_shows_the_limit_that_a_resume_lowered(opened, tmp_path):
    path = journal(tmp_path, [call("wipe")]).journal
    agent([call("read")], limits=Limits(iterations=2)).resume_sync(path, approve=["call_1"])
    page = opened(path)
    assert page.text_content(".budget b") == "0 / 50"
    page.keyboard.press("End")
    assert page.text_content(".budget.spent b") == "2 / 2"


def test_a_loop_is_marked_from_its_first_call_and_keys_reach_each_finding(opened, tmp_path):
    page = opened(log(tmp_path, chat("go", turn(("list", "a")), *[SAME] * 8)))
    page.keyboard.press("n")
    assert "a loop starts here" in page.text_content(".card.now")
    assert page.input_value("#turn") == "2"
    page.keyboard.press("n")
    assert (state(page), page.input_value("#turn")) == ("Nudged", "4")
    for _ in range(2):  # to the start of this turn, and then of the one before
        page.keyboard.press("ArrowUp")
    assert page.input_value("#turn") == "3"
    assert page.locator("h2.turn").last.text_content() == "Turn 9 · not replayed"


def test_each_call_stands_with_its_own_result_in_call_order(opened, tmp_path):
    async def wait(seconds: float) -> str:
        await asyncio.sleep(seconds)
        return f"waited {seconds}"

    slow_first = [call("wait", seconds=0.05), call("wait", seconds=0.0)]
    path = tmp_path / "run.jsonl"
    Agent(ScriptedModel([slow_first, "done"]), tools=[wait]).run_sync("go", journal=path)
    cards = opened(path).locator(".card.call").all()
    assert [each.locator(".text").all_text_contents() for each in cards] == [
        ["0.05", "waited 0.05"],
        ["0.0", "waited 0.0"],
    ]


def test_an_error_shows_its_cause(opened, tmp_path):
    page = opened(journal(tmp_path, [ModelError("No credit is left")]).journal)
    assert "No credit is left" in page.text_content("#remarks")
    assert "No credit is left" in page.text_content(".card.moment .error")


def test_a_log_whose_calls_may_be_missing_says_so(opened, tmp_path):
    unread = assistant("On it", invocations=[{"type": "tool_call", "name": "rm", "arguments": {}}])
    page = opened(log(tmp_path, chat("go", unread), chat("go", ANSWER)), status=2)
    assert "The findings on 1 run are incomplete" in page.text_content("#table-remarks")
    assert "was left out" in page.text_content("#runs")


def test_markup_stays_text(opened, tmp_path):
    hostile = chat(MARKUP, turn((MARKUP, MARKUP, {MARKUP: MARKUP})), id=MARKUP)
    page = opened(log(tmp_path, hostile, chat("go", ANSWER)))
    page.click("#runs a:has-text('script')")
    page.fill("#search", "<img")
    assert page.text_content("#name") == page.text_content(".result .text") == MARKUP
    assert page.title().startswith("Replay of </script>")
    assert page.locator("img, b:text-is('&')").count() == 0


def test_search_covers_a_run_of_2000_turns_and_its_link_leads_back(opened, tmp_path):
    filler = "filler\n" * 60
    turns = [
        turn(("read", f"{filler}needle {at}.\n{filler}", {"at": at})) for at in range(1, 2_000)
    ]
    page = opened(log(tmp_path, chat("go", *turns, ANSWER)))
    page.keyboard.press("/")
    page.keyboard.insert_text("NEEDLE 1500.")
    assert (page.text_content("#matches"), page.input_value("#turn")) == ("1 of 1", "1500")
    assert page.locator(".card").count() < 500
    page.reload()
    page.wait_for_selector(".card.now mark:text-is('needle 1500.')")
    box = page.locator(".card.now mark").bounding_box()
    assert 0 < box["y"] < page.viewport_size["height"]


@pytest.fixture
def many(tmp_path):
    deploys = [turn(("deploy", f"live {at}")) for at in range(2)]
    path = log(
        tmp_path,
        *(chat("go", ANSWER, id=f"fine {at}") for at in range(120)),
        chat("go", *[SAME] * 6, id="stuck"),
        chat("go", SAME, *deploys, ANSWER, id="rash"),
        chat("go", *(turn(("list", str(at))) for at in range(9)), ANSWER, id="long"),
    )
    rules = [{"name": "tested", "tool": "deploy", "requires": "run_tests"}]
    return path, "--config", configuration(tmp_path, rules=rules)


def test_the_table_has_every_run_worst_first_and_sorts_and_filters(opened, many):
    page = opened(*many)
    assert (page.text_content("#total"), sorted(listed(page)[:2])) == (
        "123 runs",
        ["rash", "stuck"],
    )
    page.click("#by-turns a")
    page.wait_for_selector("#by-turns[aria-sort=descending]")
    assert listed(page)[:3] == ["long", "stuck", "rash"]
    page.fill("[name=minturns]", "5")
    assert listed(page) == ["long", "stuck"]
    page.select_option("[name=ending]", "tool_loop_terminated")
    page.wait_for_selector("#count:has-text('1 of 123')")
    page.reload()
    page.wait_for_selector("#count:has-text('1 of 123')")
    assert listed(page) == ["stuck"]


def test_an_address_cannot_name_what_every_object_inherits(opened, many):
    page = opened(*many)
    for field, count in (("only", "0 of 123"), ("sort", "123 runs."), ("rung", "0 of 123")):
        for name in ("constructor", "__proto__"):
            page.evaluate("document.getElementById('count').textContent = ''")
            page.evaluate("(hash) => location.hash = hash", f"{field}={name}")
            page.wait_for_selector(f"#count:has-text('{count}')")


def test_a_rules_count_leads_to_its_breaches(opened, many):
    page = opened(*many)
    page.click("#rules td.figure a:text-is('2')")
    page.click("#runs a:text-is('turn 3: deploy')")
    assert "live 1" in page.text_content(".card.now")
    assert "run_tests" in page.text_content(".card.now .breach")
    page.keyboard.press("u")
    page.wait_for_selector("#count:has-text('2 breaches')")


def test_runs_sort_by_money(opened, tmp_path):
    for name, dollars in (("a", 0.5), ("b", 0.0), ("c", 2.0)):
        reply = Reply(Message("assistant", "done"), usage=Usage(1, 1, dollars=dollars))
        (folder := tmp_path / "logs").mkdir(exist_ok=True)
        journal(folder, [reply], name=f"{name}.jsonl")
    page = opened(folder)
    page.select_option("[name=sort]", "money")
    page.wait_for_selector("#by-money[aria-sort]")
    assert page.locator("td.money").all_text_contents() == ["$0.5000", "$2.00", "unknown"]


@pytest.mark.parametrize("kind", ["log", "store"])
def test_a_run_that_does_not_fit_gives_the_command_for_it(opened, tmp_path, monkeypatch, kind):
    def fill_store():
        with open_store(path) as store:
            for text in ("one", "two"):
                agent([text]).run_sync("go", conversation=store.conversation("it's"))

    path = log(tmp_path, *(chat("go", assistant(x), id="it's") for x in ("one", "two")))
    if kind == "store":
        path = tmp_path / "chats.db"
        apart(fill_store)
    monkeypatch.setattr("fsm_agent.transcripts.replay.page.ROOM", 1)
    page = opened(path, "--max-iterations", 9)
    assert "only the messages of the worst 1 fit" in page.text_content("#table-remarks")
    page.click("tr:has-text('not in this page') td.run a")
    page.wait_for_selector("#command")
    _, _, *arguments, _ = shlex.split(page.text_content("#command"))
    left_out = "one" if kind == "store" else "two"  # a store's later run has more tokens
    assert opened(*arguments).locator(".card.model .text").last.text_content() == left_out


@pytest.mark.parametrize("width", [360, 1280])
def test_the_conversation_has_most_of_the_width_and_nothing_spills(opened, tmp_path, width):
    wide = chat("go", turn(("read", "x" * 900, {"path": "y" * 300})), id="z" * 150)
    page = opened(log(tmp_path, wide, chat("go", ANSWER)))
    page.set_viewport_size({"width": width, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.click("#runs a:has-text('zzz')")
    page.wait_for_selector(".card")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#conversation").bounding_box()["width"] > width * 2 / 3


@pytest.mark.parametrize("kind", ["journal", "transcript"])
def test_breaches_moves_and_phases_are_shown_as_text(opened, tmp_path, kind):
    phases = {"first": {"next": [{"after": "read", "to": MARKUP}]}, MARKUP: {}}
    book = {"rules": [{"name": MARKUP, "tool": "deploy"}], "phases": phases}
    if kind == "journal":
        page = opened(journal(tmp_path, [call("read"), call("deploy"), "done"], **book).journal)
    else:
        path = log(tmp_path, chat("go", SAME, turn(("deploy", "live"))))
        page = opened(path, "--config", configuration(tmp_path, **book))
    assert page.text_content(".card.move b") == f"moved from the phase first to {MARKUP}"
    assert MARKUP in page.text_content(".card.call .breach")
    assert page.locator(".phase").all_text_contents()[:2] == ["phase: first", f"phase: {MARKUP}"]
