"""The models that one run may call, each with its name and price."""

import math
from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve, field, frozen

from fsm_agent.conversation.messages import Usage
from fsm_agent.core.control import Control
from fsm_agent.core.settings import Settings
from fsm_agent.providers.model import Model
from fsm_agent.providers.prices import Price, unknown_price

_SAMPLE = Usage(0, 1_000)


@frozen
class Candidate:
    model: Model
    name: str
    price: Price | None = None

    def priced(self, usage: Usage) -> Usage:
        """The usage with its cost. Without a price, what the model itself reported stands."""
        if self.price is not None:
            return evolve(usage, dollars=self.price(usage))
        return usage if 0 <= usage.dollars < math.inf else evolve(usage, dollars=0.0)

    def output_for(self, dollars: float | None) -> float:
        """How many tokens of output this much money buys."""
        cost = 0 if dollars is None or self.price is None else self.price(_SAMPLE)
        return (dollars or 0) * _SAMPLE.output_tokens / cost if cost else math.inf


@frozen
class Lineup:
    own: Candidate
    of_phases: Mapping[int, Candidate] = field(factory=dict)  # by the phase's place
    fallback: Sequence[Candidate] = ()

    def __iter__(self) -> Iterator[Candidate]:
        return iter((self.own, *self.of_phases.values(), *self.fallback))

    def at(self, control: Control) -> Candidate:
        """The model whose turn it is."""
        if control.fallback:
            return self.fallback[control.fallback - 1]
        return self.of_phases.get(control.phase, self.own)

    def check_prices(self, settings: Settings) -> None:
        """Raise `ConfigError` if a model that can be called has no price."""
        phases = len(settings.phased.phases) if settings.phased else 1
        for each in list(self)[len(self.of_phases) == phases :]:
            if each.price is None:
                raise unknown_price(each.name)


def limits_dollars(settings: Settings) -> bool:
    phases = settings.phased.phases.values() if settings.phased else ()
    return bool(settings.limits.dollars) or any(each.limits.dollars for each in phases)
