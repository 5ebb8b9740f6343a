"""How servers and models differ in the requests that they accept.

A dialect starts as that of the provider's preset. `FAMILIES` changes it by the model's name, and
`REMEDIES` by what the server says when it refuses a request.
"""

import re
from collections.abc import Mapping
from typing import Any, Literal

from attrs import evolve, frozen

Changes = Mapping[str, Any]  # new values for fields of a Dialect


@frozen(kw_only=True, cache_hash=True)
class Dialect:
    """What a server demands of a request, beyond its protocol."""

    id_pattern: str = r"(?s).+"  # a call id that does not match is replaced on the wire
    unique_ids: bool = False  # across the whole history, not only within a reply
    max_tools: int | None = None
    tool_images: bool = True  # if not, a note stands in for each
    cached_models: str = ""  # a pattern for the models that need a top-level cache_control
    cuts_prompts: bool = False  # a prompt that is too long is shortened, with no error
    # Thinking that was signed for a prompt which has since changed: send it, ask the server to
    # drop it, or leave it out.
    stale_thinking: Literal["send", "server_drops", "omit"] = "send"
    alternates: bool = False  # after one system prompt, user and assistant must take turns
    system_role: bool = True  # if not, and it `alternates`, the prompt opens the first message

    # Phases
    forced_calls: Literal["always", "without_budget", "never"] = "always"  # a budget for thinking
    single_calls: bool = True  # a demand for the only tool on offer may ask for just one call
    needs_called_tools: bool = False  # every tool that the history calls must be declared
    allowed_tools: bool = False  # tool_choice can narrow a fixed list of tools
    tool_changes: bool = False  # system messages in the history can add and remove tools

    # Chat Completions
    limit_field: str = "max_tokens"
    asks_for_usage: bool = True
    nests_effort: bool = False
    keeps_reasoning: bool = False  # it is sent back with replies that have no calls, too
    needs_reasoning: bool = False  # every reply must have the field, if only an empty one
    needs_signature: bool = False  # on the first call of every turn
    needs_reply_after_tools: bool = False  # before the next user message
    has_responses: bool = False  # the server is expected to speak Responses as well
    needs_responses: Literal["never", "tools_and_effort", "tools", "always"] = "never"

    # Responses
    item_ids: bool = True
    converts_extra_body: bool = False  # which was written for Chat Completions

    # Anthropic Messages
    thinking_budget: bool = False  # thinking takes a number of tokens, not an effort
    thinking_off: str | None = "disabled"  # the type for the effort "none"; None sends nothing
    body_version: str | None = None  # Vertex takes the version in the body, the model in the URL

    def moves_to_responses(self, effort: object, has_tools: bool) -> bool:
        """Whether a request for Chat Completions must go to Responses instead."""
        refused = has_tools and effort != "none"
        needs = {"always": True, "tools": refused, "tools_and_effort": refused and bool(effort)}
        return self.has_responses and needs.get(self.needs_responses, False)


# A pattern for the name, the first version that a row holds for, and its changes. Later rows win.
FAMILIES: tuple[tuple[str, tuple[int, int], Changes], ...] = (
    ("gpt-", (5, 4), {"needs_responses": "tools_and_effort"}),
    ("gpt-", (5, 6), {"needs_responses": "tools"}),
    (r"^openai\.gpt-", (5, 4), {"needs_responses": "always"}),  # as Bedrock names them
    ("claude-", (3, 0), {"thinking_budget": True}),
    ("claude-", (4, 6), {"thinking_budget": False}),
    ("claude-", (5, 1), {"stale_thinking": "server_drops"}),
    ("claude-", (0, 0), {"forced_calls": "without_budget"}),
    ("claude-(fable|mythos)", (0, 0), {"thinking_off": None, "forced_calls": "never"}),
    ("claude-opus", (5, 5), {"thinking_off": None, "forced_calls": "never"}),
    ("claude-sonnet", (5, 5), {"thinking_off": "between_tools", "forced_calls": "never"}),
    ("claude-(opus|fable|mythos)", (4, 8), {"tool_changes": True}),
    ("claude-", (5, 5), {"tool_changes": True}),
    ("deepseek-(reasoner|r1|v[4-9]|flash|pro)", (0, 0), {"forced_calls": "never"}),
    ("deepseek-(v|chat|reasoner|flash|pro)", (0, 0), {"keeps_reasoning": True}),
)

# A date is no minor version, and Azure's gpt-35 is 3.5.
_VERSION = re.compile(
    r"gpt-([12]?\d)(?!\d)(?:\.(\d+))?|claude-(?:[a-z]+-)?(\d\d?)(?!\d)(?:[-.](\d\d?)\b)?"
)


