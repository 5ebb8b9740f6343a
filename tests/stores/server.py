"""A PostgreSQL server of the tests' own, on the loopback address."""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from tests import needs
from tests.ports import LOOPBACK, free_ports

PASSWORD = "open-sesame-4711"


class Server:
    def __init__(self, *, durable=False):
        self.psycopg = needs.module("psycopg")
        needs.module("psycopg_pool")
        initdb, self._program = (os.path.realpath(needs.program(x)) for x in ("initdb", "postgres"))
        self._folder = Path(tempfile.mkdtemp(prefix="fsm-agent-postgres-"))
        self._as = {"cwd": self._folder}
        (self._folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # which PostgreSQL refuses to run as
            nobody = pwd.getpwnam("nobody")
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self._folder, self._folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options = "-D data -U agent -A password --pwfile=password -E UTF8 --locale=C --no-sync"
        subprocess.run([initdb, *options.split()], check=True, stdout=subprocess.PIPE, **self._as)
        [self.port] = free_ports(1)
        self.url = f"postgresql://agent:{PASSWORD}@{LOOPBACK}:{self.port}/postgres"
        self._durable, self._schemas, self._process = durable, itertools.count(), None

    def start(self):
        if self._process is not None:
            return
        command = [self._program, "-D", "data", "-h", LOOPBACK, "-p", str(self.port), "-k", ""]
        with (self._folder / "log").open("w") as log:
            command += [] if self._durable else ["-F"]
            self._process = subprocess.Popen(command, stderr=log, **self._as)
        while True:
            assert self._process.poll() is None, (self._folder / "log").read_text()
            with contextlib.suppress(self.psycopg.OperationalError):
                return self.execute("SELECT 1")
            time.sleep(0.02)

    def crash(self):
        """End it with no checkpoint, so that its next start has to recover."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
        self._process = None

    def execute(self, statement, values=None, *, url=None):
        with self.psycopg.connect(url or self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else []

    def fresh(self):
        """The address of an empty schema."""
        self.start()
        self.execute(f"CREATE SCHEMA {(name := f'test{next(self._schemas)}')}")
        return f"{self.url}?options=-csearch_path%3D{name}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)
