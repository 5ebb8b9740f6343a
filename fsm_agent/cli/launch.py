"""Making the agent and the journal's name for `run`, `resume` and `worker`."""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
from attrs import evolve

from fsm_agent.agent import Agent
from fsm_agent.config import Config
from fsm_agent.runtime.models import MODEL_VARIABLE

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


def chosen_model(flag: str | None) -> str | None:
    """The model of `--model` or FSM_AGENT_MODEL. Either overrides the configuration's."""
    return flag or os.environ.get(MODEL_VARIABLE, "").strip() or None


def build_agent(config: Config, *, builtin: bool, **flags: Any) -> Agent[Any]:
    """The configured agent, overridden by the flags that were given.

    With `builtin`, it has the built-in tools if the configuration has no `tools` key.
    """
    given = {name: value for name, value in flags.items() if value is not None}
    builtin = builtin and config.tools is None
    config = config.with_builtin_tools() if builtin else config
    agent = Agent[Any](**config.agent_arguments(given, mcp_approval=True))
    agent._builder.launch = evolve(config.launch(given.get("base_url")), builtin=builtin)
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
