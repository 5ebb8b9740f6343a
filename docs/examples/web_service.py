"""A web service that streams a run to a browser, and takes approval and steering over HTTP.

    pip install starlette uvicorn
    python docs/examples/web_service.py

Then open http://127.0.0.1:8000. It uses FSM_AGENT_MODEL, or a scripted model if that is not set.
A run's id is its only credential: put your own authentication in front before you serve others.
"""

import asyncio
import json
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import attrs
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from fsm_agent import Agent, ParsedCall, ToolCall, events, providers, tool
from fsm_agent.testing import ScriptedModel, call

APPROVAL_SECONDS = 600  # an unanswered question is then a denial
KEEP_SECONDS = 60  # how long a finished run can still be read


@tool(approval=True)
def deploy(service: str) -> str:
    """Deploy a service."""
    return f"{service} is live."


def stand_in(request: providers.Request) -> str | ToolCall:
    if not any(message.role == "tool" for message in request.messages):
        return call("deploy", service="api")
    return f"Done. The last thing I heard: {request.messages[-1].content}"


model = os.environ.get("FSM_AGENT_MODEL") or ScriptedModel([stand_in], repeat=True, delay=0.05)
agent = Agent(model, tools=[deploy])


class Job:
    """One run, its events so far, and the questions that await the browser."""

    def __init__(self, prompt: str) -> None:
        self.log: list[dict[str, Any]] = []
        self.grown = asyncio.Event()
        self.questions: dict[str, asyncio.Future[bool]] = {}
        self.run = agent.start(prompt, approve=self.ask, on_event=self.note)

    def add(self, kind: str, **fields: Any) -> None:
        self.log.append({"kind": kind, **fields})
        self.grown.set()

    def note(self, event: events.Event) -> None:
        match event:
            case events.TextDelta(text):
                self.add("text", text=text)
            case events.ReplyDropped():
                self.add("dropped")
            case events.StateChanged(target=state):
                self.add("state", state=state)
            case events.ToolFinished(made, result):
                self.add("tool", name=made.name, text=result.content)
            case events.RunFinished(result):
                self.add("end", reason=result.stop_reason, error=result.error)

    async def ask(self, pending: ParsedCall) -> bool | str:
        question = secrets.token_urlsafe(8)  # a model may use a call's id again
        self.questions[question] = asyncio.get_running_loop().create_future()
        self.add("approval", question=question, call=attrs.asdict(pending))
        try:
            return await asyncio.wait_for(self.questions[question], APPROVAL_SECONDS)
        except TimeoutError:
            return "Nobody answered."
        finally:
            del self.questions[question]

    async def stream(self, seen: int) -> AsyncIterator[str]:
        while seen < len(self.log) or not (self.log and self.log[-1]["kind"] == "end"):
            if seen >= len(self.log):
                self.grown.clear()
                await self.grown.wait()
                continue
            seen += 1
            yield f"id: {seen}\ndata: {json.dumps(self.log[seen - 1])}\n\n"


jobs: dict[str, Job] = {}
keepers: set[asyncio.Task[None]] = set()


async def keep(name: str) -> None:
    try:
        await jobs[name].run.result()
    except Exception as error:
        jobs[name].add("end", reason="error", error=str(error))
    await asyncio.sleep(KEEP_SECONDS)
    del jobs[name]


async def field(request: Request, name: str, kind: type) -> Any:
    # Another site cannot send this content type unasked.
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise HTTPException(415, "Send JSON.")
    try:
        value = (await request.json())[name]
    except (ValueError, LookupError, TypeError):
        value = None
    if not isinstance(value, kind) or (isinstance(value, str) and not value.strip()):
        raise HTTPException(400, f"The body needs {name!r}, a {kind.__name__}.")
    return value


def job_of(request: Request) -> Job:
    if (job := jobs.get(request.path_params["run"])) is None:
        raise HTTPException(404, "There is no such run.")
    return job


async def page(request: Request) -> Response:
    return FileResponse(Path(__file__).with_suffix(".html"))


async def start(request: Request) -> Response:
    name = secrets.token_urlsafe(16)
    jobs[name] = Job(await field(request, "prompt", str))
    keepers.add(task := asyncio.create_task(keep(name)))
    task.add_done_callback(keepers.discard)
    return JSONResponse({"run": name}, 201)


async def follow(request: Request) -> Response:
    last = request.headers.get("last-event-id", "")
    stream = job_of(request).stream(int(last) if last.isdecimal() else 0)
    return StreamingResponse(stream, media_type="text/event-stream")


async def steer(request: Request) -> Response:
    accepted = job_of(request).run.steer(await field(request, "text", str))
    return Response(status_code=204 if accepted else 409)


async def decide(request: Request) -> Response:
    approved = await field(request, "approve", bool)
    answer = job_of(request).questions.get(request.path_params["question"])
    if answer is None or answer.done():
        raise HTTPException(409, "That question is not open.")
    answer.set_result(approved)
    return Response(status_code=204)


async def cancel(request: Request) -> Response:
    job_of(request).run.cancel()
    return Response(status_code=204)


app = Starlette(
    routes=[
        Route("/", page),
        Route("/runs", start, methods=["POST"]),
        Route("/runs/{run}/events", follow),
        Route("/runs/{run}/steer", steer, methods=["POST"]),
        Route("/runs/{run}/questions/{question}", decide, methods=["POST"]),
        Route("/runs/{run}", cancel, methods=["DELETE"]),
    ],
    middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
)

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", "8000")))
