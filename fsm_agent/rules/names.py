"""Holds the tools and arguments that a rulebook names against those that exist."""

import difflib
import logging
from collections.abc import Collection, Iterator, Mapping

from fsm_agent.core.declarations import fail
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.core.rules import matches
from fsm_agent.rules.conditions import key_of, programs
from fsm_agent.rules.order import ANY_TOOL
from fsm_agent.support.text import preview, suggestion

_log = logging.getLogger(__name__)


def unmatched(book: Rulebook, tools: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each name or glob that matches none of these tools, after what names it."""
    for owner, pattern in book.named_tools():
        if pattern not in tools and not any(matches([pattern], tool) for tool in tools):
            yield owner, pattern


def check_names(book: Rulebook, tools: Mapping[str, Collection[str] | None]) -> None:
    """Raise `ConfigError` for a misspelt tool or argument. None stands for any arguments."""
    for owner, pattern in unmatched(book, tools):
        hint = suggestion(pattern, tools.keys() - {ANY_TOOL}) or " The agent has no tools."
        complaint = f"{owner} names {preview(pattern)!r}, which matches no tool.{hint}"
        if ANY_TOOL not in tools:
            fail(pattern, complaint)
        _log.warning("Unless a sub-agent's tool source has it, %s", complaint)
    for use in book.conditions():
        for kind, name in programs(book)[key_of(use.condition)].compared:
            if kind == "tool" and name not in tools and ANY_TOOL not in tools:
                cause = f"{use.owner} names {preview(name)!r}, which is no tool."
                fail(use.condition, cause + suggestion(name, tools))
        taken = [names for tool, names in tools.items() if matches(use.tools, tool)]
        if None in taken:
            continue
        known = {name for names in taken for name in names or ()}
        for name in sorted(programs(book)[key_of(use.condition)].arguments - known):
            if near := difflib.get_close_matches(name, known, 1, 0.8):
                fail(
                    use.condition,
                    f"{use.owner} reads args.{name}, which its tools do not have. "
                    f"Did you mean {near[0]!r}?",
                )
