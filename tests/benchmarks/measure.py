"""Measures this process's CPU for one driver and one case, and prints it as JSON.

    python measure.py DRIVER CASE URL

peers.py runs this with the Python of the driver's environment. A first run warms the driver up, and
each measured one must deliver all of its text and make all of its calls.
"""

import asyncio
import importlib
import json
import resource
import statistics
import sys
import time
from typing import NamedTuple


class Case(NamedTuple):
    model: str  # which tells the server what to send
    runs: int  # at once
    chunks: int
    calls: int
    unit: str
    scale: float  # from seconds to the unit
    repeats: int


CASES = {
    "t50": Case("loop:50", 1, 1_000, 49, "ms/turn", 1e3 / 50, 5),
    "t500": Case("loop:500", 1, 10_000, 499, "ms/turn", 1e3 / 500, 1),
    "burst": Case("long:20000", 1, 20_000, 0, "us/chunk", 1e6 / 20_000, 3),
    "paced": Case("paced:1000", 1, 1_000, 0, "us/chunk", 1e6 / 1_000, 1),
    "many": Case("loop:10", 200, 40_000, 1_800, "s", 1, 1),
}
RESULT = "x" * 1024
CALLS = []


async def lookup(key: str) -> str:
    """Look up a key."""
    CALLS.append(key)
    return RESULT


async def cpu_seconds(driver, case):
    lengths = []
    CALLS.clear()
    start = time.process_time()
    runs = (driver.run(lambda text: lengths.append(len(text))) for _ in range(case.runs))
    await asyncio.gather(*runs)
    seconds = time.process_time() - start
    done = (sum(lengths) / len("word "), len(CALLS))
    assert done == (case.chunks, case.calls), f"(chunks, calls) are {done}"
    return seconds


async def main(name, case_name, url):
    make, case = importlib.import_module(f"drivers.{name}").Driver, CASES[case_name]
    await make(url, "loop:3", [lookup]).run(len)
    driver = make(url, case.model, [lookup])
    seconds = statistics.median([await cpu_seconds(driver, case) for _ in range(case.repeats)])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(json.dumps({"cpu": seconds * case.scale, "megabytes": megabytes}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
