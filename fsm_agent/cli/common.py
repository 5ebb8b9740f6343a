"""What the commands share: options, exit statuses, and printing in which text stays text."""

import json
from enum import IntEnum
from pathlib import Path
from typing import Any

import click
from attrs import evolve
from rich.console import Console
from rich.text import Text

from fsm_agent.config import Config, durations, find_config, read_config
from fsm_agent.core.settings import Limits
from fsm_agent.errors import ConfigError, InputError
from fsm_agent.support.text import printable


class Status(IntEnum):
    FINE = 0
    ERROR = 1
    BAD_INPUT = 2
    ENDED_EARLY = 3
    PAUSED = 4
    CANCELLED = 130


# Neither reads markup or wraps lines. Whatever is not our own text goes through `plain` first.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def say(text: str, style: str = "") -> None:
    """A line on standard error."""
    err.print(plain(text, style))


def warn(text: str) -> None:
    say(f"Warning: {text}", "yellow")


def print_json(data: Any) -> None:
    """One line of ASCII on standard output."""
    click.echo(json.dumps(data))


def write_file(path: Path, text: str) -> None:
    """As UTF-8 with line feeds, on every system."""
    try:
        path.write_bytes(text.encode())
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from None


def load_config(path: Path | None) -> Config:
    """The configuration of `--config`, FSM_AGENT_CONFIG or the user's folder, else the defaults."""
    found = find_config(path)
    config = Config() if found is None else read_config(found)
    for warning in config.warnings:
        warn(warning)
    return config


def with_limits(
    limits: Limits, iterations: int | None, tokens: int | None, seconds: float | None
) -> Limits:
    """The limits, with those of the flags that were given laid over them."""
    flags: dict[str, Any] = {"iterations": iterations, "tokens": tokens, "seconds": seconds}
    return evolve(limits, **{name: value for name, value in flags.items() if value is not None})


def _duration(ctx: click.Context, parameter: click.Parameter, value: str | None) -> float | None:
    try:
        return None if value is None else durations.seconds(value, "it")
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


FILE = click.Path(path_type=Path, readable=False)
_COUNT = click.IntRange(min=0)

config_option = click.option(
    "--config", type=FILE, metavar="FILE", help="Configuration file. Default: FSM_AGENT_CONFIG."
)
spec_option = click.option(
    "--spec", type=FILE, metavar="FILE", help="A spec in place of the bundled one."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
iterations_option = click.option(
    "--max-iterations", type=_COUNT, metavar="N", help="Model replies; 0 for no limit."
)
tokens_option = click.option(
    "--max-token-budget", type=_COUNT, metavar="N", help="Input and output tokens; 0 for no limit."
)
duration_option = click.option(
    "--max-duration",
    callback=_duration,
    metavar="TIME",
    help="Such as 90s or 5m. A bare number is milliseconds; 0 for no limit.",
)
