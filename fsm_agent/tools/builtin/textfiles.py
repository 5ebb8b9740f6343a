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

from fsm_agent.support.signal import CancelSignal
from fsm_agent.tools.results import ToolError

SNIFFED_BYTES = 1 << 16

_CONTROL = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")
# NULs that start a crashed log or a binary format, which `json` would take for UTF-16 or UTF-32.
_STRAY_NULS = re.compile(rb"\A(?:[^\0]?\0+(?=[^\0\xfe][^\0])|\0+[\x01-\x08])")


@contextlib.contextmanager
def os_errors_reported(name: str) -> Iterator[None]:
    """Report a failure of the file system under the name that the model used."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{name!r}: {error.strerror or error}.") from None


@contextlib.contextmanager
def opened(path: Path, name: str) -> Iterator[tuple[BinaryIO, str]]:
    """Open a text file. Gives it with its codec, to be used with `errors=WINDOWS_1252`."""
    with os_errors_reported(name):
        _require_regular(path.lstat(), name)  # opening a pipe or a device could block for ever
        with path.open("rb") as file:
            head = file.read(SNIFFED_BYTES)
            codec = json.detect_encoding(_STRAY_NULS.sub(b"  ", head))
            if _is_binary(head.decode(codec, "ignore")):
                raise ToolError(f"{name!r} is a binary file of {path.stat().st_size:,} bytes.")
            file.seek(0)
            yield file, codec


def spliced(data: bytes, codec: str, text: str, start: int, end: int, new: str) -> bytes:
    """`data`, which reads as `text`, with `new` for `text[start:end]` and no other byte changed."""
    if len(text) == len(data) and not data.isascii():  # a byte for each character, so no UTF-8
        codec = "cp1252"
    elif codec in ("utf-16", "utf-32"):  # these would write in the machine's byte order
        codec += "-be" if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
    errors = "surrogatepass" if codec.endswith(("-be", "-le")) else "surrogateescape"
    try:
        exact = data.decode(codec, errors)
        mark = len(exact) - len(text)  # the byte order mark, where the codec keeps it
        return (exact[: mark + start] + new + exact[mark + end :]).encode(codec, errors)
    except UnicodeError as error:
        raise ToolError(f"the file cannot be kept in {codec}: {error}.") from None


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
    return "\0" in head and len(_CONTROL.findall(head)) > len(head) / 20
