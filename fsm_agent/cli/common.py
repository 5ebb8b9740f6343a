"""What the commands share: options, exit statuses, signals, and safe printing."""

import contextlib
import json
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from enum import IntEnum
from pathlib import Path
from typing import Any

import click
from attrs import fields_dict
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.text import Text

from fsm_agent.config import Config, find_config, read_config
from fsm_agent.core import durations
from fsm_agent.core.budgets import BUDGETS, Limits
from fsm_agent.errors import ConfigError, InputError
from fsm_agent.support.text import printable


class Status(IntEnum):
    FINE = 0
    ERROR = 1
    BAD_INPUT = 2
    ENDED_EARLY = 3
    PAUSED = 4
    CANCELLED = 130


# These read no markup and wrap no lines. Text from elsewhere must go through `plain` first.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def plain(text: str, style: str = "") -> Text:
    """Styled text in which control characters are spelled out."""
    return Text(printable(text), style)


def show(text: str, style: str = "") -> None:
    """Print a line on standard output."""
    out.print(plain(text, style))


def show_verdict(ok: bool, text: str) -> None:
    show(f"{'OK' if ok else 'FAILED'}: {text}", "bold green" if ok else "bold red")


def say(text: str, style: str = "") -> None:
    """Print a line on standard error."""
    err.print(plain(text, style))


def warn(text: str) -> None:
    say(f"Warning: {text}", "yellow")


def print_json(data: Any) -> None:
    """Print JSON as one line of ASCII on standard output."""
    click.echo(json.dumps(data))


def progress_bar() -> Progress:
    """A bar that is drawn on standard error, if that is a terminal, and erased at the end."""
    return Progress(
        *Progress.get_default_columns()[:3],
        TimeElapsedColumn(),
        console=err,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not err.is_terminal,
    )


def write_file(path: Path, text: str) -> None:
    """Write text as UTF-8 with line feeds, on every system."""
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


@contextlib.contextmanager
def on_interrupt(action: Callable[[], object]) -> Iterator[None]:
    """Call `action` on Ctrl+C or a signal to quit. A second Ctrl+C raises `KeyboardInterrupt`."""

    def handle(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        action()

    in_main = threading.current_thread() is threading.main_thread()
    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if in_main else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    # A signal that is ignored, as under nohup, stays ignored.
    wanted = [n for n in numbers if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, handle) for number in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def parse_duration(_: click.Context, option: click.Parameter, value: str | None) -> float | None:
    """The callback of an option that takes a duration. It gives seconds."""
    if warning := durations.unit_warning(value):
        warn(f"{option.opts[0]} {warning}")
    try:
        return None if value is None else durations.seconds(value)
    except ConfigError as error:
        raise click.BadParameter(str(error)) from None


def budget_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each budget. The command gets each under its name in `Limits`, or None."""
    for budget in reversed(BUDGETS):
        whole = fields_dict(Limits)[budget.field].type is int
        number = click.IntRange(min=0) if whole else click.FloatRange(min=0)
        kind: dict[str, Any] = {"type": number, "metavar": "N"}
        if budget.is_duration:
            kind = {"callback": parse_duration, "metavar": "TIME"}
        text = f"{budget.help}; 0 for no limit."
        command = click.option(budget.flag, budget.field, help=text, **kind)(command)
    return command


def _only_file(_: click.Context, option: click.Parameter, files: tuple[Path, ...]) -> Path | None:
    if len(set(files)) > 1:
        raise click.BadParameter("give it once. Files are not merged, so one would be ignored.")
    return files[0] if files else None


def guard_file_option(flag: str, text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """An option that names one file of guards. Unlike other options, it may not be repeated."""
    return click.option(
        flag, type=FILE, metavar="FILE", multiple=True, callback=_only_file, help=text
    )


FILE = click.Path(path_type=Path, readable=False)

config_option = guard_file_option("--config", "Configuration file. Default: FSM_AGENT_CONFIG.")
spec_option = guard_file_option("--spec", "A spec in place of the bundled one.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
