"""Decoding relies on `json.detect_encoding`, which Python does not document. These pin it."""

import pytest

from fsm_agent.errors import InputError
from fsm_agent.support.files import decode

each_codec = pytest.mark.parametrize(
    "codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
)
each_mark = pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "bom"])


@each_codec
@each_mark
@pytest.mark.parametrize("text", ["a: Tür 😀\nb: 2\n", "#一\n", "\n\n", "a", ""])
def test_text_reads_alike_in_each_encoding(codec, mark, text):
    assert decode((mark + text.replace("\n", "\r\n")).encode(codec), "file") == text


@each_codec
@each_mark
def test_bytes_that_are_no_text_are_named_by_their_line(codec, mark):
    data = f"{mark}a\nb\n\udc80 and more\n".encode(codec, "surrogatepass")
    with pytest.raises(InputError, match="file, line 3: this is not valid text"):
        decode(data, "file")
