"""The settings that the machine reads. During a run they change only by becoming stricter."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, TypeVar

from attrs import asdict, evolve, field, frozen

from fsm_agent.core import checks
from fsm_agent.core.budgets import Limits
from fsm_agent.core.phases import Phase
from fsm_agent.core.policies import Policy, read_policies
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.errors import ConfigError


@frozen(kw_only=True)
class LoopDetection:
    """When to nudge, re-prompt and stop a model: once its repeats exceed each threshold."""

    enabled: bool = field(default=True, validator=checks.flag)
    match: Literal["outcome", "arguments"] = field(default="outcome")
    max_repeats_before_nudge: int = field(default=2, validator=checks.count)
    max_repeats_before_reprompt: int = field(default=4, validator=checks.count)
    max_repeats_before_stop: int = field(default=5, validator=checks.count)
    exempt_tools: tuple[str, ...] = field(
        default=(), converter=checks.several, validator=checks.texts
    )

    @match.validator
    def _check_match(self, _: object, value: object) -> None:
        if value not in ("outcome", "arguments"):
            raise checks.refuse("match", "'outcome' or 'arguments'", value)

    @max_repeats_before_stop.validator
    def _check_order(self, _: object, stop: int) -> None:
        nudge, reprompt = self.max_repeats_before_nudge, self.max_repeats_before_reprompt
        if not 1 <= nudge < reprompt < stop:
            raise ConfigError(
                "the thresholds are out of order. They must rise from at least 1: "
                f"max_repeats_before_nudge ({nudge}) < max_repeats_before_reprompt ({reprompt}) "
                f"< max_repeats_before_stop ({stop})."
            )


@frozen(kw_only=True)
class Retry:
    """How a failed model call is tried again.

    The wait starts at `base_seconds` and doubles. A stream that is silent for `idle_seconds`
    counts as failed; 0 lets it be.
    """

    retries: int = field(default=3, validator=checks.count)
    base_seconds: float = field(default=1, validator=checks.seconds)
    idle_seconds: float = field(default=120, validator=checks.seconds)


@frozen(kw_only=True)
class Compaction:
    """Shortens what the model sees before a request would pass `at_tokens`.

    With `summarize`, the model sums up what is dropped.
    """

    at_tokens: int = field(default=100_000, validator=checks.count)
    summarize: bool = field(default=False, validator=checks.flag)

    @at_tokens.validator
    def _check_size(self, _: object, value: int) -> None:
        if value < 1:
            raise checks.refuse("at_tokens", "1 or more", value)


Part = TypeVar("Part", Limits, LoopDetection)


def _policies(given: Iterable[Policy | Mapping[str, Any]]) -> tuple[Policy, ...]:
    if isinstance(given, Policy | Mapping | str) or not isinstance(given, Iterable):
        raise checks.refuse("policies", "a list", given)
    return tuple(policy for each in given for policy in read_policies(each))


@frozen(kw_only=True)
class Settings:
    """All the settings of one run, as its journal stores them."""

    limits: Limits = field(factory=Limits)
    loop_detection: LoopDetection = field(factory=LoopDetection)
    retry: Retry = field(factory=Retry)
    parallel_tool_calls: bool = field(default=True, validator=checks.flag)
    policies: tuple[Policy, ...] = field(default=(), converter=_policies)
    need_approval: tuple[str, ...] = field(default=(), converter=checks.several)  # tools
    rulebooks: tuple[Rulebook, ...] = ()  # a resume may add one; only the first can have phases
    fallback: tuple[str, ...] = field(default=(), converter=checks.several, validator=checks.texts)
    compaction: Compaction | None = field(default=None)

    @compaction.validator
    def _check_compaction(self, _: object, value: object) -> None:
        if not isinstance(value, Compaction | None):
            raise checks.refuse("compaction", "a Compaction(...)", value)

    @limits.validator
    @loop_detection.validator
    @retry.validator
    def _check_type(self, part: Any, value: object) -> None:
        if not isinstance(value, part.type):
            raise checks.refuse(part.name, f"a {part.type.__name__}(...)", value)

    @property
    def phased(self) -> Rulebook | None:
        """The rulebook that has the run's phases."""
        return self.rulebooks[0] if self.rulebooks and self.rulebooks[0].phases else None

    def phase(self, place: int) -> Phase | None:
        return book.phase(place) if (book := self.phased) else None

    def tightened(self, other: "Settings") -> Self:
        """These settings and the other's guards. A number that is at its default sets no guard."""
        held = [each.without_phases() for each in self.rulebooks] if other.rulebooks else []
        books = [each.without_phases() for each in other.rulebooks]
        return evolve(
            self,
            limits=_lower(self.limits, other.limits),
            loop_detection=_lower(self.loop_detection, other.loop_detection),
            parallel_tool_calls=self.parallel_tool_calls and other.parallel_tool_calls,
            policies=(*self.policies, *(p for p in other.policies if p not in self.policies)),
            need_approval=tuple(dict.fromkeys((*self.need_approval, *other.need_approval))),
            rulebooks=(*self.rulebooks, *(x for x in books if x not in (*held, Rulebook()))),
        )

    def changes_model(self, source: int, target: int) -> bool:
        """Whether the phases at these places name different models."""
        left, entered = self.phase(source), self.phase(target)
        return left is not None and entered is not None and bool(left.model != entered.model)

    def to_dict(self) -> dict[str, Any]:
        books = {"rulebooks": [each.to_dict() for each in self.rulebooks]} if self.rulebooks else {}
        unset = [name for name in ("fallback", "compaction") if not getattr(self, name)]
        return asdict(self, filter=lambda part, _: part.name not in ("rulebooks", *unset)) | books

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            limits=Limits(**data["limits"]),
            loop_detection=LoopDetection(**data["loop_detection"]),
            retry=Retry(**data["retry"]),
            parallel_tool_calls=data["parallel_tool_calls"],
            policies=data["policies"],
            need_approval=data.get("need_approval", ()),
            rulebooks=tuple(x for each in data.get("rulebooks", ()) for x in Rulebook.read(each)),
            fallback=data.get("fallback", ()),
            compaction=Compaction(**data["compaction"]) if data.get("compaction") else None,
        )


def _lower(own: Part, other: Part) -> Part:
    """`own`, with each of the other's numbers that is lower. 0 stands for no limit."""
    defaults, mine, theirs = asdict(type(own)()), asdict(own), asdict(other)
    numbers = [name for name, default in defaults.items() if type(default) in (int, float)]
    changes = {}
    if isinstance(own, LoopDetection) and any(theirs[name] != defaults[name] for name in numbers):
        changes["enabled"] = mine["enabled"] or theirs["enabled"]
        defaults = {}  # the thresholds stay in order only if all three are compared
    for name in numbers:
        if theirs[name] not in (0, defaults.get(name)):
            changes[name] = min(mine[name] or theirs[name], theirs[name])
    return evolve(own, **changes)
