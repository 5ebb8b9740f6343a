"""A user's rules about tools. A new kind is one subclass of `Policy`, and needs no other code."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from attrs import NOTHING, field, fields, fields_dict, frozen

from fsm_agent.core import checks
from fsm_agent.core.tallies import NEVER, SUCCEEDED, Fewer
from fsm_agent.errors import ConfigError
from fsm_agent.support import patterns
from fsm_agent.support.text import suggestion

KINDS: dict[str, type["Policy"]] = {}  # by name

_ONE_RULE_EACH = {"one_rule_each": True}  # a configuration may give a list for this field
_UNMET, _MET_IN_THIS_BATCH, _MET = range(3)  # the marks of `Requires`


@frozen
class OtherCalls:
    """The tools of the other calls in a batch that may run before a call or at the same time."""

    earlier: Sequence[str]  # written before it
    beside: Sequence[str]  # written before or after it, with nothing to keep them apart


@frozen
class Policy(ABC):
    """A rule about when `tool` may run. Its fields are its keys in configurations and journals.

    A kind is written twice. `forbids`, `after` and `rejects` enforce it: they judge a batch before
    it starts. `is_broken`, `marked` and `admits` say what it means: `verify` and `check_promises`
    apply them to calls as they start and end. If the halves shared logic, the checks would prove
    nothing. Each half keeps one number, which starts at 0 and must stay bounded.
    """

    tool: str = field(validator=checks.name)

    def __init_subclass__(cls) -> None:
        if Policy not in cls.__bases__:
            return
        on_arguments = {"arguments", "rejects", "admits"}  # all of these, or none
        needed = Policy.__abstractmethods__ | (
            on_arguments if on_arguments & {*vars(cls)} else set()
        )
        if missing := needed - vars(cls).keys():
            raise TypeError(f"The policy {cls.__name__} lacks {', '.join(sorted(missing))}.")
        KINDS[cls.__name__] = cls

    @property
    @abstractmethod
    def tools(self) -> tuple[str, ...]:
        """`tool`, then every other tool whose calls matter to the rule."""

    @property
    def arguments(self) -> tuple[str, ...]:
        """The arguments of `tool` that the rule reads."""
        return ()

    @abstractmethod
    def __str__(self) -> str: ...

    @property
    @abstractmethod
    def advice(self) -> str:
        """What the model should do about a refused call."""

    @abstractmethod
    def forbids(self, state: int, company: OtherCalls) -> bool:
        """Whether to refuse a call of `tool`."""

    @abstractmethod
    def after(self, state: int, tool: str, ok: bool, company: OtherCalls) -> int:
        """The state once a call has run."""

    def rejects(self, arguments: Mapping[str, Any], timer: patterns.Timer | None = None) -> bool:
        """Whether to refuse these arguments. A host asks, because events carry no arguments."""
        return False

    @abstractmethod
    def is_broken(self, mark: int, tool: str, running: Sequence[str]) -> bool:
        """Whether the rule is broken if a call starts while those of `running` have not ended."""

    @abstractmethod
    def marked(self, mark: int, tool: str, ok: bool, beside: Collection[str]) -> int:
        """The mark once a call has ended. Calls of `beside` ended while it was running."""

    def carried_over(self, mark: int) -> int:
        """The mark with which the next batch begins."""
        return mark

    def admits(self, arguments: Mapping[str, Any]) -> bool:
        """Whether a call of `tool` with these arguments keeps the rule."""
        return True


@frozen
class Requires(Policy):
    """`tool` runs only if `requires` has succeeded, and no tool of `reset_by` has run since."""

    requires: str = field(validator=checks.name, metadata=_ONE_RULE_EACH)
    reset_by: tuple[str, ...] = field(default=(), converter=checks.several, validator=checks.texts)

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool, self.requires, *self.reset_by)

    def forbids(self, state: int, company: OtherCalls) -> bool:
        reset = any(_meets(name, self.tool, company) for name in self.reset_by)
        return reset or not SUCCEEDED.holds(state)

    def after(self, state: int, tool: str, ok: bool, company: OtherCalls) -> int:
        # A success that overlapped a reset may have come before it, so it does not count.
        if tool == self.requires and ok and not set(self.reset_by) & set(company.beside):
            return SUCCEEDED.after(state)
        return 0 if tool in self.reset_by else state

    def is_broken(self, mark: int, tool: str, running: Sequence[str]) -> bool:
        unmet = tool == self.tool and mark != _MET
        return unmet or _overlap(self.tool, self.reset_by, tool, running)

    def marked(self, mark: int, tool: str, ok: bool, beside: Collection[str]) -> int:
        mark = _UNMET if tool in self.reset_by else mark
        fresh = ok and not any(other in beside for other in self.reset_by)
        return max(mark, _MET_IN_THIS_BATCH) if tool == self.requires and fresh else mark

    def carried_over(self, mark: int) -> int:
        return _MET if mark else _UNMET

    def __str__(self) -> str:
        since = f" since the last {' or '.join(self.reset_by)}" if self.reset_by else ""
        return f"{self.tool} requires a successful {self.requires}{since}"

    @property
    def advice(self) -> str:
        return f"Call {self.requires} first. Once it has succeeded, call {self.tool} on its own."


@frozen
class NeverAfter(Policy):
    """`tool` does not run once `never_after` has run, whether or not that succeeded."""

    never_after: str = field(validator=checks.name, metadata=_ONE_RULE_EACH)

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool, self.never_after)

    def forbids(self, state: int, company: OtherCalls) -> bool:
        return not NEVER.holds(state) or _meets(self.never_after, self.tool, company)

    def after(self, state: int, tool: str, ok: bool, company: OtherCalls) -> int:
        return NEVER.after(state) if tool == self.never_after else state

    def is_broken(self, mark: int, tool: str, running: Sequence[str]) -> bool:
        too_late = tool == self.tool and mark > 0
        return too_late or _overlap(self.tool, [self.never_after], tool, running)

    def marked(self, mark: int, tool: str, ok: bool, beside: Collection[str]) -> int:
        return max(mark, int(tool == self.never_after))

    def __str__(self) -> str:
        return f"{self.tool} never runs after {self.never_after}"

    @property
    def advice(self) -> str:
        return f"Nor may it run at the same time. Go on without {self.tool}, or tell the user."


@frozen
class AtMost(Policy):
    """`tool` runs at most `at_most` times in a run, whether or not it succeeds."""

    at_most: int = field(validator=checks.count)

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool,)

    def forbids(self, state: int, company: OtherCalls) -> bool:
        return not Fewer(self.at_most).holds(state + company.earlier.count(self.tool))

    def after(self, state: int, tool: str, ok: bool, company: OtherCalls) -> int:
        return Fewer(self.at_most).after(state) if tool == self.tool else state

    def is_broken(self, mark: int, tool: str, running: Sequence[str]) -> bool:
        return tool == self.tool and mark + running.count(tool) >= self.at_most

    def marked(self, mark: int, tool: str, ok: bool, beside: Collection[str]) -> int:
        return mark + (tool == self.tool)

    def __str__(self) -> str:
        return (
            f"{self.tool} runs at most {'once' if self.at_most == 1 else f'{self.at_most} times'}"
        )

    @property
    def advice(self) -> str:
        return f"Do not call {self.tool} again."


def _patterns(value: str | Iterable[str] | None) -> tuple[str, ...] | None:
    return None if value is None else checks.several(value)


@frozen
class Patterns(Policy):
    """All of `argument` must match a pattern of `allow`, if that is given, and none of `deny`.

    In `deny` a dot also matches a line break; in `allow` it does not, so a second line cannot ride
    along. A value that is not text is matched as JSON.
    """

    argument: str = field(validator=checks.name)
    allow: tuple[str, ...] | None = field(default=None, converter=_patterns, validator=checks.texts)
    deny: tuple[str, ...] = field(default=(), converter=checks.several, validator=checks.texts)

    def __attrs_post_init__(self) -> None:
        if self.allow is None and not self.deny:
            raise ConfigError(f"the policy on {self.argument!r} needs 'allow' or 'deny'.")
        for pattern in (*(self.allow or ()), *self.deny):
            patterns.check(pattern)

    @property
    def tools(self) -> tuple[str, ...]:
        return (self.tool,)

    @property
    def arguments(self) -> tuple[str, ...]:
        return (self.argument,)

    def rejects(self, arguments: Mapping[str, Any], timer: patterns.Timer | None = None) -> bool:
        if self.argument not in arguments:
            return self.allow is not None
        value, timer = arguments[self.argument], timer or patterns.Timer()
        if timer.matches(self.deny, value, re.DOTALL):
            return True
        return self.allow is not None and not timer.matches(self.allow, value)

    def forbids(self, state: int, company: OtherCalls) -> bool:
        return False

    def after(self, state: int, tool: str, ok: bool, company: OtherCalls) -> int:
        return state

    def is_broken(self, mark: int, tool: str, running: Sequence[str]) -> bool:
        return False

    def marked(self, mark: int, tool: str, ok: bool, beside: Collection[str]) -> int:
        return mark

    def admits(self, arguments: Mapping[str, Any]) -> bool:
        given = [arguments[name] for name in self.arguments if name in arguments]
        matches = patterns.Timer().matches
        allowed = self.allow is None or any(matches(self.allow, value) for value in given)
        return allowed and not any(matches(self.deny, value, re.DOTALL) for value in given)

    def __str__(self) -> str:
        rules = [] if self.allow is None else [f"must match one of {list(self.allow)}"]
        rules += [f"must match none of {list(self.deny)}"] if self.deny else []
        return f"the {self.argument} of {self.tool} {' and '.join(rules)}"

    @property
    def advice(self) -> str:
        return f"Use another {self.argument}."


POLICY_KEYS = tuple(dict.fromkeys(key for kind in KINDS.values() for key in fields_dict(kind)))


def _meets(other: str, tool: str, others: OtherCalls) -> bool:
    """Whether `other` may run before this call. Of two calls of one tool, the first wins."""
    return other in others.earlier or (other != tool and other in others.beside)


def _overlap(guarded: str, others: Collection[str], tool: str, running: Sequence[str]) -> bool:
    """Whether starting `tool` makes `guarded` run at the same time as one of `others`."""
    if tool == guarded and any(other in others for other in running):
        return True
    return tool in others and guarded in running


def rejected_by(
    policies: Sequence[Policy],
    tool: str,
    arguments: Mapping[str, Any],
    timer: patterns.Timer | None = None,
    changes: Mapping[str, Any] | None = None,
) -> int | None:
    """The place of the first policy that rejects these arguments, as `changes` leaves them.

    A `deny` pattern also holds for the spelling that validation changed.
    """
    validated = {**arguments, **changes} if changes else arguments
    for place, policy in enumerate(policies):
        if policy.tool != tool:
            continue
        if policy.rejects(validated, timer):
            return place
        if isinstance(policy, Patterns) and policy.argument in arguments.keys() & (changes or ()):
            written = arguments[policy.argument]
            if (timer or patterns.Timer()).matches(policy.deny, written, re.DOTALL):
                return place
    return None


def read_policies(entry: Policy | Mapping[str, Any]) -> list[Policy]:
    """The policies in one entry of a configuration, which may set several rules for its tool."""
    if isinstance(entry, Policy):
        return [entry]
    if not isinstance(entry, Mapping):
        raise checks.refuse("a policy", "a mapping such as {tool: deploy, at_most: 1}", entry)
    for key in entry:
        if key not in POLICY_KEYS:
            raise ConfigError(f"a policy has no key {key!r}.{suggestion(str(key), POLICY_KEYS)}")
    kinds = KINDS.values()
    given = {kind: entry.keys() & fields_dict(kind) for kind in kinds if not _lacks(kind, entry)}
    # Kinds may share keys. One whose keys are all taken by a kind with more is not meant.
    meant = [kind for kind in given if not any(given[kind] < keys for keys in given.values())]
    for key in entry:
        if key != "tool" and not any(key in given[kind] for kind in meant):
            owner = next(kind for kind in kinds if key in fields_dict(kind))
            raise ConfigError(f"a policy with {key!r} needs {_lacks(owner, entry)[0]!r} too.")
    if found := [policy for kind in meant for policy in _read(kind, entry)]:
        return found
    *others, last = dict.fromkeys(fields(kind)[1].name for kind in kinds)
    raise ConfigError(f"a policy needs one of {', '.join(others)} or {last}.")


def _lacks(kind: type[Policy], entry: Mapping[str, Any]) -> list[str]:
    return [key.name for key in fields(kind) if key.default is NOTHING and key.name not in entry]


def _read(kind: type[Policy], entry: Mapping[str, Any]) -> list[Policy]:
    rules: list[dict[str, Any]] = [{}]
    for key in fields(kind):
        if key.name in entry and (entry[key.name] or key.default != ()):  # null is an empty list
            several = key.metadata == _ONE_RULE_EACH
            values = checks.several(entry[key.name]) if several else [entry[key.name]]
            rules = [rule | {key.name: value} for rule in rules for value in values]
    return [kind(**rule) for rule in rules]


def unknown_names(policies: Iterable[Policy], tools: Iterable[str]) -> list[str]:
    """A complaint for each tool that the policies name and that does not exist."""
    known = set(tools)
    return [
        f"the policy '{policy}' names the unknown tool {name!r}.{suggestion(name, known)}"
        for policy in policies
        for name in dict.fromkeys(policy.tools)
        if name not in known
    ]
