"""Downloads from a stand-in for the hub. Its client reads its settings once, hence processes."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests import needs

WEIGHTS = "model.safetensors"
COMMIT = "a" * 40
FIRST_PART = 11 << 20  # the client writes 10 MiB at a time

# Goes as far as a run does, but for loading the weights.
FIND = """
import asyncio, sys
from fsm_agent.errors import ConfigError
from fsm_agent.providers.local import LocalModel, background

background.run_in_torch = lambda *_: sys.exit(0)
try:
    asyncio.run(LocalModel(sys.argv[1]).prepare())
except ConfigError as error:
    sys.exit(str(error))
except KeyboardInterrupt:
    sys.exit(130)
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, name = self.server, self.path.partition("/resolve/main/")[2]
        if self.path.startswith("/api/models/owner/model"):
            files = [{"rfilename": each} for each in hub.files]
            body = json.dumps({"id": "owner/model", "sha": COMMIT, "siblings": files}).encode()
        elif name in hub.files:
            body = hub.files[name]
        else:
            self.send_error(404)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        self.send_response(206 if start else 200)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        if self.command == "HEAD":
            return
        hub.sent.append((name, start))
        if name == WEIGHTS and hub.stalls:
            self.wfile.write(body[:FIRST_PART])
            hub.released.wait(60)
        else:
            self.wfile.write(body[::-1] if name == WEIGHTS and hub.corrupts else body[start:])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.home, self.sent, self.released = home, [], threading.Event()
        self.stalls, self.corrupts, self.ranges = False, False, True
        self.files = {
            "config.json": b"{}",
            "tokenizer.json": b"{ }",
            "tokenizer_config.json": b'{"chat_template": "x"}',
            WEIGHTS: bytes(range(251)) * 60_000,
            **dict.fromkeys(["onnx/model.onnx", "pytorch_model.bin", "modeling.py"], b"unwanted"),
        }

    def start(self, name="owner/model", **settings):
        kept = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        address = f"http://127.0.0.1:{self.server_port}"
        return subprocess.Popen(
            [sys.executable, "-c", FIND, name],
            env=kept | {"HF_HOME": str(self.home), "HF_ENDPOINT": address} | settings,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, name="owner/model", **settings):
        process = self.start(name, **settings)
        out, err = process.communicate()
        assert out == ""
        assert "Traceback" not in err
        return process.returncode, err

    def stored(self):
        return next(self.home.glob(f"hub/*/snapshots/*/{WEIGHTS}")).read_bytes()


@pytest.fixture
def hub(tmp_path):
    needs.module("transformers")
    with Hub(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def test_only_what_is_needed_is_fetched_and_only_once(hub):
    status, err = hub.run()
    assert status == 0
    assert err.index("downloading 15 MB") < err.index("of memory") < err.index("100%")
    wanted = ["config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json"]
    assert sorted(name for name, _ in hub.sent if name) == wanted
    assert hub.stored() == hub.files[WEIGHTS]
    hub.sent.clear()
    status, err = hub.run()
    assert (status, hub.sent) == (0, [])
    assert "15 MB, cached" in err


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize("ranges", [True, False])
def test_an_interrupted_download_resumes(hub, ranges):
    hub.stalls, hub.ranges = True, ranges
    process = hub.start()
    while not any(part.stat().st_size for part in hub.home.glob("hub/*/blobs/*.part")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    hub.stalls = False
    status, err = hub.run()
    assert status == 0
    assert "the remaining" in err
    assert (hub.sent[-1][1] > 0) == ranges
    assert hub.stored() == hub.files[WEIGHTS]


def test_damaged_weights_are_not_kept(hub):
    hub.corrupts = True
    assert "does not match its checksum" in hub.run()[1]
    assert all(blob.stat().st_size < 100 for blob in hub.home.glob("hub/*/blobs/*"))


def test_a_model_with_no_template_is_refused_before_its_weights_are_fetched(hub):
    hub.files["tokenizer_config.json"] = b"{  }"
    assert "has no chat template" in hub.run()[1]
    assert WEIGHTS not in dict(hub.sent)


def test_a_wrong_name_and_no_network(hub):
    assert "Check the name" in hub.run("owner/typo")[1]
    assert "HF_HUB_OFFLINE" in hub.run(HF_HUB_OFFLINE="1")[1]
    hub.shutdown()
    hub.server_close()
    assert "Check the network" in hub.run()[1]