def for_model(dialect: Dialect, model: str) -> Dialect:
    """The dialect with the changes that the model's name calls for."""
    name = model.lower()
    found = _VERSION.search(name)
    version = (int(found[1] or found[3]), int(found[2] or found[4] or 0)) if found else (0, 0)
    for pattern, since, changes in FAMILIES:
        if version >= since and re.search(pattern, name):
            dialect = evolve(dialect, **changes)
    return dialect


@frozen(eq=False)
class Remedy:
    """A change of dialect that answers a refusal. `words` is a pattern for the error's text."""

    words: str
    changes: Changes
    warning: str = ""  # for the log, where the change costs the user something

    def answers(self, error: str) -> bool:
        return bool(re.search(self.words, error, re.IGNORECASE))


# They are tried in order. One that would not change the request is skipped.
REMEDIES = (
    Remedy(
        r"(must|should|to|not) (strictly )?alternate|alternating (\w+ )?(roles|user|messages|turns)"
        r"|(successive|consecutive) (\W?\w+\W? ){0,3}(messages|roles|turns)"
        r"|(unexpected|expected last) role|roles? \S+ (cannot|can't|must not) follow"
        r"|system message must be (at the beginning|the first)"
        r"|(first|start with a|begin with a) (\S+ ){0,5}\W?user\W? (role|message|turn)"
        r"|only user and assistant roles|system (role|messages?) (is |are )?not supported",
        {"alternates": True},
    ),
    Remedy(
        r"system (role|messages?) (is |are )?not supported|only user and assistant roles"
        r"|roles must alternate user/assistant",
        {"alternates": True, "system_role": False},
    ),
    Remedy(
        r"tools .{0,200}/chat/completions.{0,80}/responses"
        r"|function tools with reasoning_effort are not supported",
        {"has_responses": True, "needs_responses": "tools"},
    ),
    Remedy(
        r"bound to a different conversation|block_binding|thinking-binding-controls"
        r"|reasoning input is not enabled"
        # Another model's, from the same address.
        r"|invalid\W+signature\W+in\W+thinking|(corrupted|invalid) thought.signature"
        r"|thought.signature is (not |in)valid|encrypted.content.{0,200}(verified|decrypted)"
        r"|reasoning.{0,40}not (supported|compatible) (with|by|for) (this|the current) model",
        {"stale_thinking": "omit"},
    ),
    Remedy(r"thinking.{0,40}(disabled|between_tools)", {"thinking_off": None}),
    Remedy(r"reasoning_content.{0,80}must be passed back", {"needs_reasoning": True}),
    Remedy(r"(?<![\w.])cache_control: extra inputs", {"cached_models": ""}),
    Remedy(r"item (with id )?\S+ (was )?not found", {"item_ids": False}),
    Remedy(
        r"unknown variant\W+(image_url|input_image|image)\b|image_url is only supported"
        r"|(not|n't|no endpoints found that) support (images?|vision|multi-?modal)\b"
        r"(?! (format|type|size|url))"
        r"|(image|vision)(s|_url| inputs?| content)?\W+(is |are )?not (supported|enabled)"
        r"|not a (multi-?modal|vision) model|at most 0 image|content must be a string",
        {"tool_images": False},
        "takes no images, so it gets a note in place of each image from a tool.",
    ),
    Remedy(  # a gateway that has only Chat Completions
        r"\(HTTP (30\d|40[345]|501)|not implemented"
        r"|where an event stream was due|answered in Chat Completions"
        r"|(/responses|responses api|\b(endpoint|route|path|url|operation|messages)\b)"
        r".*\(HTTP (400|422)",
        {"has_responses": False},
    ),
)

_CHOICE = r"tool.?choice|forced? (tool|function)|function.?calling.?(config|mode)"
# For a request under phases, these come first.
PHASE_REMEDIES = (
    Remedy(rf"allowed_tools|{_CHOICE}", {"allowed_tools": False}),
    Remedy(
        r"tool_(addition|removal|reference)|defer_loading|mid-conversation|role\W+system",
        {"tool_changes": False},
    ),
    Remedy(r"parallel_tool_calls", {"single_calls": False}),
    Remedy(_CHOICE, {"forced_calls": "never"}),
    Remedy(r"toolConfig field must be defined|without\W+tools\b", {"needs_called_tools": True}),
)
# And these last, since a refusal need not name its cause.
PHASE_GUESSES = tuple(Remedy(r"\(HTTP 4(?!0[12]|29)", each.changes) for each in PHASE_REMEDIES)
