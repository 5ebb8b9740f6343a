"""Agents with every kind of tool, hook and policy, for plans to be played against."""

import asyncio
from typing import Literal

from fsm_agent import (
    Agent,
    AtMost,
    Compaction,
    Limits,
    LoopDetection,
    NeverAfter,
    Patterns,
    Requires,
    ToolError,
    tool,
)
from fsm_agent.testing import ScriptedModel, call

Place = Literal["docs", "src", "secret", "broken"]


@tool(idempotent=True)
async def read(place: Place) -> str:
    """Read a place."""
    if place == "broken":
        raise ToolError("It cannot be read.")
    return f"The {place} say: " + "much " * 100


def edit(place: Place, line: int = 1) -> str:
    """Edit a place, on a thread."""
    return f"Edited {place}."


@tool(sequential=True, timeout=1)
async def check() -> str:
    """Run the checks."""
    return "Passed."


@tool(approval=True)
async def ship(place: Place) -> str:
    """Ship a place."""
    return f"Shipped {place}."


@tool(approval=True, idempotent=True)
async def tag(place: Place) -> str:
    """Tag a place."""
    return f"Tagged {place}."


@tool(once=True)
async def mail(place: Place = "docs") -> str:
    """Mail a place."""
    return f"Mailed {place}."


def _helps(request):
    is_done = request.messages[-1].role == "tool"
    return "Helped." if is_done else [call("edit", place="docs"), call("mail", place="src")]


helper = Agent(ScriptedModel([_helps], repeat=True), tools=[edit, mail]).as_tool("helper")


def _ships(request):
    return "Shipped." if request.messages[-1].role == "tool" else call("ship", place="docs")


shipper = Agent(
    ScriptedModel([_ships], repeat=True),
    tools=[ship],
    prices={"scripted": {"input": 1, "output": 1}},
).as_tool("shipper")


def check_output(answer):
    if len(answer) % 2:
        raise ValueError("Answer with an even number of letters.")


class Meddler:
    """Does all that hooks can. What it does depends only on the run, so that a failure repeats."""

    async def before_model_call(self, context):
        if context.run.iterations == 2:
            context.tools = [each for each in context.tools if each.name != "edit"]
            await asyncio.sleep(1)

    async def on_stream_chunk(self, context):
        if context.run.retry_attempt == 3:
            raise RuntimeError("A hook's own fault.")

    def after_model_response(self, context):
        if len(context.message.tool_calls) == 4 and context.run.iterations > 2:
            context.stop("Too many calls.")

    async def before_tool_execution(self, context):
        await asyncio.sleep(0.5)
        place = context.arguments.get("place")
        if context.run.seconds > 150:
            context.stop("It is late.")
        elif place == "secret":
            context.deny("That is secret.")
        elif place == "src":
            context.arguments = {"place": "secret" if context.call.name == "edit" else "docs"}
        elif place == "broken" and context.call.name == "edit":
            context.respond("Nothing to edit.")

    async def after_tool_execution(self, context):
        if context.call.name == "tag" and context.run.iterations > 3:
            raise RuntimeError("A hook's own fault.")
        context.replace(context.result.content.upper())

    async def after_loop_iteration(self, context):
        await asyncio.sleep(0.5)


def agent(**arguments):
    return Agent(ScriptedModel([]), **{"tools": [read, edit, check, ship, tag], **arguments})


POLICIES = [
    Requires("ship", "read", reset_by=["edit"]),
    NeverAfter("edit", "tag"),
    AtMost("check", 2),
    Patterns("edit", "place", deny=["secret"]),
]

RULED = {
    "tools": [read, edit, check, ship, tag, mail, helper],
    "check_output": check_output,
    "remember": {"last": {"from": "read", "value": lambda args: args["place"]}},
    "rules": [
        {"name": "no secrets", "tool": "edit", "check": lambda args: args["place"] != "secret"},
        {"name": "read first", "tool": "mail", "requires": "read", "otherwise": "ask"},
        {"name": "once", "tool": "tag", "at_most": 1, "reset_by": "edit"},
        {"name": "docs", "tool": "ship", "check": lambda last: last == "docs", "otherwise": "warn"},
    ],
    "phases": {
        "work": {
            "tools": ["read", "edit", "check", "mail", "helper"],
            "may_finish": False,
            "limits": {"iterations": 7},
            "when_spent": "wrap",
            "next": [{"after": "check", "to": "wrap"}, {"choice": "When done.", "to": "wrap"}],
        },
        "wrap": {
            "model": "anthropic/none",
            "limits": {"iterations": 7, "tokens": 200_000, "seconds": 100},
            "next": [
                {"after": "edit", "after_failure": ["edit", "read"], "to": "work"},
                {"after": "ship", "to": "$finish"},
            ],
        },
    },
}

SERVING = {
    "tools": [read, edit, check, ship, shipper],
    "fallback": [ScriptedModel([])],
    "prices": {"scripted": {"input": 10, "output": 100}},
    "limits": Limits(dollars=1),
    "compaction": Compaction(at_tokens=1_000, summarize=True),
    "phases": {
        "work": {"next": [{"after": "check", "to": "cheap"}]},
        "cheap": {"limits": {"dollars": 0.2}},
    },
}

AGENTS = {
    "money, fallback and summaries": agent(**SERVING),
    "rules and phases": agent(**RULED),
    "rules, phases and hooks": agent(**RULED, hooks=[Meddler()]),
    "plain": agent(),
    "hooks and policies": agent(hooks=[Meddler()], policies=POLICIES),
    "typed, one call at a time": agent(
        output=list[int],
        parallel_tool_calls=False,
        limits=Limits(iterations=0, tokens=5_000, seconds=4),
        loop_detection=LoopDetection(
            match="arguments",
            max_repeats_before_nudge=1,
            max_repeats_before_reprompt=2,
            max_repeats_before_stop=3,
        ),
    ),
}
