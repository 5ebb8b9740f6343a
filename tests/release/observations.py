"""What a release makes of a saved file, as plain data, seen through the public surface alone.

The generator stores what the release gave, and the tests compare today's code with that.
"""

import asyncio
import gzip
import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import attrs
import httpx

from fsm_agent import Agent, Image, ToolContext, ToolResult, Usage, replay, tool
from fsm_agent.testing import ScriptedModel, run_virtual

SAVED = Path(__file__).with_name("format-1")
PICTURE = Image("data:image/gif;base64,R0lGODlhAQABAAAAACw=")
USAGE = Usage(100, 20, 10)
KEY_VARIABLE = {"SHOP_KEY": "key-from-the-variable"}


@dataclass
class Verdict:
    service: str
    healthy: bool = True


def tools(ran=None):
    """The tools of every saved run. Each notes its call in `ran`."""

    def noted(text):
        if ran is not None:
            ran.append(text)
        return text

    @tool(idempotent=True, cosmetic=["reason"])
    async def read(path: str, lines: int = 1, reason: str | None = None) -> str:
        return noted(f"read {path}") + " and so on" * (lines - 1)

    async def edit(path: str = "app.py") -> str:
        return noted(f"edited {path}")

    @tool(sequential=True)
    async def run_tests(passing: bool = True) -> ToolResult:
        return ToolResult(noted("3 passed" if passing else "1 failed"), is_error=not passing)

    @tool(approval=True)
    async def deploy(service: str, region: str = "eu") -> str:
        return noted(f"{service} is live in {region}")

    @tool(waits=True, exempt=True)
    async def wait(seconds: float, context: ToolContext) -> str:
        context.progress("waiting")
        await asyncio.sleep(seconds)
        return noted("waited")

    async def screenshot() -> ToolResult:
        return ToolResult(noted("Die Tür 🚪"), images=[PICTURE])

    helper = ScriptedModel(["The helper's answer."], repeat=True, usage=USAGE)
    return [read, edit, run_tests, deploy, wait, screenshot, Agent(helper).as_tool()]


class Gate:
    """Hooks that act on certain arguments."""

    async def before_tool_execution(self, context):
        match context.arguments:
            case {"path": "old.py"}:
                context.arguments = {"path": "new.py"}
            case {"path": "link.py"}:
                context.arguments = {"path": "/etc/link.py"}
            case {"service": "web"}:
                context.arguments = {"service": "web", "region": "us"}
            case {"path": "secret"}:
                context.deny("Not that one")
            case {"path": "cached"}:
                context.respond("From the cache")
            case {"path": "trap"}:
                raise RuntimeError("The gate broke")

    async def after_tool_execution(self, context):
        if context.call.arguments == {"path": "keys"}:
            context.replace("[hidden]")

    async def after_model_response(self, context):
        if context.message.content == "Stop here.":
            context.stop("Seen enough")
        elif context.message.content == "Break the hook.":
            raise RuntimeError("The hook broke")


def content_of(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def result_data(result):
    return result.to_dict() | {"journal": None, "output": repr(result.output)}


def replayed(path):
    """The report and the result of a replay, which raises if it diverges."""
    (only,) = replay(path)
    return {"report": only.to_dict() | {"file": None}, "result": result_data(only.result)}


def resumed(data, path, *, typed=False):
    """Resume a copy of a journal to its end, approving every call. Gives what ran and was seen."""
    path.write_bytes(data)
    ran, model = [], ScriptedModel(['{"service": "resumed"}'], repeat=True, usage=USAGE)
    agent = Agent(model, tools=tools(ran), hooks=[Gate()], output=Verdict if typed else None)

    async def finish():
        result = await agent.resume(path)
        while result.pending:
            result = await agent.resume(path, approve=[each.id for each in result.pending])
        return result

    result = run_virtual(finish())
    assert replay(path).result.messages == result.messages
    seen = [len(request.messages) for request in model.requests]
    return {"result": result_data(result), "ran": sorted(ran), "messages_seen": seen}


def resumed_after_each_step(data, path, *, typed=False):
    """One line for each step at which the run could have crashed."""
    lines, found = data.splitlines(keepends=True), []
    for count in range(1, len(lines)):
        outcome = resumed(b"".join(lines[:count]), path, typed=typed)
        result = outcome["result"]
        roles = "".join(
            "!" if each.get("fsm_agent", {}).get("is_error") else each["role"][0]
            for each in result["messages"]
        )
        tokens = result["usage"]["input_tokens"] + result["usage"]["output_tokens"]
        found.append(
            f"{result['stop_reason']}, {result['iterations']} turns, {tokens} tokens, {roles}, "
            f"saw {outcome['messages_seen']}, ran {outcome['ran']}"
        )
    return found


def continued(history):
    """What a model is sent when a run goes on from saved messages."""
    model = ScriptedModel(["Done"])
    result = Agent(model).run_sync("Go on", history=history)
    seen = [attrs.asdict(each) for each in model.requests[0].messages]
    return json.loads(json.dumps({"seen": seen, "messages": result.to_dict()["messages"]}))


def configured(path, journal):
    """What the agent of a configuration sends and records, in a run against a mock."""
    requests = []

    def respond(request):
        requests.append(request)
        asked = {"index": 0, "id": "a", "function": {"name": "nap", "arguments": "{}"}}
        delta = {"content": "Done"} if requests[1:] else {"tool_calls": [asked]}
        chunk = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]})
        body = f"data: {chunk}\n\ndata: [DONE]\n\n"
        return httpx.Response(200, text=body, headers={"content-type": "text/event-stream"})

    with warnings.catch_warnings(action="error"):  # an unknown key is a warning
        client = httpx.AsyncClient(transport=httpx.MockTransport(respond))
        agent = Agent.from_config(path, http_client=client, approve=lambda _: True)
    result = agent.run_sync("Go", journal=journal)
    opening = json.loads(journal.read_bytes().splitlines()[0])
    body = json.loads(requests[0].content)
    return {
        "url": str(requests[0].url),
        "headers": {name: requests[0].headers.get(name) for name in ("authorization", "x-team")},
        "body": body | {"tools": [each["function"]["name"] for each in body["tools"]]},
        "settings": opening["settings"],
        "has_its_own_spec": "has_runnable_calls" in opening["spec"],
        "stop_reason": result.stop_reason.value,
        "results": [each.content[:25] for each in result.messages if each.role == "tool"],
    }


def servers(path):
    """The MCP servers of a configuration. None is started."""
    import yaml

    from fsm_agent.integrations.mcp import MCPServer

    with warnings.catch_warnings(action="error"):
        Agent.from_config(path)
        data = yaml.safe_load(path.read_bytes())
        entries = data["mcpServers"] | data["agent"]["mcp_servers"]
        made = [MCPServer.from_config(*each, approval=False) for each in entries.items()]
    keys = ("command", "args", "env", "cwd", "url", "headers", "approval", "allow", "timeout")
    found = {each.name: {key: getattr(each, key) for key in (*keys, "disabled")} for each in made}
    return json.loads(json.dumps(found, default=dict))
