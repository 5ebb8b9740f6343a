"""Checks that a model's folder holds all that is needed, and nothing that would run code."""

import json
import re
from pathlib import Path
from typing import Any

from fsm_agent.errors import ConfigError

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")
NO_WEIGHTS = f"has no {WEIGHTS}. Other formats (pickled .bin, GGUF, ONNX) are not loaded."


def check_config(folder: Path, label: str) -> None:
    """Check all but the weights, so that an unfit model is refused before they are fetched."""
    config = _read(folder / "config.json", label)
    if config.get("transformers_weights", WEIGHTS) not in (WEIGHTS, INDEX):
        raise ConfigError(f"{label}: config.json names weights other than {WEIGHTS}.")
    # transformers would fetch such a kernel from the hub, and run it.
    if re.search(r'_implementation\w*": (\{[^}]*|"[^"]*)/', json.dumps(config)):
        raise ConfigError(f"{label}: config.json names a kernel to download, which is never run.")
    if config.get("quantization_config"):
        raise ConfigError(f"{label} is quantized. Run it in a server, or choose the full model.")
    if not any((folder / name).is_file() for name in VOCABULARIES):
        raise ConfigError(f"{label}: {folder} has no tokenizer.json.")
    inline = _read(folder / "tokenizer_config.json", label).get("chat_template")
    if not inline and not (folder / "chat_template.jinja").is_file():
        raise ConfigError(
            f"{label} has no chat template, so it cannot hold a conversation. "
            'Choose an instruction-tuned model: their names often end in "-Instruct".'
        )


def weight_bytes(folder: Path, label: str) -> int:
    """The size of the weights, all of which must be there."""
    names = {WEIGHTS}
    if not (folder / WEIGHTS).is_file() and (folder / INDEX).is_file():
        shards = _read(folder / INDEX, label).get("weight_map")
        names = set(map(str, shards.values())) if isinstance(shards, dict) and shards else names
    for name in sorted(names):
        if not name.endswith(".safetensors") or not (folder / name).is_file():
            problem = NO_WEIGHTS if name == WEIGHTS else f"lacks the safetensors file {name!r}."
            raise ConfigError(f"{label}: {folder} {problem}")
    return sum((folder / name).stat().st_size for name in names)


def _read(path: Path, label: str) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise ConfigError(f"{label}: {path.parent} has no {path.name}.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{label}: {path} cannot be read: {error}.") from None
    if not isinstance(data, dict):
        raise ConfigError(f"{label}: {path} is not a JSON object.")
    return data
