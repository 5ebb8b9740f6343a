"""Names for recordings, as `--run` and the page's address have them."""

import os
import re
from collections import Counter

from fsm_agent.support.text import preview, printable


def plain_name(identity: str, file: str) -> str:
    """The id on one line. If it was made from the file's path, the folders are left out."""
    if not identity or identity.startswith(f"{file}:"):
        identity = os.path.basename(file) + identity.removeprefix(file)
    return printable(preview(identity, 200))


class Names:
    """Tells apart recordings with the same id: the second is ID~2."""

    def __init__(self) -> None:
        self._seen = Counter[str]()

    def give(self, identity: str, file: str) -> str:
        name = plain_name(identity, file)
        self._seen[name] += 1
        is_clear = self._seen[name] == 1 and not re.search(r"~\d+$", name)
        return name if is_clear else f"{name}~{self._seen[name]}"
