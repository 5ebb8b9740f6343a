import pytest

from tests import needs


@pytest.fixture(params=["httpx", "aiohttp"])
def transport(request, monkeypatch):
    if request.param == "aiohttp":
        needs.module("httpx_aiohttp")
    monkeypatch.setenv("FSM_AGENT_TRANSPORT", request.param)
