"""The settings and spec that a replay tries in place of the recorded ones."""

from typing import Self

from attrs import evolve, field, frozen

from fsm_agent.config import Config
from fsm_agent.core.budgets import Limits
from fsm_agent.core.machine import Machine, load_machine
from fsm_agent.core.settings import Settings
from fsm_agent.support.files import StrPath


@frozen
class Overrides:
    """Whatever is None or is not set in the configuration stays as recorded."""

    config: Config | None = None
    machine: Machine | None = None
    limits: dict[str, float] = field(factory=dict)  # by field of `Limits`

    @classmethod
    def of(cls, config: Config | None, spec: StrPath | None, **limits: float | None) -> Self:
        given = {name: value for name, value in limits.items() if value is not None}
        evolve(Limits(), **given)  # type: ignore[arg-type]  # refuses bad values at once
        spec = spec or (config.spec if config else None)
        return cls(config, None if spec is None else load_machine(spec), given)

    @property
    def given(self) -> bool:
        return self != Overrides()

    def applied_to(self, base: Settings) -> Settings:
        """Fallback and compaction stay: no recording says what other models would have done."""
        settings = self.config.applied_to(base) if self.config else base
        settings = evolve(settings, fallback=base.fallback, compaction=base.compaction)
        return Config(settings_given={"limits": self.limits}).applied_to(settings)
