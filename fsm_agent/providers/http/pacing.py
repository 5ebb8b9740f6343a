"""Works out from recent requests how fast a provider will serve, and how to find out if it is more.

The constants were chosen by simulating fixed windows, token buckets and limits on concurrency.
"""

import itertools
import math
from collections.abc import Iterable
from typing import Self

from attrs import define

MARGIN = 0.9  # the share of the measured rate at which requests begin again
LATENESS_SECONDS = 0.005  # a timer that is this late does not lower the rate


@define
class Attempt:
    """When a request began and ended, and whether it got a 429."""

    start: float = math.inf
    end: float = math.inf
    refused: bool = False


@define
class Pacing:
    """A rate, and perhaps a limit on requests in flight. Both rise with each request sent."""

    since: float
    rate: float  # requests a second, at first
    sample: int  # how many requests that was measured on
    slope: float  # what is added to the rate, as a share of it, for each `sample` requests
    peak: int = 0  # the most that were being served at once
    capped: bool = False  # whether `peak` is taken to be the limit
    _sent: int = 0
    _due: float = 0

    @classmethod
    def measured(
        cls, history: Iterable[Attempt], start: float, end: float, last: Self | None
    ) -> Self:
        """The pacing after a pause from `start` to `end`, from as long a time before it."""
        refused_at = last._current_rate() if last else math.inf
        seconds = max(end - start, 4 / refused_at, LATENESS_SECONDS)
        since = start - seconds
        served = [a for a in history if not a.refused and a.end > since and a.start < end]
        if not served:  # nothing is known, and it may have been an outage, so speed up at once
            return cls(end, rate=20, sample=5, slope=2)
        count = max(sum(each.start > since for each in served), 1)
        steps = sorted(step for each in served for step in ((each.start, 1), (each.end, -1)))
        peak = max(itertools.accumulate(change for _, change in steps))
        # A limit on concurrency refuses only at the peak, which is then about the same each time.
        at_peak = sum(each.start <= start < each.end for each in served) >= peak
        rate = min(count / seconds, refused_at)
        return cls(
            end,
            rate=max(rate * MARGIN, 1 / max(end - start, 1)),
            sample=count,
            # The limit lies between the two rates. The wider the gap, the faster the rise.
            slope=0.6 * (1 - rate / refused_at) if last else 2,
            peak=peak,
            capped=at_peak and last is not None and 0 < peak <= last.peak * 1.1,
        )

    def delay(self, now: float, in_flight: int) -> float:
        if self.capped and in_flight + 1 > self.peak * self._growth():
            return math.inf
        return self._due - now

    def count(self, now: float) -> None:
        """Note that a request has been sent."""
        self._due = max(self._due, now - LATENESS_SECONDS) + 1 / self._current_rate()
        self._sent += 1

    def is_fresh(self) -> bool:
        """Whether so few have been sent since the pause that a refusal is unlikely."""
        return self._sent <= self.sample / 2 + 1

    def _current_rate(self) -> float:
        return self.rate * (self._growth() + self.slope * self._sent / self.sample)

    def _growth(self) -> float:
        """A factor that stays near 1, as a 429 costs a pause, then soars in case the limit rose."""
        return 1 + (self._sent / (8 * max(self.sample, 8))) ** 5
