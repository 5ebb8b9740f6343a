"""What a model's tokens cost: as the user says, or else as the package genai-prices knows."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from attrs import fields_dict, frozen

from fsm_agent.conversation.messages import Usage
from fsm_agent.core import checks
from fsm_agent.errors import ConfigError, MissingExtraError
from fsm_agent.support.extras import require
from fsm_agent.support.text import preview, suggestion

Price = Callable[[Usage], float]  # in dollars
Prices = Mapping[str, Mapping[str, float]]

# The providers that charge, each with its name in genai-prices.
_PROVIDERS = {
    **{each: each for each in ("anthropic", "azure", "deepseek", "groq", "mistral", "openrouter")},
    "openai": "openai",
    "openai-responses": "openai",
    "bedrock": "aws",
    "gemini": "google",
    "vertex": "google",
}


@frozen
class Rates:
    """Dollars for a million tokens of each kind."""

    input: float
    output: float
    cached: float
    cache_write: float
    reasoning: float

    def __call__(self, usage: Usage) -> float:
        cached, written, reasoning = _parts(usage)
        return (
            (usage.input_tokens - cached - written) * self.input
            + cached * self.cached
            + written * self.cache_write
            + (usage.output_tokens - reasoning) * self.output
            + reasoning * self.reasoning
        ) / 1e6


def read_prices(given: Prices | None) -> dict[str, Price]:
    if not isinstance(given, Mapping | None):
        raise checks.refuse("prices", "a mapping from a model's name to its prices", given)
    found: dict[str, Price] = {}
    for name, rates in (given or {}).items():
        try:
            found[name] = _rates(rates)
        except ConfigError as error:
            raise ConfigError(f"the prices of {preview(str(name))}: {error}") from None
    return found


def _rates(given: Any) -> Rates:
    if not isinstance(given, Mapping):
        raise checks.refuse("they", 'a mapping such as {"input": 3, "output": 15}', given)
    known = fields_dict(Rates)
    rates = {"cached" if key == "cache_read" else str(key): each for key, each in given.items()}
    for key in sorted(rates.keys() - known):
        raise ConfigError(f"there is no key {preview(key)!r}.{suggestion(key, known)}")
    for key in sorted({"input", "output"} - rates.keys()):
        raise ConfigError(f"{key} is missing. Give dollars for a million tokens, or 0.")
    checks.arguments(checks.dollars, **rates)
    usual = dict.fromkeys(("cached", "cache_write"), rates["input"])
    return Rates(**{**usual, "reasoning": rates["output"], **rates})


@functools.lru_cache(maxsize=256)
def listed_price(name: str) -> Price | None:
    """The price that genai-prices has for "provider/model". None without the extra."""
    provider, _, model = name.partition("/")
    if provider not in _PROVIDERS:
        return None
    try:
        package = _package()
    except MissingExtraError:
        return None

    def price(usage: Usage) -> float:
        cached, written, reasoning = _parts(usage)
        counts = package.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=cached,
            cache_write_tokens=written,
            output_reasoning_tokens=reasoning,
        )
        return float(
            package.calc_price(counts, model, provider_id=_PROVIDERS[provider]).total_price
        )

    try:
        return price if price(Usage(1_000, 1_000)) or model.endswith(":free") else None
    except LookupError:
        return None


def unknown_price(name: str) -> ConfigError:
    """The error for a dollar budget on a model that has no price."""
    text = (
        f"A dollar budget needs the price of {name}, which is not known. Give it in dollars a "
        f'million tokens, as in prices={{"{name}": {{"input": 3, "output": 15}}}}.'
    )
    try:
        if name.partition("/")[0] in _PROVIDERS:
            _package()
    except MissingExtraError as error:
        return MissingExtraError(f"{text} {error}")
    return ConfigError(text)


def _package() -> Any:
    return require("genai_prices", extra="prices", purpose="Looking up prices")


def _parts(usage: Usage) -> tuple[int, int, int]:
    """The cached, cache-write and reasoning tokens, none of them more than it is a part of."""
    cached = max(min(usage.cached_tokens, usage.input_tokens), 0)
    written = max(min(usage.cache_write_tokens, usage.input_tokens - cached), 0)
    return cached, written, max(min(usage.reasoning_tokens, usage.output_tokens), 0)
