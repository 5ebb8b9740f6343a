"""Printing a run's events as they happen, and its result."""

import os
import shlex
import sys
from collections.abc import Collection
from typing import Any

import click

from fsm_agent import events
from fsm_agent.cli.calls import describe_call
from fsm_agent.cli.common import Status, err, plain, print_json, say
from fsm_agent.core.budgets import BUDGETS
from fsm_agent.core.control import StopReason
from fsm_agent.core.rules import Breach
from fsm_agent.result import Result
from fsm_agent.spec.table import TERMINATED
from fsm_agent.support.text import counted, money, preview, printable

_STATUS = {
    StopReason.COMPLETED: Status.FINE,
    StopReason.ERROR: Status.ERROR,
    StopReason.PAUSED: Status.PAUSED,
    StopReason.CANCELLED: Status.CANCELLED,
}
_RUNGS = {"nudge": "nudge", "reprompt": "re-prompt", "stop": "stop"}


class Display:
    """Prints one run. Redirected standard output gets the final answer and nothing else.

    Whether streaming text is the answer is known only at the end. So text streams on standard
    output only if that is a terminal or the same file as standard error, and otherwise on standard
    error if that is a terminal. Failing both, it is held back, so that a log of the two streams
    does not have the answer twice.
    """

    def __init__(self, *, as_json: bool = False, first_line: str = "") -> None:
        self._as_json, self._first_line = as_json, first_line
        self._on_stdout = not as_json and (sys.stdout.isatty() or _stdout_is_stderr())
        self._live = self._on_stdout or sys.stderr.isatty()
        self._held: list[str] = []
        self._open_line = False  # text was streamed, and its line has not ended
        self._reasoning = False
        self._streamed: list[str] = []
        self._asking: list[str] = []  # the rules that want a person's approval

    def show(self, event: events.Event) -> None:
        # A run that ends before it began may still be drawing the bar of a download.
        ending = isinstance(event, events.StateChanged) and event.target == TERMINATED
        if self._first_line and not ending:
            self._line(self._first_line, "dim")
            self._first_line = ""
        match event:
            case events.TextDelta(text) if text and not self._as_json:
                self._streamed.append(text)
                (self._write if self._live else self._held.append)(text)
            case events.ReasoningDelta() if not self._reasoning:
                self._reasoning = True
                self._line("(reasoning)", "dim")
            case events.StateChanged(target="AwaitingModel"):
                self._end_line()
                self._reasoning, self._asking = False, []
            case events.StateChanged(target="Streaming"):
                self._streamed = []
            case events.ReplyDropped() if self._streamed:
                self._streamed = []
                self._line("(that reply is incomplete, and was dropped)", "yellow")
            case events.RuleBroken(breach) if breach.action == "ask":
                self._asking.append(f"{breach.rule!r} ({breach.tool})")
                self._line(_broken(breach), "yellow")
            case events.ApprovalRequested() if self._asking:
                rules, self._asking = ", ".join(dict.fromkeys(self._asking)), []
                self._line(f"Approval is asked for by the rule {preview(rules, 400)}.", "bold")
            case _:
                if status := status_line(event):
                    self._line(*status)

    def finish(self, result: Result[Any], tools: Collection[str]) -> Status:
        """Print the answer and how the run ended. `tools` is as for `describe_call`."""
        if "".join(self._held) == result.text:
            self._held = []
        self._end_line()
        if self._as_json:
            print_json(result.to_dict())
        elif result.text and not (self._on_stdout and "".join(self._streamed) == result.text):
            click.echo(printable(result.text).removesuffix("\n"))
        if result.error:
            say(f"Error: {result.error}", "red")
        if result.stop_detail:
            say(f"A hook stopped the run: {result.stop_detail}")
        if result.stop_reason == StopReason.PAUSED:
            _explain_pause(result, tools)
        for budget in BUDGETS:
            if result.stop_reason == budget.reason:
                say(
                    f"The run used up its budget. To raise it, pass {budget.flag} to run, or set "
                    f"{budget.key} in the configuration; 0 is no limit. {budget.note}".rstrip()
                )
                if result.phase is not None:
                    say(f"If the phase {preview(result.phase)!r} has limits, check those first.")
        status = _STATUS.get(result.stop_reason, Status.ENDED_EARLY)
        tokens = "about " * result.usage.estimated + counted(result.usage.total_tokens, "token")
        tokens += f", {money(result.usage.dollars)}" if result.usage.dollars else ""
        figures = f"{counted(result.iterations, 'iteration')}, {tokens}, {result.seconds:.1f} s"
        style = "bold green" if status == Status.FINE else "bold yellow"
        say(f"{result.stop_reason}: {figures}", style)
        return status

    def _line(self, text: str, style: str = "") -> None:
        self._end_line()
        say(text, style)

    def _write(self, text: str) -> None:
        self._open_line = not text.endswith("\n")
        click.echo(printable(text), nl=False, err=not self._on_stdout)

    def _end_line(self) -> None:
        if self._held:
            self._write("".join(self._held))
            self._held = []
        if self._open_line:
            self._open_line = False
            click.echo(err=not self._on_stdout)


