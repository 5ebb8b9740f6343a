"""Where the CPU of a 50-turn and of a 500-turn run goes, by package, under cProfile.

python -m tests.benchmarks.shares
"""

import asyncio
import cProfile
import pstats
import re
from collections import Counter

from tests.benchmarks.own import agent_of
from tests.benchmarks.server import mock_url

_PACKAGE = re.compile(r"/(fsm_agent/\w+)|site-packages/(\w+)|/(asyncio)/")


async def shares(url, turns):
    agent, profile, seconds = agent_of(url, turns), cProfile.Profile(), Counter()
    await agent.run("go")
    with profile:
        for _ in range(500 // turns):
            await agent.run("go")
    for (file, _, name), (_, _, own, _, _) in pstats.Stats(profile).stats.items():
        found = _PACKAGE.search(file)
        rest = "sockets" if "socket" in name else "joining bytes" if "'join'" in name else "other"
        if "poll" not in name:  # which only waits
            seconds[found[found.lastindex] if found else rest] += own
    parts = (f"{name} {value / seconds.total():.0%}" for name, value in seconds.most_common(14))
    print(f"t{turns}:", ", ".join(parts))


if __name__ == "__main__":
    with mock_url() as url:
        for turns in (50, 500):
            asyncio.run(shares(url, turns))
