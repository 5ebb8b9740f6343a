"""Opens text files in the encoding that they have, and replaces them atomically."""

import codecs
import contextlib
import json
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from attrs import frozen

from fsm_agent.support.signal import CancelSignal
from fsm_agent.tools.results import ToolError

SNIFFED_BYTES = 1 << 16

_NO_TEXT = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f\ufffd]")
_MARKED = {
    "utf-8-sig": ("utf-8",),
    "utf-16": ("utf-16-le", "utf-16-be"),
    "utf-32": ("utf-32-le", "utf-32-be"),
}


@frozen
class Encoding:
    """A codec, and the byte order mark that stands before the text."""

    codec: str
    mark: bytes = b""

    def decode(self, data: bytes) -> str:
        """A whole file, such that `encode` gives back the same bytes, the stray ones included."""
        return data[len(self.mark) :].decode(self.codec, self._lossless)

    def encode(self, text: str) -> bytes:
        return self.mark + text.encode(self.codec, self._lossless)

    @property
    def _lossless(self) -> str:
        return "surrogateescape" if self.codec in ("utf-8", "cp1252") else "surrogatepass"


@contextlib.contextmanager
def os_errors_reported(name: str) -> Iterator[None]:
    """Report a failure of the file system under the name that the model used."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{name!r}: {error.strerror or error}.") from None


@contextlib.contextmanager
def opened(path: Path, name: str) -> Iterator[tuple[BinaryIO, Encoding]]:
    """A text file at its start, and its encoding."""
    with os_errors_reported(name):
        _require_regular(path.lstat(), name)  # opening a pipe or a device could block for ever
        with path.open("rb") as file:
            head = file.read(SNIFFED_BYTES)
            encoding = _encoding_of(head)
            if _is_binary(head.decode(encoding.codec, "replace")):
                raise ToolError(f"{name!r} is a binary file of {path.stat().st_size:,} bytes.")
            file.seek(0)
            yield file, encoding


def replace(path: Path, name: str, data: bytes, signal: CancelSignal) -> None:
    """Write a file so that it holds either the old bytes or the new ones, and keeps its mode."""
    with os_errors_reported(name):
        old = path.lstat() if os.path.lexists(path) else None
        if old:
            _require_regular(old, name)
            if not os.access(path, os.W_OK):
                raise ToolError(f"{name!r} is read-only.")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
        mode = 0o600 if old else 0o666
        try:
            with open(draft, "xb", opener=lambda to, flags: os.open(to, flags, mode)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if old:
                with contextlib.suppress(OSError, AttributeError):
                    os.chown(draft, old.st_uid, old.st_gid)
                draft.chmod(stat.S_IMODE(old.st_mode))
            if signal.cancelled:
                raise ToolError(f"cancelled before {name!r} was changed.")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _require_regular(status: os.stat_result, name: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{name!r} is a directory. Use list_dir.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{name!r} is not a regular file.")


def _is_binary(head: str) -> bool:
    """A stray NUL, as crashes leave in logs, does not make a file binary."""
    return "\0" in head and len(_NO_TEXT.findall(head)) > len(head) / 20


def _encoding_of(head: bytes) -> Encoding:
    """The encoding of a file that starts with these bytes."""
    from charset_normalizer import from_bytes

    # Offered every Unicode encoding, the library takes short texts for the wrong one.
    unicode = json.detect_encoding(head)
    for codec in _MARKED.get(unicode, ()):
        if head.startswith(mark := "\ufeff".encode(codec)):
            return Encoding(codec, mark)
    if re.match(b"\0(\0|.[^\0])", head):  # NULs that a crash left, or a binary format
        unicode = "utf-8"
    # It also drops an encoding for one bad byte, so a damaged or cut character is kept from it.
    text = head.decode(unicode, "ignore")
    best = from_bytes(
        head[: SNIFFED_BYTES - 4] if text.isascii() else text.encode(unicode),
        cp_isolation=[unicode, "cp1252"],
        threshold=10,
        steps=1,
        chunk_size=1,  # judged by how odd the text looks, a UTF-8 "£" is Windows-1252
        language_threshold=2,
        preemptive_behaviour=False,
    ).best()
    return Encoding("cp1252" if best is None else codecs.lookup(best.encoding).name)
