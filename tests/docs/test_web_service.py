import json
import os
import socket
import subprocess
import sys

import httpx
import pytest

from tests import needs
from tests.cli.shell import wait_for
from tests.ports import free_ports


@pytest.fixture(scope="module")
def url():
    needs.module("starlette"), needs.module("uvicorn")
    [port] = free_ports(1)

    def listening():
        assert server.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, needs.ROOT / "docs/examples/web_service.py"]
    environment = {**os.environ, "PORT": str(port), "FSM_AGENT_MODEL": ""}
    with subprocess.Popen(command, env=environment) as server:
        try:
            wait_for(listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("answer", "reason", "told"), [(False, "completed", "denied"), (None, "cancelled", "not run")]
)
def test_denial_and_cancel_over_http(url, answer, reason, told):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        assert client.post("/runs", content='{"prompt": "x"}').status_code == 415
        assert client.post("/runs", json={"prompt": " "}).status_code == 400
        run, seen = "/runs/" + client.post("/runs", json={"prompt": "Go"}).json()["run"], []
        with client.stream("GET", f"{run}/events") as stream:
            for line in filter(lambda line: line.startswith("data"), stream.iter_lines()):
                seen.append(event := json.loads(line[6:]))
                if event["kind"] == "approval" and answer is None:
                    client.delete(run)
                elif event["kind"] == "approval":
                    client.post(f"{run}/questions/{event['question']}", json={"approve": answer})
        assert client.post(f"{run}/steer", json={"text": "late"}).status_code == 409
    assert seen[-1]["reason"] == reason
    assert told in next(each["text"] for each in seen if each["kind"] == "tool")


def test_steering_and_approval_in_a_browser(url):
    api, chromium = needs.module("playwright.sync_api"), needs.program("chromium")
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(url)
        page.fill("#text", "Deploy the api")
        page.click("#send")
        page.wait_for_selector("#state:text('Paused')")
        page.fill("#text", "<b>then tag it</b>")
        page.click("#send")
        page.wait_for_selector("p:has-text('You: <b>')")
        page.click("button:text('Approve')")
        page.wait_for_selector("#state:text('completed')")
        assert page.locator("#log p").all_inner_texts()[-2:] == [
            "deploy: api is live.",
            "Done. The last thing I heard: <b>then tag it</b>",
        ]
