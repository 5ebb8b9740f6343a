"""The configured values that a picture shows beside the guards and events which they govern."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from attrs import frozen

UNLIMITED, OFF = "unlimited", "off"


@frozen(kw_only=True)
class Values:
    """`beside` is keyed by guard or event. `settings` holds pairs of a label and its value."""

    beside: Mapping[str, str]
    settings: tuple[tuple[str, str], ...] = ()
    policies: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Mapping[str, Any], policies: Iterable[object] = ()) -> Self:
        """From `Settings.to_dict()`, and policies that describe themselves through `str`."""
        limits, ladder = settings["limits"], settings["loop_detection"]
        iterations = _budget(limits["iterations"], "")
        tokens = _budget(limits["tokens"], "")
        seconds = _budget(limits["seconds"], " s")
        retries = f"up to {count:,}" if (count := settings["retry"]["retries"]) else OFF
        nudge, reprompt, stop = (
            f"score over {ladder[f'max_repeats_before_{rung}']:,}" if ladder["enabled"] else OFF
            for rung in ("nudge", "reprompt", "stop")
        )
        return cls(
            beside={
                "iterations_spent": iterations,
                "tokens_spent": tokens,
                "overspent": tokens,
                "time_spent": seconds,
                "deadline": seconds,
                "can_retry": retries,
                "nudge_due": nudge,
                "reprompt_due": reprompt,
                "stop_due": stop,
            },
            settings=(
                ("Iterations", iterations),
                ("Tokens", tokens),
                ("Duration", seconds),
                ("Retries", retries),
                ("Nudge", nudge),
                ("Re-prompt", reprompt),
                ("Stop", stop),
                ("Repeats match by", ladder["match"] if ladder["enabled"] else OFF),
                ("Exempt tools", ", ".join(ladder["exempt_tools"]) or "none"),
                ("Parallel tool calls", "on" if settings["parallel_tool_calls"] else OFF),
            ),
            policies=tuple(map(str, policies)),
        )

    def label(self, name: str) -> str:
        """A guard or an event, with its value if it has one."""
        return f"{name} ({self.beside[name]})" if name in self.beside else name

    def switch_off(self, names: Iterable[str]) -> bool:
        """Whether a row with this event and these guards can never be taken."""
        return any(self.beside.get(name) in (UNLIMITED, OFF) for name in names)


def _budget(amount: float, unit: str) -> str:
    if not amount:
        return UNLIMITED
    return f"{int(amount) if amount == int(amount) else amount:,}{unit}"
