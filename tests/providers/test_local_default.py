"""The command line on the real default model, which is downloaded if it is not in the cache."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests import needs

PAGES = (
    "approval budgets cli configuration diagrams events hooks journal kestrel local-model "
    "loop-detection machine mcp policies providers replay tools verification"
)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_default_model_lists_the_files(tmp_path):
    needs.module("torch")
    names = [f"{page}.md" for page in PAGES.split()]
    (tmp_path / "docs" / "examples").mkdir(parents=True)
    for name in names:
        (tmp_path / "docs" / name).write_text("# A page\n")
    command = Path(sys.executable).with_name("fsm-agent")
    done = subprocess.run(
        [command, "run", "--json", "List the files in docs/"],
        cwd=tmp_path,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "of memory" in done.stderr
    result = json.loads(done.stdout)
    assert result["stop_reason"] == "completed"
    assert "ExecutingTools" in result["path"]
    assert [name for name in names if name not in result["text"]] == []
