"""How much memory a model needs, and how much there is."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

LIBRARY_BYTES = 600_000_000
WORKING_SHARE = 0.15  # of the weights, for a conversation of a thousand tokens or so

# For cgroup v2 and v1: the mount, the limit's file, and the entry for what cannot be reclaimed.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


def needed(weight_bytes: int) -> int:
    return LIBRARY_BYTES + int(weight_bytes * (1 + WORKING_SHARE))


def available(root: Path = Path("/")) -> int | None:
    """Bytes that this process could still take. Outside Linux, all there are, or None."""
    kilobytes = _entry(root / "proc/meminfo", "MemAvailable:")
    if kilobytes is not None:
        return max(min([kilobytes * 1024, *_room_in_cgroups(root)]), 0)
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return None


def in_words(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(round(size / 1e6), 1)} MB"


def _room_in_cgroups(root: Path) -> Iterator[int]:
    memberships = re.findall(r"^\d+:([^:]*):/(.*)$", _text(root / "proc/self/cgroup"), re.M)
    for controller, group in memberships:
        if controller not in _CGROUPS:
            continue
        mount, limit_file, used_entry = _CGROUPS[controller]
        for level in (Path(group), *Path(group).parents):  # an ancestor's limit binds too
            folder = root / mount / level
            if (limit := _text(folder / limit_file).strip()).isdigit():
                yield int(limit) - (_entry(folder / "memory.stat", used_entry) or 0)


def _entry(path: Path, name: str) -> int | None:
    found = re.search(rf"^{name}\s+(\d+)", _text(path), re.M)
    return int(found[1]) if found else None


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
