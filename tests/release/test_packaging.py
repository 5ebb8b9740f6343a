import json
import subprocess
import sys

import pytest

from tests import needs
from tests.providers.server import Server, answer, calls

HEAVY = {
    *("ag_ui", "genai_prices", "psycopg", "starlette"),
    "torch",
    "transformers",
    "z3",
    "mcp",
    "temporalio",
    "opentelemetry",
    "pygraphviz",
    "hypothesis",
}
POSIX = ("fcntl", "termios", "pty", "tty", "pwd", "grp", "resource")


def run(*command, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def succeed(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_importing_the_package_loads_nothing_heavy():
    program = (
        "import sys; from fsm_agent import Agent; import fsm_agent.testing; print(*sys.modules)"
    )
    loaded = set(succeed(sys.executable, "-c", program).split())
    assert loaded & {*HEAVY, "httpx", "aiohttp", "rich", "click", "pydantic"} == set()


def test_the_runtime_is_imported_on_first_use():
    program = (
        "import sys, fsm_agent; late = {'yaml', 'transitions', 'fsm_agent.runtime.session'}\n"
        "late.add('fsm_agent.conversation.repeats')\n"
        "print(late & set(sys.modules), fsm_agent.events.TextDelta.__name__)\n"
        "fsm_agent.Agent('openai/m'); print(late - set(sys.modules))"
    )
    assert succeed(sys.executable, "-c", program).split() == ["set()", "TextDelta", "set()"]


def test_nothing_needs_a_posix_module_or_an_extra_at_import():
    program = f"""
import asyncio, importlib, pkgutil, subprocess, sys
for name in {[*HEAVY, *POSIX]}:
    sys.modules[name] = None
import fsm_agent
from fsm_agent.cli.main import COMMANDS
for name in COMMANDS:
    importlib.import_module("fsm_agent.cli." + name)
for module in pkgutil.walk_packages(fsm_agent.__path__, "fsm_agent.", onerror=lambda name: None):
    try:
        module.name.endswith("__main__") or importlib.import_module(module.name)
    except ImportError as error:
        if (error.name or "").split(".")[0] in {POSIX}:
            print(module.name, error)
"""
    assert succeed(sys.executable, "-c", program) == ""


def assert_runs_and_replays(venv, folder):
    assert list(venv.glob("lib/*/site-packages/fsm_agent/py.typed"))
    folder.mkdir()
    command, here = venv / "bin/fsm-agent", {"cwd": folder}
    with Server(calls(("list_dir", {})), answer("Done")) as server:
        model = ["--model", "openai/m", "--base-url", server.url]
        assert succeed(command, "run", "Go", "--journal", "j", *model, **here) == "Done\n"
    succeed(command, "replay", "j", "--html", "page.html", **here)
    bare = run(command, "run", "Go", **here)
    assert bare.returncode == 2
    assert all(way in bare.stderr for way in (".[local]", "--model", "FSM_AGENT_MODEL"))


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_copy_from_the_sdist_or_from_git_works_outside_the_checkout(tmp_path, monkeypatch):
    needs.module("build")
    if not (needs.ROOT / ".git").exists():
        needs.lacking("needs a git checkout")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv = tmp_path / "venv"
    succeed(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", needs.ROOT)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    succeed(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]

    succeed(*pip, "install", "--no-compile", wheel)
    assert len(json.loads(succeed(*pip, "list", "--format", "json"))) <= 22
    assert_runs_and_replays(venv, tmp_path / "wheel")
    succeed(venv / "bin/fsm-agent", "demo", cwd=tmp_path)
    assert json.loads(succeed(venv / "bin/fsm-agent", "verify", "--json", cwd=tmp_path))["ok"]

    # The dependencies stay, since they are the same.
    source = f"git+{needs.ROOT.as_uri()}"
    succeed(*pip, "install", "--no-compile", "--no-deps", "--force-reinstall", source)
    assert_runs_and_replays(venv, tmp_path / "git")
