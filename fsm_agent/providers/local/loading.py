"""Finds a model by its name, and loads it. Nothing heavy is imported until it is needed."""

import contextlib
import importlib.util
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from fsm_agent.errors import ConfigError
from fsm_agent.providers.local import background, folder, memory
from fsm_agent.support import extras
from fsm_agent.support.signal import CancelSignal
from fsm_agent.support.text import describe, preview, printable

if TYPE_CHECKING:
    from fsm_agent.providers.local.engine import Engine

_Switch = Callable[[], object]

OTHER_MODELS = """\
Or name another model, in one of these ways:
  --model ollama/qwen3
  --model openai/NAME --base-url http://localhost:8080/v1    (any OpenAI-compatible server)
  FSM_AGENT_MODEL=anthropic/claude-sonnet-4-6                (in the environment)
  model: ollama/qwen3                                        (under agent: in a configuration)"""


def load(name: str, stop: CancelSignal) -> "Engine":
    label = f"local/{name}"
    for module in ("torch", "transformers"):
        if not (sys.modules.get(module) or importlib.util.find_spec(module)):
            _require(module, label)  # which raises: before a download, not after it
    _require("huggingface_hub.file_download", label)  # sets the log level, so it comes first
    hub = importlib.import_module("huggingface_hub.utils")
    has_bars = not hub.are_progress_bars_disabled()
    with _quiet("huggingface_hub", has_bars, hub.disable_progress_bars, hub.enable_progress_bars):
        path, weight_bytes = _find(name, label, stop)
    return background.run_in_torch(stop, lambda: _start_engine(path, weight_bytes, label, stop))


def _start_engine(path: Path, weight_bytes: int, label: str, stop: CancelSignal) -> "Engine":
    for module in ("torch", "transformers", "transformers.modeling_utils"):
        background.check(stop)  # each takes seconds, and an exit waits for it
        _require(module, label)
    from fsm_agent.providers.local import engine

    log = importlib.import_module("transformers.utils.logging")
    has_bars = log.is_progress_bar_enabled()
    try:
        with _quiet("transformers", has_bars, log.disable_progress_bar, log.enable_progress_bar):
            return engine.load(path, weight_bytes, stop)
    except Exception as error:
        cause = preview(describe(error), 400)
        if "trust_remote_code" in str(error):
            cause = "it needs Python code of its own, which is never run"
        raise ConfigError(f"{label} cannot be loaded from {path}: {cause}") from None


def _find(name: str, label: str, stop: CancelSignal) -> tuple[Path, int]:
    """The model's folder, checked and if need be downloaded, and the size of its weights."""
    from fsm_agent.providers.local import download

    def announce(weight_bytes: int, plan: str) -> None:
        needed, available = memory.needed(weight_bytes), memory.available()
        line = f"{label}: {plan}. It needs about {memory.in_words(needed)} of memory"
        if available is not None and available < needed:
            line += f", and only {memory.in_words(available)} is available"
        print(printable(line) + ".", file=sys.stderr, flush=True)

    named = _named_folder(name, label)
    path = named or download.cached(name)
    if path is None:
        path = download.fetch(name, stop, announce)
        return path, folder.weight_bytes(path, label)
    folder.check_config(path, label)
    size = folder.weight_bytes(path, label)
    where = "in a folder" if named else "cached"
    announce(size, f"{memory.in_words(size)}, {where}, nothing to download")
    return path, size


def _named_folder(name: str, label: str) -> Path | None:
    try:
        path = Path(name).expanduser()
        if path.is_dir():
            return path.resolve()
        is_path = path.exists() or path.anchor or name.startswith((".", "~")) or len(path.parts) > 2
    except (OSError, RuntimeError, ValueError) as error:
        raise ConfigError(f"{preview(label, 200)}: {preview(str(error))}") from None
    if is_path:
        raise ConfigError(
            f"{label}: {path.absolute()} is not a folder. Name the folder that holds config.json, "
            "or a Hugging Face model as local/OWNER/MODEL."
        )
    return None


def _require(module: str, label: str) -> None:
    purpose = f"Running {label} in this process"
    extras.require(module, extra="local", purpose=purpose, hint=OTHER_MODELS)


@contextlib.contextmanager
def _quiet(library: str, has_bars: bool, hide: _Switch, show: _Switch) -> Iterator[None]:
    """Turn off a library's warnings and progress bars for a while."""
    logger = logging.getLogger(library)
    with contextlib.ExitStack() as undo:
        if logger.level == logging.WARNING:  # any other level is the user's own choice
            logger.setLevel(logging.ERROR)
            undo.callback(logger.setLevel, logging.WARNING)
        if has_bars:
            hide()
            undo.callback(show)
        yield
