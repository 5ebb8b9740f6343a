"""The benchmarks' harness runs, and its ratios point the right way. Speed is not asserted."""

import sys

import pytest

from tests.benchmarks.peers import measure, ratios
from tests.benchmarks.server import mock_url


@pytest.mark.parametrize("target", ["plain", "httpx"])
def test_a_driver_does_all_the_work_of_a_case(target):
    with mock_url() as url:
        assert measure(sys.executable, target, "t50", url)["t50 ms/turn"] > 0


def test_the_ratios_are_to_the_own_floor_and_the_best_peer():
    figures = {"plain": 3, "httpx": 2, "aiohttp": 1, "agno": 12, "langchain": 9}
    assert dict(ratios({name: {"t50": value} for name, value in figures.items()})) == {
        "plain / its floor": {"t50": 1.5},
        "best peer / plain": {"t50": 3},
    }
