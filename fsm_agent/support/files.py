"""Text files as people really save them."""

import codecs
import json
import os

from fsm_agent.errors import InputError

StrPath = str | os.PathLike[str]

# UTF-32 stands first because its little-endian mark begins like that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def encoding_of(head: bytes) -> str:
    """The Unicode encoding of a file that starts with these bytes."""
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    match [byte == 0 for byte in head[:4]]:
        case [False, True, False, True]:
            return "utf-16-le"
        case [True, False, True, False]:
            return "utf-16-be"
    return "utf-8"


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
