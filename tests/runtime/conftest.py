import pytest

from tests.runtime.props import Bench


@pytest.fixture
def bench():
    return Bench()
