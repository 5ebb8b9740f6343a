import pytest

from fsm_agent.verification import searches, table_checks


@pytest.fixture
def only(monkeypatch):
    """Keeps only the searches of these names in a verification, which then misses no row."""

    def keep(*names):
        plan = searches.plan
        monkeypatch.setattr(searches, "plan", lambda *a: [s for s in plan(*a) if s.name in names])
        monkeypatch.setattr(table_checks, "not_taken", lambda *_: ())

    return keep
