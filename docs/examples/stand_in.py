"""Scripted models, so that the examples need no key. The first has an outage on "outage"."""

import re

from fsm_agent import ToolCall
from fsm_agent.providers import ModelError, Request
from fsm_agent.testing import ScriptedModel, call


def reply(request: Request) -> str | ToolCall:
    last = request.messages[-1]
    numbers = re.findall(r"\d{1,9}(?:\.\d+)?", last.content)
    if last.role == "tool":
        return "I could not refund that." if last.is_error else f"Done. {last.content}"
    if len(numbers) == 2:
        return call("refund", amount=float(numbers[0]), order=int(float(numbers[1])))
    return "I can pay back an order. Tell me how much and which, as in: Refund 250 of order 12."


def unsteady(request: Request) -> str | ToolCall | ModelError:
    return (
        ModelError("Out of service.")
        if "outage" in request.messages[-1].content
        else reply(request)
    )


FIRST = ScriptedModel([unsteady], repeat=True, delay=0.08)
SPARE = ScriptedModel([reply], repeat=True, delay=0.08)
