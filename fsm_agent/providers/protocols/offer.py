"""What a request says of its system prompt and tools, which phases change between turns."""

from collections.abc import Mapping, Sequence
from typing import Literal

from attrs import define, field

from fsm_agent.conversation.messages import Message, ToolSchema
from fsm_agent.providers.dialects import Dialect
from fsm_agent.providers.model import Request
from fsm_agent.providers.options import ModelOptions
from fsm_agent.providers.protocols.values import Json, mapping

Mode = Literal["auto", "required", "none"]


@define
class Offer:
    """`tools` are declared. Of those, only the `allowed` may be called, if any are named.

    The `deferred` are hidden until a note adds them. `notes` are encoded entries of the history,
    by the number of messages that precede each. `left_out` names fields of `extra_body`.
    """

    prompts: Sequence[Message] = ()
    tools: Sequence[ToolSchema] = field(default=(), eq=False)
    mode: Mode = "auto"
    allowed: Sequence[str] = ()
    deferred: Sequence[str] = ()
    left_out: Sequence[str] = ()
    notes: Mapping[int, bytes] = field(factory=dict, eq=False)

    @property
    def prompt(self) -> str:
        return "\n\n".join(each.content for each in self.prompts if each.content.strip())


def in_phase(
    request: Request, prompts: Sequence[Message], dialect: Dialect, options: ModelOptions
) -> Offer:
    """The offer for a request that has `all_tools` or `must_call`."""
    offer, given = Offer(prompts, tuple(request.tools)), options.extra_body
    names = [tool.name for tool in request.tools]
    withheld = [tool for tool in request.all_tools if tool.name not in names]
    if request.must_call and names and dialect.forced_calls != "never":
        offer.mode = "required"
    if (
        dialect.allowed_tools
        and options.prompt_caching
        and not ("tool_choice" in given or given.get("tools"))
        and len(request.all_tools) <= (dialect.max_tools or len(request.all_tools))
        and is_declared(request)
    ):
        offer.tools, offer.allowed = request.all_tools, names if withheld else ()
        offer.mode = offer.mode if names else "none"
    elif dialect.needs_called_tools:
        called = {call.name for message in request.messages for call in message.tool_calls}
        offer.tools = [*request.tools, *(tool for tool in withheld if tool.name in called)]
        if offer.tools and not names and dialect.forced_calls != "never":
            offer.mode = "none"
    # A server refuses settings for tools that the request does not have.
    choice = mapping(given.get("tool_choice"))
    chosen = mapping(choice.get("function")).get("name") or choice.get("name")
    if not (names or given.get("tools")):
        offer.left_out = ("tool_choice", "parallel_tool_calls")
    elif any(tool.name == chosen for tool in withheld):
        offer.left_out = ("tool_choice",)
    return offer


def is_declared(request: Request) -> bool:
    """Whether `all_tools` has each tool on offer. A hook may have added or changed one."""
    known = {tool.name: tool for tool in request.all_tools}
    return bool(known) and all(known.get(tool.name) == tool for tool in request.tools)


def has_thinking_budget(fields: Json, dialect: Dialect) -> bool:
    """Whether a request's fields give Claude a number of tokens to think with."""
    reasoning = mapping(fields.get("reasoning"))  # a gateway turns these into a budget
    effort = reasoning.get("effort") or fields.get("reasoning_effort") or reasoning.get("enabled")
    return bool(
        mapping(fields.get("thinking")).get("type") == "enabled"
        or reasoning.get("max_tokens")
        or (dialect.thinking_budget and effort and effort != "none")
    )
