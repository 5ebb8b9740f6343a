"""Formats a call for approval: in full, with invisible characters as escapes."""

import difflib
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from rich.text import Text

from fsm_agent.result import ParsedCall
from fsm_agent.tools.builtin.workspace import Workspace
from fsm_agent.tools.results import ToolError

MAX_COMPARED_BYTES = 1 << 20

_STYLES = {"+": "green", "-": "red", "@": "cyan"}
# Fillers, joiners and variation selectors: Python calls them printable, but they draw nothing.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def describe_call(call: ParsedCall, tools: Collection[str]) -> list[Text]:
    """The lines that show a call. A change to a file is a diff, if `tools` names the built-in."""
    if call.name in ("write_file", "edit_file") and call.name in tools:
        heading, *diff = _file_change(call)
        return [_visible(heading, "bold"), *(_visible(x, _STYLES.get(x[0], "")) for x in diff)]
    arguments = ", ".join(f"{key}={value!r}" for key, value in call.arguments.items())
    return [_visible(f"{call.name}({arguments})", "bold")]


def _file_change(call: ParsedCall) -> Iterator[str]:
    """A heading, then the diff."""
    arguments = call.arguments
    heading, text = f"{call.name} {arguments['path']!r}", None
    try:
        workspace = Workspace(Path.cwd())
        file = workspace.resolve(arguments["path"])
        if file != workspace.root / arguments["path"]:
            heading += f", which is {workspace.name(file)!r}"
        if not file.exists():
            heading, text = f"{heading} (no such file yet)", ""
        elif file.is_file() and file.stat().st_size <= MAX_COMPARED_BYTES:
            data = file.read_bytes()
            text = None if b"\0" in data else data.decode(errors="surrogateescape")
    except (ToolError, OSError):
        pass  # the call's own text is shown, and the tool reports the problem
    if call.name == "write_file":
        yield heading + (" (replaces content that cannot be shown)" if text is None else "")
        yield from _diff(text or "", arguments["content"], context=3)
        return
    old, new = arguments["old_text"], arguments["new_text"]
    text = (text or "").replace("\r\n", "\n")  # the tool keeps the file's line endings
    if old and text.count(old) == 1:
        yield heading
        yield from _diff(text, text.replace(old, new), context=3)
    else:
        yield f"{heading} (old_text against new_text, as their place in the file is not known)"
        yield from _diff(old, new, context=len(old))


def _diff(old: str, new: str, context: int) -> Iterator[str]:
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    lines = list(difflib.unified_diff(before, after, n=context))[2:]
    for line in lines or ["(no change)\n"]:
        yield line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at the end"


def _visible(line: str, style: str) -> Text:
    """The line, with a highlighted escape for each character that would not show as itself."""
    text = Text(style=style)
    for part in re.findall(r"[\t -~]+|.", line, re.DOTALL):
        if part.replace("\t", " ").isprintable() and not _BLANK.match(part):
            text.append(part)
        else:
            text.append(ascii(part)[1:-1], "reverse")
    return text
