"""What `run` and `resume` share: their agent, their journal, and Ctrl+C."""

import contextlib
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
from attrs import evolve

from fsm_agent.agent import Agent
from fsm_agent.cli.keyboard import Keyboard
from fsm_agent.config import Config
from fsm_agent.result import ParsedCall
from fsm_agent.runtime.kit import Approver
from fsm_agent.tools import builtin_tools

model_option = click.option(
    "--model",
    metavar="NAME",
    help="provider/model. Default: FSM_AGENT_MODEL, the configuration, or a local model.",
)
base_url_option = click.option(
    "--base-url", metavar="URL", help="The address of the model's server."
)
yes_option = click.option(
    "--yes", "-y", is_flag=True, help="Approve every call. Policies still hold."
)


def at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def approver(yes: bool, keyboard: Keyboard) -> Approver | None:
    """With nobody there to ask, the run pauses."""

    async def approve_all(call: ParsedCall) -> bool:
        return True

    return approve_all if yes else keyboard.approve if at_terminal() else None


def build_agent(config: Config, *, builtin: bool = True, **flags: Any) -> Agent[Any]:
    """The configured agent under the given flags, with the built-in tools if it names none."""
    given = {name: value for name, value in flags.items() if value is not None}
    arguments = config.agent_arguments(given, mcp_approval=True)
    builtin = builtin and config.tools is None
    if builtin:
        arguments["tools"] = [*builtin_tools(), *arguments["tools"]]
    agent = Agent[Any](**arguments)
    agent._blueprint.launch = evolve(config.launch(given.get("base_url")), builtin=builtin)
    return agent


def new_journal() -> Path:
    """A fresh name in the user's state folder, or a temporary one where that cannot be written."""
    base = Path(os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_STATE_HOME", ""))
    if not base.is_absolute():
        base = Path(os.path.expanduser("~/.local/state"))
    folder = base / "fsm-agent" / "journals"
    with contextlib.suppress(OSError):
        if folder.is_absolute():
            folder.mkdir(0o700, parents=True, exist_ok=True)
    if not (folder.is_absolute() and os.access(folder, os.W_OK)):
        folder = Path(tempfile.mkdtemp(prefix="fsm-agent-"))
    return folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.jsonl"


@contextlib.contextmanager
def cancelling(cancel: Callable[[], object]) -> Iterator[None]:
    """Ctrl+C, or being told to quit, cancels the run. A second Ctrl+C does not wait for it."""

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        cancel()

    names = (
        ("SIGINT", "SIGTERM", "SIGHUP")
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so.
    wanted = [n for n in numbers if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, handle) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
