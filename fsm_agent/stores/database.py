"""What the two databases share: jobs on threads, retries, and the writes that are still owed."""

import asyncio
import contextlib
import os
import secrets
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ClassVar, Protocol, TypeVar

from fsm_agent.errors import StoreError

T = TypeVar("T")

RETRY_SECONDS = 0.1


class FullError(StoreError):
    """The disk has no room."""


class OutageError(StoreError):
    """The database cannot be reached, or is locked. Trying again may help."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchall(self) -> list[Any]: ...


class Execute(Protocol):
    """Runs one statement, with a `?` for each value."""

    def __call__(self, statement: str, values: Sequence[object] = (), /) -> Cursor: ...


class Owed(Protocol):
    """A hold's last write, which could not be made when it was due."""

    def pay(self, database: "Database", sql: Execute, *, whole: bool = True) -> None: ...


class Database(ABC):
    """A job is a function of `Execute`. It may be run again after an outage."""

    BYTES: ClassVar[str]  # the type of such a column
    BEGIN_WRITING: ClassVar[str]
    BEGIN_READING: ClassVar[str]

    def __init__(self, place: str, threads: int, timeout: float) -> None:
        self.place, self.timeout = place, timeout  # the place holds no password
        self._threads, self._closed = threads, False
        self._begin()
        OPEN.add(self)

    def _begin(self) -> None:
        self.token = random_number()  # stands for this process in the conversations that it holds
        self.owed: dict[bytes, Owed] = {}  # by conversation
        self._workers = ThreadPoolExecutor(self._threads, "fsm-agent-store")
        self._lock, self._paying = threading.RLock(), False
        self._owing = threading.Lock()

    @abstractmethod
    def connected(self) -> contextlib.AbstractContextManager[Execute]:
        """A connection in autocommit mode. The driver's errors come out as `StoreError`."""

    def reach(self) -> None:  # noqa: B027
        """Raise at once if there is no server to talk to."""

    @abstractmethod
    def stand_for_token(self) -> None:
        """Have the lock which tells others that `token` is alive."""

    @abstractmethod
    def is_alive(self, sql: Execute, token: int) -> bool: ...

    @abstractmethod
    def tables(self, sql: Execute) -> set[str]:
        """The names of the tables that must not be there unless this is a store."""

    @abstractmethod
    def before_creating(self, sql: Execute) -> None:
        """Prepare for a transaction that makes the tables, which others may attempt too."""

    @abstractmethod
    def disconnect(self) -> None: ...

    @abstractmethod
    def after_fork(self) -> None:
        """In a child: give up the parent's lock and connections, without ending them."""

    @contextlib.contextmanager
    def transaction(self, sql: Execute, *, writes: bool = True) -> Iterator[None]:
        sql(self.BEGIN_WRITING if writes else self.BEGIN_READING)
        try:
            yield
            sql("COMMIT")
        except BaseException:
            with contextlib.suppress(Exception):  # the failure may have ended it already
                sql("ROLLBACK")
            raise

    def do(self, job: Callable[[Execute], T], deadline: float = 0) -> T:
        """Run a job on this thread. An outage is waited out until `deadline`."""
        while True:
            try:
                with self.connected() as sql:
                    return job(sql)
            except OutageError:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(RETRY_SECONDS)

    def submit(self, job: Callable[[Execute], T], *, patient: bool = True) -> Future[T]:
        try:
            return self._workers.submit(self.do, job, time.monotonic() + self.timeout * patient)
        except RuntimeError as error:
            self.check_open()
            raise self.error(f"the store cannot be used: {error}") from None

    async def run(self, job: Callable[[Execute], T]) -> T:
        return await asyncio.wrap_future(self.submit(job))

    def owe(self, key: bytes, write: Owed) -> None:
        """Go on trying a write in the background. Until it succeeds, the conversation is held."""
        with self._owing:
            self.owed[key] = write
            if not (self._paying or self._closed):
                with contextlib.suppress(RuntimeError):  # no thread: the next use of it pays
                    threading.Thread(target=self._keep_paying, daemon=True).start()
                    self._paying = True

    def pay(self, sql: Execute, key: bytes, *, whole: bool = True) -> None:
        """Make the write that is owed to a conversation, if there is one."""
        if (write := self.owed.get(key)) is not None:
            write.pay(self, sql, whole=whole)
            with self._owing:
                if self.owed.get(key) is write:
                    del self.owed[key]

    def close(self) -> None:
        if not self._closed:
            self._pay_all()
            self._closed = True
            self._workers.shutdown(wait=False)
            self.disconnect()

    def check_open(self) -> None:
        if self._closed:
            raise self.error("the store is closed")

    def error(self, cause: str, kind: type[StoreError] = StoreError) -> StoreError:
        return kind(f"{self.place}: {cause.rstrip('.')}.")

    def _keep_paying(self) -> None:
        while True:
            self._pay_all()
            with self._owing:
                if self._closed or not self.owed:
                    self._paying = False
                    return
            time.sleep(RETRY_SECONDS * 2)

    def _pay_all(self) -> None:
        for key in list(self.owed):
            try:
                self._pay_or_let_go(key)
            except OutageError:
                return
            except StoreError:
                continue

    def _pay_or_let_go(self, key: bytes) -> None:
        try:
            self.do(lambda sql: self.pay(sql, key))
        except (OutageError, FullError):
            raise
        except StoreError:  # the database refuses these steps, and must not keep the hold for that
            self.do(lambda sql: self.pay(sql, key, whole=False))


def random_number() -> int:
    return secrets.randbits(63)


OPEN = weakref.WeakSet[Database]()


def _after_fork() -> None:
    for each in list(OPEN):
        each.after_fork()
        each._begin()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
