"""The four loops. As a program, runs each task named on standard input and prints its result.

An arm gets a prompt and tools, never the task. It returns its answer, its turns and how it ended.
Each imports its own library, because pydantic-ai's environment holds no other.
"""

import asyncio
import json
import os
import sys
import time

from tests.benchmarks.small_models import tasks
from tests.benchmarks.small_models.tasks import MAX_OUTPUT_TOKENS, SYSTEM, TEMPERATURE, TURNS

KEY = os.environ.get("BENCH_API_KEY") or "none"


def complete(url, **body):
    import httpx

    headers = {"authorization": f"Bearer {KEY}"}
    response = httpx.post(f"{url}/chat/completions", json=body, headers=headers, timeout=600)
    return response.raise_for_status().json()["choices"][0]["message"]


async def bare(url, model, prompt, tools):
    """Runs calls until there is an answer. It tells the model of a bad call, and no more."""
    import httpx

    by_name = {each.__name__: each for each in tools}
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": prompt}]
    body = {"model": model, "tools": [_declared(each) for each in tools], "messages": messages}
    body |= {"temperature": TEMPERATURE, "max_completion_tokens": MAX_OUTPUT_TOKENS}
    for turn in range(1, TURNS + 1):
        try:
            reply = complete(url, **body)
        except httpx.HTTPError:
            return "", turn - 1, "error"
        if not reply.get("tool_calls"):
            return reply.get("content") or "", turn, "completed"
        messages.append(reply)
        for call in reply["tool_calls"]:
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            try:
                result = await by_name[name](**json.loads(arguments))
            except (KeyError, TypeError, ValueError) as error:
                result = f"Error: unknown tool or bad arguments: {error}"
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return "", TURNS, "max_iterations"


def _declared(function):
    from fsm_agent import tool

    made = tool(function).schema
    fields = {"name": made.name, "description": made.description, "parameters": made.parameters}
    return {"type": "function", "function": fields}


async def pydantic_ai(url, model, prompt, tools):
    """With its retries raised, so that bad calls end a run no sooner than the turn limit."""
    from pydantic_ai import Agent, AgentRunError, RunUsage, UsageLimitExceeded, UsageLimits
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    agent = Agent(
        OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key=KEY)),
        instructions=SYSTEM,
        tools=tools,
        retries=TURNS,
        model_settings={"temperature": TEMPERATURE, "max_tokens": MAX_OUTPUT_TOKENS},
    )
    usage = RunUsage()
    try:
        result = await agent.run(prompt, usage=usage, usage_limits=UsageLimits(request_limit=TURNS))
    except UsageLimitExceeded:
        return "", usage.requests, "max_iterations"
    except AgentRunError:
        return "", usage.requests, "error"
    return result.output, usage.requests, "completed"


async def defaults(url, model, prompt, tools, **guards):
    from fsm_agent import Agent, Limits, ModelOptions

    result = await Agent(
        f"openai/{model}",
        base_url=url,
        api_key=KEY,
        system=SYSTEM,
        tools=tools,
        limits=Limits(iterations=TURNS, seconds=0),
        options=ModelOptions(temperature=TEMPERATURE, max_output_tokens=MAX_OUTPUT_TOKENS),
        **guards,
    ).run(prompt)
    # The other arms take an answer that the output limit cut, too.
    answered = result.stop_reason in ("completed", "output_truncated")
    return result.text if answered else "", result.iterations, str(result.stop_reason)


async def phases(url, model, prompt, tools):
    plan = phases_for(tasks.asked_for(prompt, tools))
    failed = 'text.startsWith("Error")'
    return await defaults(url, model, prompt, tools, phases=plan, failed_when=failed)


def phases_for(order):
    """One tool at a time, up to `$finish`. After a failure: any tool, or an answer."""
    plan = {}
    for name, following in zip(order, [*order[1:], "$finish"], strict=True):
        onward = {"after": name, "to": following}
        failed = {"after_failure": name, "to": f"{name}_failed"}
        plan[name] = {"tools": [name], "may_finish": False, "next": [onward, failed]}
        plan[f"{name}_failed"] = {"next": [onward]}
    return plan


ARMS = {"bare": bare, "pydantic-ai": pydantic_ai, "defaults": defaults, "phases": phases}


async def attempt(arm, url, model, task):
    world, began = tasks.World(task), time.monotonic()
    answer, turns, ended = await ARMS[arm](url, model, task.prompt, world.tools)
    return {
        "model": model,
        "arm": arm,
        "task": task.name,
        "finished": world.is_finished(answer),
        "ended": ended,
        "turns": turns,
        "seconds": round(time.monotonic() - began, 1),
        "calls": [" ".join(call) for call in world.calls],
        "answer": answer,
    }


if __name__ == "__main__":
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            row = runner.run(attempt(*sys.argv[1:], tasks.BY_NAME[line.strip()]))
            print(json.dumps(row), flush=True)
