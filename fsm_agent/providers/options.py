"""Settings of a model that do not depend on its provider."""

import json
import math
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from attrs import field, frozen

from fsm_agent.core.checks import refuse
from fsm_agent.errors import ConfigError

ApiKey = str | Callable[[], str | Awaitable[str]]  # a function is asked before each request

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_LOOP_FIELDS = ("messages", "input", "system", "instructions", "stream")


def _headers(given: Mapping[str, str]) -> Mapping[str, str]:
    """Check and copy headers. No error quotes a value or a bad name: either may hold a key."""
    if not isinstance(given, Mapping):
        raise ConfigError("extra_headers must be a mapping of names to text.")
    for name, value in given.items():
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigError("extra_headers: a name may have no spaces, colons or accents.")
        if name.lower() in _FRAMING_HEADERS:
            raise ConfigError(f"extra_headers: {name} is set for each request. Remove it.")
        if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value.strip()):
            raise ConfigError(f"extra_headers: {name} must be one line of ASCII text, in quotes.")
    return {name: value.strip() for name, value in given.items()}


def _body(given: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise ConfigError("extra_body must be a mapping of field names to JSON values.")
    try:
        copy: dict[str, Any] = json.loads(json.dumps(dict(given), allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"extra_body must hold only JSON values: {error}.") from None
    for name in _LOOP_FIELDS:
        if name in copy:
            raise ConfigError(f"extra_body: {name!r} is filled in by the agent. Remove it.")
    if not isinstance(copy.get("tools", []), list):
        raise ConfigError("extra_body: 'tools' must be a list, which is added to the agent's.")
    return copy


@frozen(kw_only=True)
class ModelOptions:
    """What to ask of a model. None leaves a setting to the provider.

    `extra_body` is laid over the request: a mapping is merged into the mapping of the same name,
    None removes a field, and `tools` (those that run at the provider) are added to the agent's.
    """

    temperature: float | None = None
    max_output_tokens: int | None = None
    reasoning_effort: str | None = None
    extra_headers: Mapping[str, str] = field(
        factory=dict, converter=_headers, repr=False, hash=False
    )
    extra_body: Mapping[str, Any] = field(factory=dict, converter=_body, repr=False, hash=False)
    prompt_caching: bool = True

    def __attrs_post_init__(self) -> None:
        limit, effort = self.max_output_tokens, self.reasoning_effort
        temperature = 0 if self.temperature is None else self.temperature
        if not (_is(temperature, int, float) and 0 <= temperature < math.inf):
            raise refuse("temperature", "a number, 0 or more", temperature)
        if limit is not None and not (_is(limit, int) and limit > 0):
            raise refuse("max_output_tokens", "a whole number, 1 or more", limit)
        if effort is not None and not (_is(effort, str) and re.fullmatch("[a-z]+", effort)):
            raise refuse("reasoning_effort", "a word such as low, medium or high", effort)
        if not isinstance(self.prompt_caching, bool):
            raise refuse("prompt_caching", "true or false", self.prompt_caching)


def _is(value: object, *kinds: type) -> bool:
    return isinstance(value, kinds) and not isinstance(value, bool)
