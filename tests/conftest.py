import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from fsm_agent.providers.presets import KEY_VARIABLES
from tests import needs

# A shell's background job ignores Ctrl+C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes")
    parser.addoption("--full-size", action="store_true", help="run the load tests at full size")


def pytest_collection_modifyitems(config, items):
    if not (needs.IN_CI or config.getoption("--slow")):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="takes minutes: pass --slow"))


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path_factory):
    """Keep the developer's keys, configuration and journals out of every test."""
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_BASE_URL")) or name in (
            *KEY_VARIABLES,
            "FSM_AGENT_MODEL",
            "FSM_AGENT_CONFIG",
        ):
            monkeypatch.delenv(name)
    home = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))


@pytest.fixture(params=["httpx", "aiohttp"])
def transport(request, monkeypatch):
    """Run the test under each transport, with no proxy."""
    if request.param == "aiohttp":
        needs.module("httpx_aiohttp")
    monkeypatch.setenv("FSM_AGENT_TRANSPORT", request.param)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return request.param
