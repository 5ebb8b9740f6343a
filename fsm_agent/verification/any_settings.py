"""Settings whose numbers are symbols, so that they stand for every limit, threshold and phase."""

from copy import copy
from typing import Any, TypeVar

from attrs import fields_dict

from fsm_agent.core.budgets import BUDGETS, Limits
from fsm_agent.core.control import Control
from fsm_agent.core.phases import NO_LIMITS
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import Compaction, Settings
from fsm_agent.spec.table import Spec
from fsm_agent.verification.host_model import budgets_left_out, features_left_out
from fsm_agent.verification.symbols import Forks

T = TypeVar("T")

_PHASES = ("phase", "next_phase")  # the one that a step starts in, and any that it goes to


class _AnyPhase:
    """All that the core reads of a `Phase`."""

    def __init__(self, name: str, spec: Spec, forks: Forks) -> None:
        unset = [budget.field for budget in BUDGETS if not spec.asks(budget.stay_guard)]
        self.limits = _limits(f"{name}.limits", unset, forks)
        self.may_finish = forks.variable(f"{name}.may_finish")
        self.model = forks.variable(f"{name}.model")
        self._leads_on = forks.variable(f"{name}.when_spent")

    @property
    def when_spent(self) -> str | None:
        return _PHASES[1] if self._leads_on else None


class _AnyFallbacks:
    """A list of any length. The core asks only whether it has anything from a place on."""

    def __init__(self, forks: Forks) -> None:
        self._length = forks.variable("fallbacks")

    def __getitem__(self, rest: slice) -> Any:
        return rest.start < self._length


def any_settings(settings: Settings, spec: Spec, forks: Forks, *, phased: bool) -> Settings:
    """Only `parallel_tool_calls` and the mode of loop detection are kept."""
    nudge, reprompt, stop = (forks.variable(name) for name in ("nudge", "reprompt", "stop"))
    for condition in (nudge > 0, nudge < reprompt, reprompt < stop):
        forks.assume(condition)
    phases = {name: _AnyPhase(name, spec, forks) for name in _PHASES}
    compaction = unchecked(Compaction(), summarize=forks.variable("compaction.summarize"))
    features = {"fallback": _AnyFallbacks(forks), "compaction": compaction}
    return unchecked(
        settings,
        **features | features_left_out(spec),
        limits=_limits("limits", budgets_left_out(spec), forks),
        loop_detection=unchecked(
            settings.loop_detection,
            max_repeats_before_nudge=nudge,
            max_repeats_before_reprompt=reprompt,
            max_repeats_before_stop=stop,
        ),
        retry=unchecked(settings.retry, retries=forks.variable("retry.retries")),
        policies=(),
        rulebooks=(unchecked(Rulebook(), phases=phases),) if phased else (),
    )


def any_count(name: str, counter: str, forks: Forks) -> Any:
    """A symbol for the values that a counter of `Control` can have."""
    return forks.variable(name, real=fields_dict(Control)[counter].type is float)


def unchecked(record: T, **changes: object) -> T:
    """A changed copy. Validators would refuse a symbol, and switching them off is process-wide."""
    changed = copy(record)
    for name, value in changes.items():
        object.__setattr__(changed, name, value)
    return changed


def _limits(owner: str, unset: list[str], forks: Forks) -> Limits:
    budgets = [each for each in BUDGETS if each.field not in unset]
    return unchecked(
        NO_LIMITS, **{x.field: any_count(f"{owner}.{x.field}", x.counter, forks) for x in budgets}
    )
