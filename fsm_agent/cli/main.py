"""The `fsm-agent` command, and the one place where errors become messages and exit statuses."""

import importlib
import io
import logging
import os
import sys
import warnings
from typing import Any

import click

from fsm_agent.cli.common import Status, say, warn
from fsm_agent.errors import FsmAgentError, InputError, JournalWriteError
from fsm_agent.support.text import suggestion

COMMANDS = ("run", "resume", "runs", "verify", "diagram", "replay", "demo", "worker")


class _Commands(click.Group):
    """Imports a command only when it is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"There is no command {cmd_name!r}.{suggestion(cmd_name, COMMANDS)}")
        command: click.Command = getattr(
            importlib.import_module(f"fsm_agent.cli.{cmd_name}"), cmd_name
        )
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FsmAgentError as error:
            say(f"Error: {error}", "red")
            bad_input = isinstance(error, InputError) and not isinstance(error, JournalWriteError)
            ctx.exit(Status.BAD_INPUT if bad_input else Status.ERROR)
        except KeyboardInterrupt:
            ctx.exit(Status.CANCELLED)
        except OSError as error:
            say(f"Error: {error}", "red")
            ctx.exit(Status.ERROR)


class _Pipe(io.FileIO):
    """Output that is discarded once its reader has left, as under `| head`.

    The command then still finishes its work, writes its files and exits with its own status.
    """

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _prepare_output(name: str) -> None:
    """Keep a closed stream, a broken pipe or an unencodable character from ending a command."""
    stream = getattr(sys, name)
    if stream is None:  # closed, as by `2>&-` or under pythonw
        stream = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
    elif stream is getattr(sys, f"__{name}__") and not stream.isatty():
        pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
        stream = io.TextIOWrapper(pipe, stream.encoding, line_buffering=True)
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    setattr(sys, name, stream)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


_HANDLER = _Warnings(logging.WARNING)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fsm-agent")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Run, verify, draw and replay an agent loop that is an explicit state machine.

    \b
    Exit status: 0 fine; 1 an error, a violation or a replay that diverges; 2 bad usage
    or input; 3 ended early; 4 paused; 130 cancelled.
    """
    _prepare_output("stdout")
    _prepare_output("stderr")
    logger = logging.getLogger("fsm_agent")
    logger.addHandler(_HANDLER)
    ctx.call_on_close(lambda: logger.removeHandler(_HANDLER))
    ctx.with_resource(warnings.catch_warnings())
    warnings.showwarning = lambda message, *_, **__: warn(str(message))
