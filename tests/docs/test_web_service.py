"""The support agent and its page, in a browser, with a server that is killed."""

import os
import socket
import subprocess
import sys

import pytest

from tests import needs
from tests.cli.shell import wait_for
from tests.ports import free_ports

EXAMPLES = needs.ROOT / "docs/examples"
LARGE, DONE = "Refund 250 of order 12", "Done. Refunded $250.00 of order 12."


class Service:
    def __init__(self, folder):
        [self.port], self.folder = free_ports(1), folder

    def start(self):
        def listening():
            assert self._process.poll() is None
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", self.port)) == 0

        environment = {**os.environ, "PORT": str(self.port)}
        command = [sys.executable, EXAMPLES / "web_service.py"]
        self._process = subprocess.Popen(command, env=environment, cwd=self.folder)
        wait_for(listening)

    def kill(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    needs.module("ag_ui"), needs.module("uvicorn")
    service = Service(tmp_path_factory.mktemp("service"))
    try:
        service.start()
        yield service
    finally:
        service.kill()


@pytest.fixture(scope="module")
def browser():
    api, chromium = needs.module("playwright.sync_api"), needs.program("chromium")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(service, browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(f"http://127.0.0.1:{service.port}")
    until(page, "empty")
    yield page
    page.close()
    assert errors == []


def until(page, status):
    page.wait_for_selector(f"#status:text-is('{status}')")


def send(page, text):
    page.fill("#text", text)
    page.dblclick("#send")


def log(page):
    return page.locator("#log p").all_inner_texts()


def test_a_pause_survives_a_kill_and_is_approved_by_another_process(service, page):
    send(page, LARGE)
    until(page, "paused")
    service.kill()
    page.wait_for_selector("#trouble:has-text('does not answer')")
    manager = [sys.executable, EXAMPLES / "support.py"]
    said = subprocess.check_output(manager, input="y\n", text=True, cwd=service.folder)
    service.start()
    until(page, "completed")
    assert (said.endswith(f"{DONE}\n"), log(page)[-1], len(log(page))) == (True, DONE, 4)
    assert page.inner_text("#trouble") == ""


def test_a_reload_brings_back_the_waiting_approval(page):
    send(page, f"<b>{LARGE}</b>")
    until(page, "paused")
    page.reload()
    page.dblclick("button:text-is('Approve')")
    until(page, "completed")
    assert (log(page)[0], log(page)[-1], len(log(page))) == (f"<b>{LARGE}</b>", DONE, 4)


def test_a_reload_follows_the_run_and_a_fallback_stands_in(page):
    send(page, "Is there an outage?")
    page.wait_for_selector("#log p.assistant")
    page.reload()
    until(page, "completed")
    assert (len(log(page)), log(page)[1].endswith("of order 12.")) == (2, True)


@pytest.mark.parametrize(("text", "status"), [(LARGE, "paused"), ("Hello", "running")])
def test_a_cancel_leaves_no_dead_button(page, text, status):
    send(page, text)
    until(page, status)
    page.click("#cancel")
    until(page, "cancelled")
    assert (page.locator("#asks button").count(), page.is_disabled("#cancel")) == (0, True)
    send(page, "Refund 5 of order 3")
    page.wait_for_selector("#log p:text-is('Done. Refunded $5.00 of order 3.')")


def test_a_run_that_was_killed_can_go_on(service, page):
    send(page, "Hello")
    page.wait_for_selector("#log p.assistant")
    service.kill()
    until(page, "offline")
    service.start()
    until(page, "crashed")
    page.click("#go-on")
    until(page, "completed")
    assert len(log(page)) == 2
