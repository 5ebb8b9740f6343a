"""Runs the python blocks of a page, which share one namespace and may await at the top level."""

import ast
import asyncio
import inspect
import re
import sys
import types
from pathlib import Path

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(path, language):
    """Each block of that language, padded so that its line numbers are those of the page."""
    text = Path(path).read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, found.start(2)) + found[2]
        for found in _BLOCK.finditer(text)
        if found[1] == language
    ]


def run_page(path):
    module = sys.modules["page"] = types.ModuleType("page")
    try:
        with asyncio.Runner() as runner:
            for block in blocks(path, "python"):
                code = compile(block, str(path), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                outcome = eval(code, vars(module))
                if code.co_flags & inspect.CO_COROUTINE:
                    runner.run(outcome)
    finally:
        del sys.modules["page"]
