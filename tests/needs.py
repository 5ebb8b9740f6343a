"""What some tests need beyond a bare clone. Lacking it is a skip, and in CI a failure."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
IN_CI = bool(os.environ.get("FSM_AGENT_TEST_ALL"))


def lacking(reason):
    if IN_CI:
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def shared(relative):
    """A file or folder of the recorded data that lies beside the checkout."""
    path = SHARED / relative
    return path if path.exists() else lacking(f"needs ../shared/{relative}")


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return lacking(f"needs the package {name}: install the dev extra")


def program(name):
    return shutil.which(name) or lacking(f"needs {name} on PATH")


def variable(name, meaning):
    return os.environ.get(name) or lacking(f"needs {name}: {meaning}")
