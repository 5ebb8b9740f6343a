"""Reads a file, gzipped or not, as chunks of text."""

import codecs
import contextlib
import itertools
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from fsm_agent.errors import TranscriptError
from fsm_agent.transcripts import limits

SIZE = 1 << 16
STDIN = "-"

_GZIP_MARK = b"\x1f\x8b"
_GZIP_WINDOW = 31
_NUL_PIECES = 1 << 16  # 4 GiB, so that reading an endless source of NULs ends


def read_chunks(path: str, advance: Callable[[int], object]) -> Iterator[str]:
    """The text, with bytes that are not UTF-8 as lone surrogates.

    `advance` is told the size of each piece as stored. A TranscriptError holds only the cause.
    """
    try:
        with _opened(path) as file:
            head, data = _peek(_stored(file, advance))
            if head.startswith(_GZIP_MARK):
                head, data = _peek(_unpacked(data))
            if head.startswith(bytes(4)):  # left by a crash, or by a rotation that truncates
                stripped = (piece.lstrip(b"\0") for piece in itertools.islice(data, _NUL_PIECES))
                head, data = _peek(itertools.chain([next(filter(None, stripped), b"")], data))
            yield from codecs.iterdecode(data, json.detect_encoding(head), "surrogateescape")
    except OSError as error:
        raise TranscriptError(f"cannot be read: {error.strerror or error}.") from None
    except zlib.error as error:
        raise TranscriptError(f"the gzip data is damaged ({error}).") from None
    except UnicodeError:
        raise TranscriptError("this is not valid text. Save it as UTF-8.") from None


def _opened(path: str) -> contextlib.AbstractContextManager[BinaryIO]:
    if path != STDIN:
        return open(path, "rb")
    if sys.stdin is None:
        raise OSError("standard input is closed")
    return contextlib.nullcontext(sys.stdin.buffer)


def _stored(file: BinaryIO, advance: Callable[[int], object]) -> Iterator[bytes]:
    while data := file.read(SIZE):
        advance(len(data))
        yield data


def _peek(pieces: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """At least the first four bytes, and all the pieces again."""
    head = b""
    while len(head) < 4 and (piece := next(pieces, None)) is not None:
        head += piece
    return head, itertools.chain([head], pieces)


def _unpacked(pieces: Iterator[bytes]) -> Iterator[bytes]:
    member = zlib.decompressobj(_GZIP_WINDOW)
    stored = unpacked = 0
    for data in pieces:
        stored += len(data)
        while data := data.lstrip(b"\0") if member.eof else data:
            if member.eof:
                member = zlib.decompressobj(_GZIP_WINDOW)
            piece = member.decompress(data, SIZE)
            unpacked += len(piece)
            if unpacked > max(limits.MAX_RECORD_CHARACTERS, stored * limits.MAX_GZIP_RATIO):
                raise TranscriptError(
                    f"the gzip data unpacks to more than {limits.MAX_GZIP_RATIO} times its size."
                    " If that is right, unpack it first."
                )
            yield piece
            data = member.unused_data if member.eof else member.unconsumed_tail
    if not member.eof:
        yield member.flush()
        raise TranscriptError("the gzip data is cut off.")
