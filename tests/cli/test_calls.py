from pathlib import Path

import pytest

from fsm_agent.cli.calls import describe_call
from fsm_agent.result import ParsedCall


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a").write_text("one\ntwo\n")


def shown(name, builtin=("write_file", "edit_file"), **arguments):
    return [line.plain for line in describe_call(ParsedCall("id", name, arguments), builtin)]


def test_an_edit_and_a_write_over_a_file_are_diffs():
    diff = ["@@ -1,2 +1,2 @@", " one", "-two", "+2"]
    assert shown("edit_file", path="a", old_text="two", new_text="2") == ["edit_file 'a'", *diff]
    assert shown("write_file", path="a", content="one\n2\n") == ["write_file 'a'", *diff]


def test_an_edit_that_does_not_fit_the_file_shows_both_texts_whole():
    same = "same\n" * 9
    lines = shown("edit_file", path="a", old_text=f"{same}x\n", new_text=f"{same}y\n")
    assert lines[2:] == [*[" same"] * 9, "-x", "+y"]


def test_a_link_is_named_and_a_file_outside_the_folder_is_not_read(monkeypatch):
    Path("link").symlink_to("a")
    assert shown("write_file", path="link", content="")[0] == "write_file 'link', which is 'a'"
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    assert shown("write_file", path="../a", content="x\n")[1:] == ["@@ -0,0 +1 @@", "+x"]


@pytest.mark.parametrize("hidden", "\r\x1b\x08\x0c\x85\xa0\u200b\u2028\u202e\u3164\U000e0041")
def test_nothing_is_invisible_or_cut(hidden):
    text = f"{'x' * 50_000}{hidden}end"
    for lines in (shown("write_file", path="new", content=text), shown("mcp", **{text: text})):
        assert text.replace(hidden, ascii(hidden)[1:-1]) in "".join(lines)
        assert hidden not in "".join(lines)


def test_another_tool_of_the_same_name_shows_its_arguments():
    assert shown("write_file", (), path="a", mode=1) == ["write_file(path='a', mode=1)"]
