"""The page of `fsm-agent replay --html`, in a real browser."""

import pytest
from click.testing import CliRunner

from fsm_agent import Limits
from fsm_agent.cli.main import main
from fsm_agent.providers.scripted import call
from fsm_agent.transcripts.replay.page import MAX_RECORDINGS
from tests.diagrams.conftest import browser, tab  # noqa: F401
from tests.transcripts.recordings import (
    ANSWER,
    SAME,
    agent,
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
    tab.on("request", lambda sent: sent.url.endswith("page.html") or troubles.append(sent.url))

    def opened(path, *options):
        target = tmp_path / "page.html"
        arguments = map(str, ("replay", path, "--html", target, *options))
        assert CliRunner().invoke(main, [*arguments]).exit_code == 0
        tab.goto(target.as_uri())
        return tab

    yield opened
    assert not troubles


def state(page):
    return page.text_content(".node.lit .name")


def test_stepping_lights_every_state_of_the_path_and_fills_the_budgets(opened, tmp_path):
    live = journal(tmp_path, limits=Limits(iterations=12))
    page = opened(live.journal)
    states = ["Ready", state(page)]
    while page.is_enabled("#forward"):
        page.keyboard.press("ArrowRight")
        if state(page) != states[-1]:
            states.append(state(page))
    assert states == live.path
    assert "stop_due" in page.text_content(".edge .row.lit")
    assert page.text_content(".budget b") == "6 / 12"
    assert page.eval_on_selector("progress", "bar => bar.position") == 0.5


def test_a_meter_shows_the_limit_that_a_resume_lowered(opened, tmp_path):
    path = journal(tmp_path, [call("wipe")]).journal
    agent([call("read")], limits=Limits(iterations=2)).resume_sync(path, approve=["call_1"])
    page = opened(path)
    assert page.locator(".budget span").all_text_contents() == [
        "Iterations",
        "Tokens",
        "Seconds",
        "Dollars",
    ]
    assert page.text_content(".budget b") == "0 / 50"
    page.keyboard.press("End")
    assert page.text_content(".budget.spent b") == "2 / 2"


def test_clicks_and_keys_move_through_the_run(opened, tmp_path):
    page = opened(log(tmp_path, chat("go", *[SAME] * 8)))
    page.click("#next-finding")
    assert state(page) == "Nudged"
    assert "nudged about read" in page.text_content(".moment.now")
    page.click(".card:has-text('re-prompted')")
    assert state(page) == "Reprompting"
    page.keyboard.press("p")
    assert page.text_content("#position").startswith("Turn 4 ")
    page.keyboard.press("ArrowUp")
    assert page.text_content("#position").startswith("Turn 3 ")
    page.click("#last")
    assert (state(page), page.text_content(".turn.now")) == ("Terminated", "Turn 8 · not replayed")
    page.keyboard.press("Home")
    assert page.locator(".card:not(.later)").all_text_contents() == ["persongo"]


def test_markup_stays_text(opened, tmp_path):
    page = opened(log(tmp_path, chat(MARKUP, turn((MARKUP, MARKUP, {"a": MARKUP})), id=MARKUP)))
    page.keyboard.press("End")
    assert page.text_content("h1") == page.text_content(".result div") == MARKUP
    assert page.title().startswith("Replay of </script>")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_long_run_shows_a_window_of_its_messages(opened, tmp_path):
    turns = [turn(("read", f"page {at}")) for at in range(400)]
    page = opened(log(tmp_path, chat("go", *turns, ANSWER)))
    page.keyboard.press("End")
    assert page.locator(".card").count() < 200
    assert page.text_content(".card.now") == "completed"
    page.click(".more")
    assert page.locator(".more").count() == 2


def test_of_many_recordings_the_worst_can_be_chosen(opened, tmp_path):
    fine = [chat("go", ANSWER, id=f"fine {at}") for at in range(MAX_RECORDINGS + 5)]
    page = opened(log(tmp_path, *fine, chat("go", *[SAME] * 6, id="stuck")))
    assert page.text_content("#scope") == f"the worst {MAX_RECORDINGS} of 56 recordings"
    assert page.text_content("h1") == "stuck"
    page.select_option("#recordings", index=1)
    page.keyboard.press("End")
    assert (page.text_content("h1"), state(page)) == ("fine 0", "Terminated")


@pytest.mark.parametrize("kind", ["journal", "transcript"])
def test_breaches_and_moves_are_shown_as_text(opened, tmp_path, kind):
    phases = {"first": {"next": [{"after": "read", "to": MARKUP}]}, MARKUP: {}}
    book = {"rules": [{"name": MARKUP, "tool": "deploy"}], "phases": phases}
    if kind == "journal":
        page = opened(journal(tmp_path, [call("read"), call("deploy"), "done"], **book).journal)
    else:
        path = log(tmp_path, chat("go", SAME, turn(("deploy", "live"))))
        page = opened(path, "--config", configuration(tmp_path, **book))
    assert page.text_content(".card.move") == f"moved from the phase first to {MARKUP}"
    assert f"rule: {MARKUP}" in page.text_content(".card.violation")
