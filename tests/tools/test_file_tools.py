import os
import re
import stat

import pytest

from fsm_agent.errors import ConfigError
from fsm_agent.tools import BUILTIN_NAMES, Toolbox, ToolContext, builtin_tools, tool
from tests.tools.calls import call_of, run_call, use

ENCODINGS = [
    ("utf-8", ""),
    ("utf-8", "\ufeff"),
    ("utf-16-le", "\ufeff"),
    ("utf-16-be", "\ufeff"),
    ("utf-16-le", ""),
    ("utf-16-be", ""),
    ("utf-32-le", "\ufeff"),
    ("utf-32-be", "\ufeff"),
    ("cp1252", ""),
]


def test_the_six_and_their_options():
    tools = builtin_tools()
    assert tuple(each.name for each in tools) == BUILTIN_NAMES
    options = [(each.idempotent, each.approval, each.sequential) for each in tools]
    assert options == [(True, False, False)] * 3 + [(False, True, True)] * 3
    with pytest.raises(ConfigError, match="Did you mean 'read_file'"):
        builtin_tools("readfile")
    with pytest.raises(ConfigError, match="existing folder"):
        builtin_tools(root="no/such/folder")


async def test_the_root_is_fixed_when_the_tools_are_made(root, monkeypatch):
    monkeypatch.chdir(root)
    tools = builtin_tools("list_dir")
    monkeypatch.chdir(root.parent)
    assert (await use(tools, "list_dir")).content == "docs/"


async def test_paths_that_stay_inside(root, run):
    (root / "link").symlink_to("docs")
    for path in ("docs", "docs/", "./docs/../docs", "link", str(root / "docs")):
        assert (await run("list_dir", path=path)).content == "guide.md"


@pytest.mark.parametrize(
    "path",
    [
        "../project-private/diary.txt",
        "docs/../../project-private/diary.txt",
        "{private}/diary.txt",
        "folder/diary.txt",
        "file",
        "dangling",
        "loop/../file",
        "missing/../folder/new.txt",
    ],
)
async def test_no_tool_leaves_the_root(root, run, path):
    private = root.parent / "project-private"
    links = {"folder": "", "file": "diary.txt", "dangling": "new.txt"}
    for name, target in links.items():
        (root / name).symlink_to(private / target)
    (root / "loop").symlink_to("loop")
    path = path.format(private=private)
    for name, more in {
        "list_dir": {},
        "read_file": {},
        "grep": {"pattern": "hidden"},
        "write_file": {"content": "x"},
        "edit_file": {"old_text": "hidden", "new_text": "x"},
    }.items():
        result = await run(name, path=path, **more)
        assert result.is_error and "outside the working directory" in result.content
    assert (await run("grep", pattern="hidden")).content == "No matches."
    assert [each.read_text() for each in private.iterdir()] == ["hidden two\n"]


@pytest.mark.parametrize(
    ("path", "nearest"),
    [
        ("/home/user/docs", "docs"),
        ("/docs/", "docs"),
        ("~/docs/guide.md", "docs/guide.md"),
        ("docs\\guide.md", "docs/guide.md"),
        ("doc", "docs"),
        ("guide.md", "docs/guide.md"),
        ("docs/Giude.md", "docs/guide.md"),
        ("docs/zzz/yyy", "docs"),
        ("/zzz", "."),
        ("z" * 1_000, "."),
    ],
    ids=range(10),
)
async def test_a_wrong_path_names_the_nearest(run, path, nearest):
    result = await run("read_file", path=path)
    assert result.is_error and repr(nearest) in result.content


