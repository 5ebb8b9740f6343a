"""What phases add to an agent's tools, and take away from a request."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from fsm_agent.conversation.messages import ToolSchema
from fsm_agent.core.rulebook import Rulebook
from fsm_agent.errors import ConfigError
from fsm_agent.providers.model import Request
from fsm_agent.tools import Tool, Toolbox, ToolContext

_NO_PARAMETERS = {"type": "object", "properties": {}}


def with_choices(toolbox: Toolbox, book: Rulebook | None) -> Toolbox:
    """The tools, and a `go_to_PHASE` for each choice."""
    if book is None or not book.choices:
        return toolbox
    made: tuple[Toolbox, Toolbox] | None = book.cache.get(with_choices)
    if made is not None and made[0] is toolbox:
        return made[1]
    for name in book.choices.keys() & toolbox.tools.keys():
        raise ConfigError(f"A phase's choice offers the tool {name}, and the agent has one too.")
    added = (
        Tool(ToolSchema(name, " ".join(descriptions), _NO_PARAMETERS), _go, idempotent=True)
        for name, descriptions in book.choices.items()
    )
    extended = Toolbox((*toolbox.tools.values(), *added))
    book.cache[with_choices] = toolbox, extended
    return extended


async def _go(arguments: dict[str, Any], context: ToolContext) -> str:
    return "Done."


def in_phase(request: Request, book: Rulebook, place: int) -> Request:
    """The request with only the tools that the phase offers."""
    phase = book.phase(place)
    chosen = {move.tool: move.choice for move in reversed(phase.next) if move.choice}
    offered: Sequence[ToolSchema] = tuple(
        evolve(each, description=chosen[each.name])
        if chosen.get(each.name, each.description) != each.description
        else each
        for each in request.tools
        if book.offers(place, each.name)
    )
    places = range(len(book.phases))
    known = tuple(x for x in request.tools if any(book.offers(at, x.name) for at in places))
    must_call = bool(offered) and not phase.may_finish
    return evolve(request, tools=offered, all_tools=known, must_call=must_call)
