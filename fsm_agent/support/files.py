"""Reads a text file in any Unicode encoding and with any line endings."""

import json
import os

from fsm_agent.errors import InputError

StrPath = str | os.PathLike[str]


def decode(data: bytes, place: str, error: type[InputError] = InputError) -> str:
    """Decode a whole file in UTF-8, 16 or 32, with every line ending as a line feed."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as cause:
        line = cause.object[: cause.start].decode(cause.encoding).count("\n") + 1
        raise error(f"{place}, line {line}: this is not valid text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: StrPath, *, limit: int, error: type[InputError] = InputError) -> str:
    """Read a file of at most `limit` bytes."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as cause:
        raise error(f"{path}: cannot be read: {cause.strerror}.") from None
    except ValueError:
        raise error(f"{os.fspath(path)!r}: no file can have this name.") from None
    if len(data) > limit:
        raise error(f"{path}: is larger than the limit of {limit:,} bytes.")
    return decode(data, str(path), error)