async def test_what_is_no_text_file_is_refused(root, run):
    os.mkfifo(root / "pipe")
    (root / "blob").write_bytes(b"\x7fELF\x02\x00\x00two")
    (root / "font").write_bytes(b"\0\1\0\0" + bytes(range(256)))
    causes = {"pipe": "not a regular file", "blob": "binary file", "a\0": "not a valid path"}
    causes["font"] = "binary file"
    for path, cause in causes.items():
        assert cause in (await run("read_file", path=path)).content
        assert cause in (await run("grep", path=path, pattern="t")).content
        assert cause in (await run("edit_file", path=path, old_text="t", new_text="")).content
    assert "not a regular file" in (await run("write_file", path="pipe", content="")).content
    assert "Use list_dir" in (await run("read_file", path="docs")).content
    assert "Use read_file" in (await run("list_dir", path="blob")).content
    assert (await run("grep", pattern="two")).content == "docs/guide.md:2:two"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("codec", "mark"), ENCODINGS)
async def test_files_are_read_and_edited_as_they_were_saved(root, run, codec, mark, ending):
    def saved(text):
        return (mark + text.replace("\n", ending)).encode(codec)

    file = root / "menu"
    file.write_bytes(saved("tea\n\ncafé\nmilk\n"))
    file.chmod(0o751)
    assert (await run("read_file", path="menu")).content == "tea\n\ncafé\nmilk\n"
    assert (await run("grep", pattern="^(tea|café)$")).content == "menu:1:tea\nmenu:3:café"
    edit = await run("edit_file", path="menu", old_text="café\nmilk", new_text="thé\n\\1\nrum")
    assert edit.content == "Edited menu at line 3."
    assert file.read_bytes() == saved("tea\n\nthé\n\\1\nrum\n")
    assert stat.S_IMODE(file.stat().st_mode) == 0o751


async def test_a_stray_nul_does_not_make_a_file_binary(root, run):
    (root / "log").write_text("started the server\0\nstopped\n")
    assert (await run("grep", pattern="stopped")).content == "log:2:stopped"


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ("£".encode(), "£"),
        ("# coding: cp1252\né".encode(), "# coding: cp1252\né"),
        (b"\xff caf\xc3\xa9", "ÿ café"),
        (b".\0" + b"./notes.txt\n" * 9, ".\0" + "./notes.txt\n" * 9),
        (b"x\n" * 40_000 + b"caf\xe9", "café"),
        (b"caf\xe9 \x81", "café \ufffd"),
        (b"\0\0\0\0" + b"started\n" * 20, "\0\0\0\0" + "started\n" * 20),
        (b"x" * 65_535 + "é".encode(), "xxé"),
    ],
    ids=range(8),
)
async def test_a_short_or_damaged_file_is_read_in_its_encoding(root, run, data, text):
    (root / "file").write_bytes(data)
    assert (await run("read_file", path="file")).content.endswith(text)


async def test_an_edit_keeps_windows_1252_that_shows_only_far_into_the_file(root, run):
    rest = b"x\n" * 40_000 + b"caf\xe9 \x81"
    (root / "menu").write_bytes(b"tea\n" + rest)
    await run("edit_file", path="menu", old_text="tea", new_text="thé")
    assert (root / "menu").read_bytes() == b"th\xe9\n" + rest


async def test_an_edit_keeps_stray_bytes_and_mixed_endings(root, run):
    (root / "mixed").write_bytes(b"\xc3\xa9 \xff\r\nold\nend\r\n")
    await run("edit_file", path="mixed", old_text="old", new_text="a\nb")
    assert (root / "mixed").read_bytes() == b"\xc3\xa9 \xff\r\na\nb\nend\r\n"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("", "x", "empty"),
        ("b", "x", "not in"),
        ("aa", "x", "more than once"),
        ("é", "語", "cp1252"),
    ],
)
async def test_a_refused_edit_changes_nothing(root, run, old, new, cause):
    (root / "file").write_bytes(b"aaa\xe9")
    result = await run("edit_file", path="file", old_text=old, new_text=new)
    assert result.is_error and cause in result.content
    assert (root / "file").read_bytes() == b"aaa\xe9"


async def test_writing_makes_folders_and_follows_links_inside(root, run):
    (root / "link").symlink_to("new/deep/file")
    result = await run("write_file", path="link", content="é\r\n")
    assert result.content == "Wrote 4 bytes to new/deep/file."
    assert (root / "link").is_symlink() and (root / "link").read_bytes() == "é\r\n".encode()
    assert (root / "link").stat().st_mode == (root / "docs/guide.md").stat().st_mode
    for path in ("docs", "other/", "docs/guide.md/x"):
        assert (await run("write_file", path=path, content="")).is_error


