"""The configured values that a diagram shows beside the guards and events that depend on them."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from attrs import frozen

from fsm_agent.core.budgets import BUDGETS, Budget
from fsm_agent.support.text import counted, money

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
        ladder, beside, limits = settings["loop_detection"], dict[str, str](), []
        for budget in BUDGETS:
            amount = _amount(settings["limits"].get(budget.field, 0), budget)
            limits.append((budget.label, amount))
            for name in filter(None, (budget.guard, budget.event)):
                shared = (x for x in (beside.get(name, UNLIMITED), amount) if x != UNLIMITED)
                beside[name] = " or ".join(shared) or UNLIMITED  # budgets may share an event
        retries = f"up to {count:,}" if (count := settings["retry"]["retries"]) else OFF
        beside["can_retry"] = retries
        fallback, compaction = settings.get("fallback", ()), settings.get("compaction")
        beside["can_fall_back"] = counted(len(fallback), "model") if fallback else OFF
        beside["oversized"] = f"over {compaction['at_tokens']:,} tokens" if compaction else OFF
        if not (compaction and compaction["summarize"]):
            beside["summary_wanted"] = beside["summary_due"] = OFF
        for rung in ("nudge", "reprompt", "stop"):
            threshold = ladder[f"max_repeats_before_{rung}"]
            beside[f"{rung}_due"] = f"score over {threshold:,}" if ladder["enabled"] else OFF
        return cls(
            beside=beside,
            settings=(
                *limits,
                ("Retries", retries),
                *([("Fallback", ", ".join(fallback))] if fallback else []),
                *([("Compaction", beside["oversized"])] if compaction else []),
                ("Nudge", beside["nudge_due"]),
                ("Re-prompt", beside["reprompt_due"]),
                ("Stop", beside["stop_due"]),
                ("Repeats match by", ladder["match"] if ladder["enabled"] else OFF),
                ("Exempt tools", ", ".join(ladder["exempt_tools"]) or "none"),
                ("Parallel tool calls", "on" if settings["parallel_tool_calls"] else OFF),
            ),
            policies=tuple(map(str, policies)),
        )

    def label(self, name: str) -> str:
        """A guard or an event, with its value if it has one."""
        return f"{name} ({self.beside[name]})" if name in self.beside else name

    def is_off(self, names: Iterable[str]) -> bool:
        """Whether a row with this event and these guards can never be taken."""
        return any(self.beside.get(name) in (UNLIMITED, OFF) for name in names)


def _amount(amount: float, budget: Budget) -> str:
    if not amount:
        return UNLIMITED
    if budget.fact == "dollars":
        return money(amount)
    unit = " s" if budget.is_duration else ""
    return f"{int(amount) if amount == int(amount) else amount:,}{unit}"
