import pytest

from tests import needs
from tests.rules.shop import Shop


@pytest.fixture
def shop():
    needs.module("cel_expr_python")
    return Shop()
