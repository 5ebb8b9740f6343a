"""Finds a tool's name inside what a chat template has left around it."""
# ruff: noqa: RUF001  (the unusual characters are meant)

import re

_TOKEN = (
    r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|</?(?:[\w:]*tool_?calls?|function(?:_calls?)?|think|arg_\w+|s)>"
    r"|\[(?:TOOL_CALLS|ARGS)\]"
)
_CHANNEL = r"<\|(?:channel|constrain)\|>\s*+(?:commentary|analysis|final|json|code)*+"
_WRAPPED = re.compile(
    rf"(?:assistant(?=[<\s])|{_CHANNEL}|{_TOKEN}|<?function=|to=|call:|[\s\"'`])*+"
    r"(?:(?:functions?|tools?|default_api)(?:\.|/|::?(?!\d)))*+"
    r"([A-Za-z0-9_-]++)"
    rf"(?::\d+|\(\)|{_CHANNEL}|{_TOKEN}|(?<=\s)(?:json|code)|[\s\"'`>])*+"
)


def bare_name(written: str) -> str:
    """The name without template tokens and a namespace. Any other difference stays."""
    found = _WRAPPED.fullmatch(written) if len(written) < 500 else None
    return found[1] if found else written
