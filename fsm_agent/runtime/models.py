"""Chooses and keeps the models that an agent's runs use."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from attrs import define, evolve, field

from fsm_agent.core.declarations import Code, placed
from fsm_agent.core.phases import Phase
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import Settings
from fsm_agent.errors import ConfigError
from fsm_agent.providers import Model, ModelOptions, resolve
from fsm_agent.providers.options import ApiKey
from fsm_agent.providers.presets import KEY_VARIABLES
from fsm_agent.providers.prices import Price, listed_price
from fsm_agent.providers.scripted import ScriptedModel
from fsm_agent.runtime.launch import Launch
from fsm_agent.runtime.lineup import Candidate, Lineup

if TYPE_CHECKING:
    import httpx

Resolver = Callable[[str], Model | None]  # None leaves the name to the default registry

MODEL_VARIABLE = "FSM_AGENT_MODEL"
MAX_KEPT = 32  # of the models that runs have chosen, each with its idle connections
NO_MODEL = ScriptedModel([])  # for a run that has already ended, and so needs no key


def default_name() -> str:
    if name := os.environ.get(MODEL_VARIABLE, "").strip():
        return name
    from fsm_agent.providers.local import DEFAULT_MODEL

    return f"local/{DEFAULT_MODEL}"


def same_provider(one: object, other: object) -> bool:
    return (
        isinstance(one, str) and isinstance(other, str) and one.split("/")[0] == other.split("/")[0]
    )


def name_of(model: str | Model) -> str:
    return model if isinstance(model, str) else str(getattr(model, "name", type(model).__name__))


def chosen_by(phase: Phase) -> str | Model:
    model: str | Model = phase.model.value if isinstance(phase.model, Code) else str(phase.model)
    return model


def of_phases(book: Rulebook) -> str | Model | None:
    """The first phase's model, if every phase has one, so that the agent needs none."""
    named = [phase.model for phase in book.phases.values()]
    return chosen_by(book.phase(0)) if named and all(named) else None


def secrets_of(model: Model, inherited: tuple[str, ...] = ()) -> tuple[str, ...]:
    """The model's own keys, and those of other providers that a tool could come across."""
    others = (os.environ.get(name, "").strip() for name in KEY_VARIABLES)
    keys = {*getattr(model, "secrets", ()), *inherited, *others} - {""}
    return tuple(sorted(keys, key=len, reverse=True))


@define(kw_only=True)
class Models:
    """An agent's models. A name is resolved at its first run, so building an agent needs no key."""

    own: str | Model
    base_url: str | None = field(repr=False)
    api_key: ApiKey | None = field(repr=False)
    options: ModelOptions | None
    http_client: "httpx.AsyncClient | None"
    resolver: Resolver | None
    fallback: tuple[str | Model, ...] = ()
    prices: Mapping[str, Price] = field(factory=dict)
    _resolved: dict[str, Model] = field(factory=dict, init=False)

    def __attrs_post_init__(self) -> None:
        for each in self.fallback:
            if not isinstance(each, str):
                _checked(each)
        if not isinstance(self.own, str):
            _checked(self.own)
            for name in ("base_url", "api_key", "options", "http_client"):
                if getattr(self, name) is not None:
                    raise ConfigError(f"{name} applies to a model's name, not to a model object.")

    def given_keys(self) -> tuple[str, ...]:
        """The keys in the agent's own settings. It calls no resolver, and keeps no model."""
        model: object = self.own
        if isinstance(model, str) and (self.base_url or self.api_key or self.options):
            with contextlib.suppress(ConfigError):  # which the agent's first run raises
                model = self._resolved.get(model) or self._by_name(model)
        key = self.api_key.strip() if isinstance(self.api_key, str) else ""
        return (*getattr(model, "secrets", ()), key)

    def described(
        self, launch: Launch, chosen: str | Model | None, resolver: Resolver | None
    ) -> Launch:
        """The launch record, corrected for a run that has its own model or resolver."""
        model = chosen or self.own
        if (
            resolver
            or self.resolver
            or not all(isinstance(x, str) for x in (model, *self.fallback))
        ):
            launch = evolve(launch, base_url=None, in_code=("model", *launch.in_code))
        elif not same_provider(model, self.own):
            launch = evolve(launch, base_url=None)
        return evolve(launch, model_chosen=True) if isinstance(chosen, str) else launch

    def lineup(
        self,
        settings: Settings,
        prices: Mapping[str, Price],
        chosen: str | Model | None = None,
        resolver: Resolver | None = None,
    ) -> Lineup:
        """The models of a run with these settings, which may be those of an earlier agent."""

        def candidate(wanted: str | Model) -> Candidate:
            model = self.get(wanted, resolver)
            name, known_as = name_of(wanted), name_of(model)
            return Candidate(
                model, name, prices.get(name) or prices.get(known_as) or listed_price(known_as)
            )

        own, of_phases = candidate(chosen or self.own), {}
        for place, phase in enumerate(settings.phased.phases.values() if settings.phased else ()):
            if phase.model:
                with placed(phase.model):
                    of_phases[place] = candidate(chosen_by(phase))
        return Lineup(own, of_phases, [*map(candidate, self._fallback_of(settings))])

    def _fallback_of(self, settings: Settings) -> list[str | Model]:
        """A run keeps the number of its fallbacks. Each is the agent's, or the one it named."""
        named = settings.fallback[len(self.fallback) :]
        for name in named if self.resolver is None else ():
            if "/" not in name:
                raise ConfigError(
                    f"This run has the fallback model {name!r}, which this agent does not have. "
                    "Resume it with the agent as it was."
                )
        return [*self.fallback[: len(settings.fallback)], *named]

    def get(self, model: str | Model, resolver: Resolver | None) -> Model:
        if not isinstance(model, str):
            return _checked(model)
        for each in (resolver, self.resolver):
            if each is not None and (found := each(model)) is not None:
                return _checked(found)
        if (found := self._resolved.get(model)) is None:
            found = self._resolved[model] = self._by_name(model)
            for name in [name for name in list(self._resolved) if name != self.own][:-MAX_KEPT]:
                self._resolved.pop(name, None)
        return found

    def _by_name(self, name: str) -> Model:
        """Resolve a name. Only the agent's own provider gets its address, key and options."""
        own = same_provider(name, self.own)
        return resolve(
            name,
            base_url=self.base_url if own else None,
            api_key=self.api_key if own else None,
            options=self.options if own else None,
            http_client=self.http_client,
        )


def _checked(model: Model) -> Model:
    if isinstance(model, type) or not callable(getattr(model, "stream", None)):
        raise ConfigError(
            'A model is a name such as "openai/gpt-5", or an object with a stream method, '
            f"not {type(model).__name__}."
        )
    return model
