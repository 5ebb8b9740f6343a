"""Serves the agent of support.py to a browser, over AG-UI.

    pip install ".[ag-ui,cel]" uvicorn
    python docs/examples/web_service.py

Then open http://127.0.0.1:8000. Conversations are kept in chats.db, in the working directory.
"""

import os
import secrets
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from support import agent, store

from fsm_agent.integrations import ag_ui


async def page(request: Request) -> Response:
    response = FileResponse(Path(__file__).with_suffix(".html"))
    if "visitor" not in request.cookies:
        response.set_cookie("visitor", secrets.token_urlsafe(), httponly=True, samesite="strict")
    return response


def authorize(request: Request, thread: str) -> ag_ui.Access | None:
    """Put your own sign-in here. In a real shop, a customer would not get `may_approve`."""
    visitor = request.cookies.get("visitor")
    return ag_ui.Access(f"{visitor!r}/{thread}", may_approve=True) if visitor else None


app = Starlette(
    routes=[Route("/", page), Route("/agent", ag_ui.App(agent, store, authorize=authorize))],
    middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
)

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", "8000")))
