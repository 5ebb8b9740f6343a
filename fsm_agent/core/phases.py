"""Phases and the moves between them, as a user declares them. See docs/phases.md."""

import re
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from attrs import field, fields_dict, frozen

from fsm_agent.core import checks, durations
from fsm_agent.core.budgets import Limits
from fsm_agent.core.declarations import (
    Code,
    Names,
    build,
    condition,
    listed,
    name,
    names,
    placed,
    text,
)
from fsm_agent.core.rules import matches
from fsm_agent.errors import ConfigError
from fsm_agent.support.text import preview, suggestion

FINISH = "$finish"
FINISHED = -1  # where a move leads to a phase's place, this stands for `FINISH`
NO_LIMITS = Limits(**dict.fromkeys(fields_dict(Limits), 0))

_MAY_BE_EMPTY = {"may_be_empty": True}


@frozen(kw_only=True)
class Move:
    """Leads `to` a phase `after` a call succeeds, `after_failure`, or by the model's `choice`."""

    to: str = field(converter=name)
    after: tuple[str, ...] = field(default=(), converter=names)
    after_failure: tuple[str, ...] = field(default=(), converter=names)
    when: str | None = field(default=None, converter=condition)
    choice: str = field(default="", converter=text)

    def __attrs_post_init__(self) -> None:
        if bool(self.choice.strip()) == bool(self.after or self.after_failure):
            raise ConfigError("a move needs either choice, or after or after_failure.")
        if self.choice and self.when:
            raise ConfigError(f"a choice takes no when. Write a rule for the tool {self.tool}.")

    @property
    def tool(self) -> str:
        """The name of the tool that a choice offers."""
        legal = re.sub(r"[^A-Za-z0-9_-]", "_", self.to.removeprefix("$"))
        if len(legal) > 58 or not self.to.isascii():  # which would make different names alike
            legal = f"{legal[:49]}_{zlib.crc32(self.to.encode()):08x}"
        return f"go_to_{legal}"

    def follows(self, tool: str, ok: bool) -> bool:
        if self.choice:
            return ok and tool == self.tool
        return matches(self.after if ok else self.after_failure, tool)


def _tools(value: Names | None) -> tuple[str, ...] | None:
    return None if value is None else names(value)


def _model(value: object) -> str | None:
    if isinstance(value, str):
        stored = value.startswith(Code.PREFIX) and not isinstance(value, Code)
        return Code(value) if stored else name(value)
    if value is not None and not callable(getattr(value, "stream", None)):
        raise checks.refuse("a model", 'a name such as "openai/gpt-5", or a model object', value)
    return None if value is None else Code.of(value)


def _moves(value: Iterable[Move | Mapping[str, Any]]) -> tuple[Move, ...]:
    return tuple(build(Move, each) for each in listed(value))


def _flag(value: bool) -> bool:
    checks.arguments(checks.flag, may_finish=value)
    return value


def _limits(value: Limits | Mapping[str, float]) -> Limits:
    """A mapping sets only the budgets that it names."""
    if isinstance(value, Limits):
        return value
    if not isinstance(value, Mapping):
        raise checks.refuse("limits", "a mapping such as {iterations: 10}", value)
    known, found = fields_dict(Limits), dict(value)
    for key in value:
        with placed(key):
            if key not in known:
                raise ConfigError(
                    f"unknown key {preview(str(key))!r}.{suggestion(str(key), known)}"
                )
            if key == "seconds" and isinstance(given := value[key], str) and given[-1:].isalpha():
                found[key] = durations.seconds(given, key)
            checks.arguments(known[key].validator, **{key: found[key]})  # type: ignore[arg-type]
    return Limits(**{key: found.get(key, 0) for key in known})  # type: ignore[arg-type]


def _phase(value: str | None) -> str | None:
    return None if value is None else name(value)


@frozen(kw_only=True)
class Phase:
    """One stage of a conversation. Its `limits` hold for each stay in it."""

    tools: tuple[str, ...] | None = field(default=None, converter=_tools, metadata=_MAY_BE_EMPTY)
    instructions: str = field(default="", converter=text)
    model: str | None = field(default=None, converter=_model)
    next: tuple[Move, ...] = field(default=(), converter=_moves, metadata=_MAY_BE_EMPTY)
    may_finish: bool = field(default=True, converter=_flag)
    limits: Limits = field(default=NO_LIMITS, converter=_limits)
    when_spent: str | None = field(default=None, converter=_phase)

    def __attrs_post_init__(self) -> None:
        if self.when_spent and self.limits == NO_LIMITS:
            raise ConfigError("when_spent has no effect without limits.")