async def test_a_failed_or_cancelled_write_leaves_the_old_file(root, run, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    arguments, context = {"path": "docs/guide.md", "content": "new"}, ToolContext()
    context.signal.cancel()
    box = Toolbox(builtin_tools(root=root))
    assert "cancelled" in (await run_call(box, call_of("write_file", **arguments), context)).content
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in (await run("write_file", **arguments)).content
    assert [each.read_text() for each in (root / "docs").iterdir()] == ["one\ntwo\nthree\n"]


@pytest.mark.parametrize(("codec", "mark"), ENCODINGS)
async def test_following_the_pages_gives_the_whole_file(root, run, codec, mark):
    text = "".join(f"línea {number}\n" for number in range(8_000)) + "last"
    (root / "long").write_text(mark + text, codec)
    pages, offset = [], 1
    while offset:
        page = (await run("read_file", path="long", offset=offset)).content
        assert page.endswith("línea 7999\nlast")
        more = re.search(r"\[\.\.\. left out: continue with offset=(\d+)", page)
        pages.append(page[: more.start()] if more else page)
        offset = more and int(more[1])
    assert len(pages) > 3 and "".join(pages) == text


async def test_offset_and_limit(root, run):
    async def read(**more):
        return (await run("read_file", path="docs/guide.md", **more)).content

    assert await read(offset=2, limit=1) == "two\n[... more follows: continue with offset=3 ...]"
    assert await read(offset=0, limit=3) == await read(limit=99) == "one\ntwo\nthree\n"
    assert "past the end: the file has 3 lines" in await read(offset=9)
    (root / "docs/guide.md").write_text("")
    assert await read() == "(empty file)"


async def test_a_limit_holds_in_a_file_that_is_just_over_a_page(root, run):
    (root / "file").write_text("123456789\n" * 2_300)
    page = (await run("read_file", path="file", limit=2_250)).content
    assert page == "123456789\n" * 2_250 + "[... more follows: continue with offset=2251 ...]"


async def test_a_huge_file_of_one_line(root, run):
    (root / "huge").write_text("head" + "x" * 20_000_000 + "needle tail")
    page = (await run("read_file", path="huge")).content
    assert page.startswith("head") and page.endswith("tail") and "line 1 is too long" in page
    match = (await run("grep", pattern="needle")).content
    assert match.startswith("huge:1:…x") and match.endswith("needle tail") and len(match) < 400
    edit = await run("edit_file", path="huge", old_text="head", new_text="")
    assert "too large" in edit.content


async def test_many_entries_and_matches_are_cut(root, run):
    for number in range(1_001):
        (root / f"docs/{number:04}").write_text("hit")
    listing = (await run("list_dir", path="docs")).content.splitlines()
    assert listing[-2:] == ["0999", "[... only the first 1,000 are shown ...]"]
    matches = (await run("grep", pattern="hit")).content.splitlines()
    assert len(matches) == 201 and "more matches" in matches[-1]


async def test_grep_skips_dependencies_unless_pointed_at_them(root, run):
    for folder in (".git", "node_modules", "env"):
        (root / folder).mkdir()
        (root / folder / "pyvenv.cfg").write_text("needle")
    assert (await run("grep", pattern="needle")).content == "No matches."
    assert (
        await run("grep", pattern="(?i)NEEDLE", path="env")
    ).content == "env/pyvenv.cfg:1:needle"


async def test_a_bad_pattern_is_explained(run):
    result = await run("grep", pattern="(")
    assert result.is_error and "not a valid regular expression: missing )" in result.content


async def test_a_catastrophic_pattern_can_be_stopped(root):
    (root / "trap").write_text("a" * 80 + "!")
    grep = tool(*builtin_tools("grep", root=root), timeout=0.3)
    assert "timed out" in (await use([grep], "grep", pattern="(a+)+$")).content
