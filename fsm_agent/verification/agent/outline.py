"""What is known of an agent without running it: its settings, and the tools that it has."""

import re
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from string import printable
from typing import Any

from attrs import evolve, field, frozen

from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.settings import Settings
from fsm_agent.rules.conditions import programs
from fsm_agent.rules.order import ANY_TOOL

_GLOB = re.compile(r"[*?]|\[.+?\]")


@frozen
class ToolFacts:
    name: str
    approval: bool = False
    idempotent: bool = False
    source: str = ""
    once: bool = False
    parameters: Mapping[str, Any] | None = field(default=None, hash=False)  # if they are known
    reaches: tuple[str, ...] = ()  # the tools of a sub-agent
    stands_for: str = ""  # a glob, if the tool was made up to match it

    @property
    def required(self) -> Collection[str]:
        return (self.parameters or {}).get("required", ())  # type: ignore[no-any-return]

    def has(self, argument: str) -> bool | None:
        """Whether each call has the argument, or None if some do. An unknown tool has any."""
        if self.parameters is None or argument in self.required:
            return True
        schema = (self.parameters.get("properties") or {}).get(argument)
        if schema is None and self.parameters.get("additionalProperties") is False:
            return False
        return True if isinstance(schema, dict) and "default" in schema else None


@frozen
class Source:
    """Tools that are known only once a run connects, such as an MCP server's."""

    name: str
    only: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    approval: bool = False
    allow: tuple[str, ...] = ()  # need no approval

    @property
    def any_other(self) -> str:
        """The name that stands for each of its tools that nothing names."""
        return "other_tool_of_" + re.sub(r"[^\w-]", "_", self.name, flags=re.ASCII)[:50]

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.allow, *self.exclude, self.any_other) if self.only is None else self.only

    def offers(self, name: str) -> bool:
        return name not in self.exclude and (self.only is None or name in self.only)


@frozen
class Outline:
    """Unless it `lists_tools`, the agent has those that it names, and one for each glob."""

    settings: Settings
    known: tuple[ToolFacts, ...] = ()
    sources: tuple[Source, ...] = ()
    lists_tools: bool = True

    @property
    def book(self) -> Rulebook:
        return self.settings.rulebooks[0] if self.settings.rulebooks else _NO_RULES

    def named(self) -> Iterator[str]:
        """Each name or glob in the rules, phases and policies."""
        book = self.book
        yield from (str(name) for _, name in book.named_tools() if name not in book.choices)
        yield from (name for policy in self.settings.policies for name in policy.tools)
        compared = (each for program in programs(book).values() for each in program.compared)
        yield from (name for kind, name in compared if kind == "tool" and name not in book.choices)
        rules = (*book.rules, *book.assertions)
        lists = [rule.tool for rule in rules] + [x.tool for rule in rules for x in rule.watched]
        lists += [phase.tools or () for phase in book.phases.values()]
        if any(ANY_TOOL in each for each in lists):
            yield ANY_TOOL

    def tools(self, *compared: "Outline") -> dict[str, ToolFacts]:
        """The agent's tools. Those that are not known include what the `compared` agents name."""
        both, found = (self, *compared), {each.name: each for each in self.known}
        listed = [each.name for outline in both for each in outline.known]
        sources = [each for outline in both for each in outline.sources]
        patterns = [name for outline in both for name in outline.named()]
        literal = {name for x in both for policy in x.settings.policies for name in policy.tools}
        for pattern in (*patterns, *(name for each in sources for name in each.names), *listed):
            name = pattern if pattern in literal else stand_in(pattern)
            glob = pattern if name != pattern else ""
            owners = {each.name for each in sources if name in each.names}
            offering = [
                each
                for each in self.sources
                if each.offers(name) and (each.name in owners or not (owners or name in listed))
            ]
            if name not in found and (offering or not (self.lists_tools or owners)):
                asks = [each.approval and name not in each.allow for each in offering]
                source = " or ".join(each.name for each in offering)
                found[name] = ToolFacts(name, all(asks or [False]), False, source, stands_for=glob)
        unnamed = [stand_in(name) for name in (*patterns, ANY_TOOL)]
        for name, each in found.items():
            if ANY_TOOL in each.reaches:
                reaches = {*each.reaches, *unnamed} - {ANY_TOOL}
                found[name] = evolve(each, reaches=tuple(sorted(reaches)))
        return found | {name: ToolFacts(name, idempotent=True) for name in self.book.choices}


_NO_RULES = Rulebook()


def stand_in(pattern: str) -> str:
    """A name that the glob matches."""

    def filled(part: re.Match[str]) -> str:
        fitting = (each for each in "x0_-" + printable if fnmatchcase(each, part[0]))
        return "other" if part[0] == "*" else next(fitting, "x")

    return "any_other_tool" if pattern == ANY_TOOL else _GLOB.sub(filled, pattern)
