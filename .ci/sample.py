"""A pytest plugin that keeps a second run of the suite short.

With --save-times it notes how long each test took. With --sample-by it reads those notes, and runs:

- the tests of the manual, and each test whose code asks for something that a bare clone may lack;
- the quickest test of each file, and any test that was not timed;
- of the rest, the quickest, until their times add up to BUDGET_SECONDS.

Every file is still imported, and a slow test still skips.
"""

import inspect
import json
import re
from collections import Counter
from pathlib import Path

import pytest

BUDGET_SECONDS = 120
ASKS = re.compile(r"needs\.(module|program|shared|variable|lacking)|importorskip")

times = Counter()


def pytest_addoption(parser):
    parser.addoption("--save-times", type=Path, help="write each test's seconds to this file")
    parser.addoption(
        "--sample-by", type=Path, help="run a sample, chosen by the times in this file"
    )


def pytest_runtest_logreport(report):
    times[report.nodeid] += report.duration


def pytest_sessionfinish(session):
    path = session.config.getoption("--save-times")
    if path and not hasattr(session.config, "workerinput"):  # xdist's workers see only their share
        path.write_text(json.dumps(times))


def always_runs(item):
    return (
        item.nodeid.startswith("tests/docs/")
        or item.get_closest_marker("slow")
        or ASKS.search(inspect.getsource(item.function))
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if not (path := config.getoption("--sample-by")):
        return
    known = json.loads(path.read_text())
    timed = [item for item in items if item.nodeid in known]
    spent, files, left_out = 0, set(), set()
    for item in sorted(timed, key=lambda item: known[item.nodeid]):
        spent += known[item.nodeid]
        if spent > BUDGET_SECONDS and item.path in files and not always_runs(item):
            left_out.add(item)
        files.add(item.path)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