def status_line(event: events.Event) -> tuple[str, str] | None:
    """The text and style of an event's line, or None if it is not shown."""
    match event:
        case events.ReplyReceived(message) if message.tool_calls:
            calls = [
                f"→ {preview(c.name)} {preview(c.arguments, 120)}" for c in message.tool_calls[:20]
            ]
            more = len(message.tool_calls) - len(calls)
            return "\n".join(calls + ([f"→ and {more:,} more"] if more else [])), "cyan"
        case events.ToolProgress(call, text):
            return f"  {call.name}: {preview(text, 120)}", "dim"
        case events.ToolFinished(call, result):
            shown = preview(result.content, 160) or "(empty)"
            return f"← {preview(call.name)}: {shown}", "red" if result.is_error else "dim"
        case events.LoopDetected(rung, tool, times, strong):
            name = "stronger nudge" if strong else _RUNGS[rung]
            what = f"{preview(tool)} repeated" if tool else "an answer was sent back"
            return f"! loop, {name}: {what} {times} times", "yellow"
        case events.CallRepaired(call, written, markup):
            was = preview(markup or f"{written.name} {written.arguments}", 120)
            return f"! repaired the call of {call.name}, written as: {was}", "yellow"
        case events.RuleBroken(breach):
            return _broken(breach), "yellow"
        case events.PhaseChanged(source, target):
            return f"» phase: {preview(source)} → {preview(target)}", "cyan"
        case events.RetryScheduled(attempt, seconds, error):
            return f"! retry {attempt} in {seconds:.1f} s: {preview(error, 200)}", "yellow"
        case events.Compacted(summary):
            how = f", with a summary: {preview(summary, 160)}" if summary else ""
            return f"! the context was compacted{how}", "yellow"
        case events.ModelSwitched(source, target, error):
            return (
                f"! {preview(target)} stands in for {preview(source)}: {preview(error, 200)}",
                "yellow",
            )
        case events.Corrected(text):
            return f"! correction: {preview(text, 160)}", "yellow"
        case events.InputDelivered(queue, message):
            return f"+ {queue.replace('_', '-')}: {preview(message.content, 120)}", "dim"
    return None


def _broken(breach: Breach) -> str:
    why = preview(breach.cause or breach.advice, 160)
    line = f"! rule {preview(breach.rule)!r}, {breach.action}: {preview(breach.tool)}"
    return f"{line}: {why}" if why else line


def resume_command(journal: object, *flags: str) -> str:
    return shlex.join(["fsm-agent", "resume", str(journal), *flags])


def _explain_pause(result: Result[Any], tools: Collection[str]) -> None:
    for call in result.pending:
        heading, *diff = describe_call(call, tools)
        err.print(plain(f"Awaiting approval: {preview(call.id)}:"), heading)
        for line in diff:
            err.print(line)
        for breach in result.violations:
            if breach.action == "ask" and breach.call_id == call.id:
                say(f"The rule {preview(breach.rule)!r} asks for this approval.")
    for flag in ("--approve", "--deny"):
        flags = [word for call in result.pending for word in (flag, call.id)]
        flags += ["--pause", str(result._paused.run.pauses)]
        say(f"To {flag[2:]}: {resume_command(result.journal, *flags)}")


def _stdout_is_stderr() -> bool:
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except (OSError, ValueError):
        return False
