"""Works out how many connections the process's file descriptors allow."""

import errno
import math
import os
import sys
import time
from collections.abc import Callable, Iterator

SHARE = 0.75  # of the descriptors that the rest of the program leaves free
RECOUNT_SECONDS = 0.25


class Allowance:
    """The number of connections that may be open. `ours` counts those in use or idle."""

    def __init__(self, ours: Callable[[], int]) -> None:
        self._ours = ours
        self._others = 0  # the descriptors that the rest of the program holds
        self._size, self._counted = 1, -math.inf

    def size(self) -> int:
        if (now := time.monotonic()) - self._counted > RECOUNT_SECONDS:
            most = limit()
            try:
                held = len(os.listdir("/dev/fd"))
            except OSError as error:
                held = most if ran_out(error) else 0
            # Some of ours are not open yet or were closed by the server, so this gives only bounds.
            self._others = min(max(self._others, held - self._ours()), held)
            self._size, self._counted = max(int((most - self._others) * SHARE), 1), now
        return self._size


def ran_out(error: BaseException | None) -> bool:
    """Whether an error, or one that led to it, is that no file descriptor is left."""
    return any(each.errno in (errno.EMFILE, errno.ENFILE) for each in system_errors(error))


def system_errors(error: BaseException | None, depth: int = 10) -> Iterator[OSError]:
    """Those with an errno among an error and all that led to it, the outermost first."""
    if error is None or not depth:
        return
    if isinstance(error, OSError) and error.errno:
        yield error
    parts = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for each in (*parts, error.__cause__ or error.__context__):
        yield from system_errors(each, depth - 1)


def limit() -> int:
    """How many file descriptors the process may have."""
    if sys.platform == "win32":  # which has no such limit on sockets
        return sys.maxsize
    import resource

    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft
