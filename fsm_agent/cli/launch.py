"""Making the agent and the journal's name for `run`, `resume` and `worker`."""

import os
from pathlib import Path
from typing import Any

import click
from attrs import evolve

from fsm_agent.agent import Agent
from fsm_agent.config import Config
from fsm_agent.errors import JournalError
from fsm_agent.runtime.launch import WITHHELD, Launch
from fsm_agent.runtime.models import MODEL_VARIABLE, same_provider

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


def address_of(origin: Launch, old: str | None, new: str | None, journal: Path) -> str | None:
    """The server's address of an earlier run, unless the new model is of another provider."""
    if new is not None and not same_provider(new, old):
        return None
    if origin.base_url == WITHHELD:
        raise JournalError(
            f"{journal}: its server's address held a secret, and was not kept. Pass --base-url."
        )
    return origin.base_url
