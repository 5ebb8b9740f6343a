"""Reading what a release gave for a saved file, and comparing today's result with it."""

import json

import pytest

from tests.release.observations import SAVED


def each(pattern):
    paths = sorted(SAVED.glob(pattern))
    assert paths, pattern
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name.partition(".")[0])


def expected_of(path):
    return json.loads(path.with_name(path.name.partition(".")[0] + ".json").read_bytes())


def narrowed(found, expected):
    """`found` without the keys that later releases have added. Messages stay whole."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {
            key: value if key == "messages" else narrowed(value, expected[key])
            for key, value in found.items()
            if key in expected
        }
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(narrowed, found, expected))
    return found
