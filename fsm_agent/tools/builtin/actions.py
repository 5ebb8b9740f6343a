"""The six built-in tools. Their docstrings are what a model reads, so they are very short."""

import contextlib
import heapq
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO, Annotated

from attrs import frozen
from msgspec import Meta

from fsm_agent.support.signal import CancelSignal
from fsm_agent.support.threads import in_thread
from fsm_agent.tools.builtin import textfiles
from fsm_agent.tools.builtin.matcher import WINDOWS_1252
from fsm_agent.tools.builtin.pages import page
from fsm_agent.tools.builtin.workspace import Workspace
from fsm_agent.tools.context import ToolContext
from fsm_agent.tools.processes import run_process
from fsm_agent.tools.results import ToolError

MAX_ENTRIES = 1_000
MAX_EDITED_BYTES = 16 << 20

_Path = Annotated[str, "Relative path, exactly as the user wrote it"]
_LINE_END = re.compile(r"\r\n?|\n")
_MATCHER = Path(__file__).with_name("matcher.py")


@frozen
class Actions:
    _workspace: Workspace

    def list_dir(self, path: _Path = ".") -> str:
        """List the files in a directory."""
        folder = self._workspace.find(path)
        if not folder.is_dir():
            raise ToolError(f"{path!r} is not a directory. Use read_file.")
        with textfiles.os_errors_reported(path), os.scandir(folder) as entries:
            names = heapq.nsmallest(MAX_ENTRIES + 1, (entry.name for entry in entries))
        lines = [name + "/" * os.path.isdir(folder / name) for name in names[:MAX_ENTRIES]]
        if len(names) > MAX_ENTRIES:
            lines.append(f"[... only the first {MAX_ENTRIES:,} are shown ...]")
        return "\n".join(lines) or "(empty directory)"

    def read_file(
        self,
        path: _Path,
        offset: Annotated[int, Meta(ge=0), "First line"] = 1,
        limit: Annotated[int, Meta(ge=0), "Lines, 0 for all"] = 0,
        *,
        context: ToolContext,
    ) -> str:
        """Read a text file."""
        with textfiles.opened(self._workspace.find(path), path) as (file, codec):
            return page(file, codec, max(offset, 1), limit, context.signal)

    async def grep(self, pattern: str, path: str = ".", *, context: ToolContext) -> str:
        """Search inside files for a regex."""
        with tempfile.TemporaryFile() as job:
            await in_thread(self._write_job, job, pattern, path, context.signal)
            command = [sys.executable, "-I", "-S", str(_MATCHER)]
            ended = await run_process(command, self._workspace.root, job)
        if ended.code:
            raise ToolError(ended.output.strip() or "the search was killed.")
        return ended.output.removesuffix("\n") or "No matches."

    def write_file(self, path: str, content: str, *, context: ToolContext) -> str:
        """Create or overwrite a file."""
        target, data = self._workspace.resolve(path), content.encode()
        if path.endswith(("/", os.sep)):
            raise ToolError(f"{path!r} names a directory. Add the name of the file.")
        textfiles.replace(target, path, data, context.signal)
        return f"Wrote {len(data):,} bytes to {self._workspace.name(target)}."

    def edit_file(self, path: str, old_text: str, new_text: str, *, context: ToolContext) -> str:
        """Replace text that occurs once in a file."""
        target = self._workspace.find(path)
        with textfiles.opened(target, path) as (file, codec):
            data = file.read(MAX_EDITED_BYTES + 1)
        if len(data) > MAX_EDITED_BYTES:
            raise ToolError(f"{path!r} is too large to edit: over {MAX_EDITED_BYTES:,} bytes.")
        text = data.decode(codec, WINDOWS_1252)
        start, end, line = _find_once(text, old_text)
        nearby = _LINE_END.search(text, start) or _LINE_END.search(text)
        new_text = _LINE_END.sub(nearby[0] if nearby else "\n", new_text)
        data = textfiles.spliced(data, codec, text, start, end, new_text)
        textfiles.replace(target, path, data, context.signal)
        return f"Edited {self._workspace.name(target)} at line {line}."

    async def bash(self, command: str) -> str:
        """Run a shell command."""
        shell = shutil.which("bash") or shutil.which("sh")
        if shell is None:
            raise ToolError("there is no bash or sh on PATH.")
        ended = await run_process([shell, "-c", command], self._workspace.root)
        output = ended.output + "\n[its background processes were ended]" * ended.left_behind
        if ended.code:
            cause = (
                f"exit code {ended.code}" if ended.code > 0 else f"killed by signal {-ended.code}"
            )
            raise ToolError(f"{cause}\n{output}" if output else cause)
        return output or "(no output)"

    def _write_job(self, job: IO[bytes], pattern: str, path: str, signal: CancelSignal) -> None:
        """Write the input of matcher.py: the pattern, and each text file with its codec."""

        def add(file: Path) -> None:
            name = self._workspace.name(file)
            with textfiles.opened(file, name) as (_, codec):
                job.write(json.dumps([name, codec]).encode() + b"\n")

        job.write(json.dumps(pattern).encode() + b"\n")
        start = self._workspace.find(path)
        if not start.is_dir():
            add(start)
        for each in self._workspace.walk(start):
            if signal.cancelled:
                break
            with contextlib.suppress(ToolError):  # no text file, or not readable
                add(each)
        job.seek(0)


def _find_once(text: str, old: str) -> tuple[int, int, int]:
    """The start, end and line number of the one `old` in `text`, whatever their line endings."""
    if not old:
        raise ToolError("old_text is empty. To write a whole file, use write_file.")
    plain, old = _LINE_END.sub("\n", text), _LINE_END.sub("\n", old)
    start = plain.find(old)
    if start < 0:
        raise ToolError("old_text is not in the file. Read the file and copy the text exactly.")
    if plain.find(old, start + 1) >= 0:
        raise ToolError("old_text occurs more than once. Include more of the lines around it.")
    return (
        _offset_in(text, start),
        _offset_in(text, start + len(old)),
        plain.count("\n", 0, start) + 1,
    )


def _offset_in(text: str, offset: int) -> int:
    """Convert an offset that counts each CRLF as one character to an offset in `text`."""
    for found in re.finditer("\r\n", text):
        if found.start() >= offset:
            break
        offset += 1
    return offset
