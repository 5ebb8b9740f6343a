import functools

import pytest

from fsm_agent.tools import builtin_tools
from tests.tools.calls import use


@pytest.fixture
def root(tmp_path):
    """A small project, beside a file that no tool may reach."""
    (tmp_path / "project/docs").mkdir(parents=True)
    (tmp_path / "project/docs/guide.md").write_text("one\ntwo\nthree\n")
    (tmp_path / "project-private").mkdir()
    (tmp_path / "project-private/diary.txt").write_text("hidden two\n")
    return tmp_path / "project"


@pytest.fixture
def run(root):
    return functools.partial(use, builtin_tools(root=root))
