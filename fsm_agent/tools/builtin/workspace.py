"""The folder that the file tools stay inside."""

import collections
import difflib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from fsm_agent.support.text import preview
from fsm_agent.tools.results import ToolError

MAX_PATH = 4_096
MAX_CANDIDATES = 5_000  # the entries looked at for the nearest path

_SKIPPED = frozenset(
    {".git", ".hg", ".svn", ".tox", ".mypy_cache", ".ruff_cache", "__pycache__", "node_modules"}
)


@frozen
class Workspace:
    """`root` is absolute and holds no link. So does every path that this class gives out."""

    root: Path

    def resolve(self, path: str) -> Path:
        """Where a path leads, whether or not anything is there."""
        if "\0" in path or len(path) > MAX_PATH:
            raise ToolError(f"{preview(path)!r} is not a valid path.")
        real = self._inside(self.root / path)
        if real is None or path.startswith("~/"):
            raise ToolError(f"{path!r} is outside the working directory.{self._advice(path)}")
        return real

    def find(self, path: str) -> Path:
        """Where a path leads, if something is there."""
        real = self.resolve(path)
        if not os.path.exists(real):
            raise ToolError(f"{path!r} does not exist.{self._advice(path)}")
        return real

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def walk(self, folder: Path) -> Iterator[Path]:
        """What a folder holds, the shallowest first. Links, caches and dependencies are skipped."""
        folders = collections.deque([folder])
        while folders:
            try:
                with os.scandir(folders.popleft()) as found:
                    entries = sorted(found, key=lambda entry: entry.name)
            except OSError:
                continue
            for entry in entries:
                path = Path(entry.path)
                if entry.is_symlink() or entry.name in _SKIPPED:
                    continue
                if entry.is_dir():
                    if self._inside(path) != path or os.path.exists(path / "pyvenv.cfg"):
                        continue  # a junction, or a virtual environment
                    folders.append(path)
                yield path

    def _inside(self, path: Path) -> Path | None:
        real = os.path.realpath(path)
        # realpath gives up at a loop of links, and leaves the links after it unresolved.
        settled = os.path.realpath(real) == real
        return Path(real) if settled and Path(real).is_relative_to(self.root) else None

    def _advice(self, path: str) -> str:
        return f" The nearest existing path is {self._nearest(path)!r}. Call again with that path."

    def _nearest(self, path: str) -> str:
        parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]
        # A model that invents a prefix, such as /home/user/, usually has the end right.
        for start in range(max(len(parts) - 32, 0), len(parts)):
            real = self._inside(self.root.joinpath(*parts[start:]))
            if real and os.path.exists(real):
                return self.name(real)
        if parts and (similar := self._similar("/".join(parts).lower(), parts[-1].lower())):
            return similar
        real = self._inside(self.root / path) or self.root
        return self.name(next(filter(os.path.exists, (real, *real.parents))))

    def _similar(self, whole: str, last: str) -> str | None:
        by_last = collections.defaultdict(list)
        for each in itertools.islice(self.walk(self.root), MAX_CANDIDATES):
            by_last[each.name.lower()].append(self.name(each))
        close = difflib.get_close_matches(last[:255], by_last, n=5)
        return max(
            (name for each in close for name in by_last[each]),
            key=lambda name: difflib.SequenceMatcher(None, name.lower(), whole[-255:]).ratio(),
            default=None,
        )
