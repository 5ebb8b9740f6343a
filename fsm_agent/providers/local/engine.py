"""Generates token ids from a loaded model. Importing this imports torch."""

import inspect
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional

from fsm_agent.providers.local import background, memory
from fsm_agent.providers.local.prompt import PromptWriter
from fsm_agent.providers.local.tokens import Vocabulary
from fsm_agent.support.signal import CancelSignal

PIECE_TOKENS = 256  # of a prompt, read at once
WIDENED_ROWS = 1024  # of a weight matrix, held in float32 at once
DEFAULT_WINDOW = 4096

# Cache layers that hold one entry a token. Others (recurrent state) cannot be wound back.
_REWINDABLE = {"DynamicLayer", "DynamicSlidingWindowLayer"}


class Engine:
    """Keeps the attention cache of the last conversation. For one thread at a time."""

    def __init__(self, network: Any, tokenizer: Any) -> None:
        config = network.config.get_text_config()
        self.window: int = getattr(config, "max_position_embeddings", None) or DEFAULT_WINDOW
        ends: set[Any] = set()
        for source in (config, network.generation_config, tokenizer):
            stated = getattr(source, "eos_token_id", None)
            ends.update(stated if isinstance(stated, list) else [stated])
        self.vocabulary = Vocabulary(tokenizer, ends - {None})
        self.prompts = PromptWriter(self.vocabulary)
        self._network = network
        parameters = inspect.signature(network.forward).parameters
        self._cache_name = next(
            (name for name in ("cache", "cache_params") if name in parameters), "past_key_values"
        )
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        self._cache: Any = None
        self._seen: list[int] = []  # the tokens that are in the cache
        # A list, so that the hooks need no reference to the engine, which would keep it in memory.
        self._stops: list[CancelSignal] = []
        stops = self._stops

        def interrupt(*_: object) -> None:
            for stop in stops:
                background.check(stop)

        for module in network.modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_pre_hook(interrupt)

    def rewind(self, prompt: Sequence[int]) -> int:
        """Keep what the cache shares with `prompt`, and say how many tokens that is."""
        shared = 0
        for seen, token in zip(self._seen, prompt[:-1], strict=False):  # the last gives the logits
            if seen != token:
                break
            shared += 1
        if shared < len(self._seen) and not (shared and self._crop(len(self._seen) - shared)):
            self._cache, shared = None, 0
        del self._seen[shared:]
        return shared

    def generate(
        self, prompt: Sequence[int], temperature: float, stop: CancelSignal
    ) -> Iterator[int]:
        """Yield tokens until the model ends its turn."""
        for start in range(self.rewind(prompt), len(prompt), PIECE_TOKENS):
            logits = self._forward(prompt[start : start + PIECE_TOKENS], stop)
        while (token := _choose(logits, temperature)) not in self.vocabulary.ends:
            yield token
            logits = self._forward([token], stop)

    def _crop(self, surplus: int) -> bool:
        layers = getattr(self._cache, "layers", [None])
        if any(type(layer).__name__ not in _REWINDABLE for layer in layers):
            return False
        windows = [getattr(layer, "sliding_window", None) for layer in layers]
        if any(window and window <= len(self._seen) for window in windows):
            return False  # the oldest entries have been dropped
        self._cache.crop(-surplus)
        return True

    def _forward(self, tokens: Sequence[int], stop: CancelSignal) -> torch.Tensor:
        background.check(stop)
        # One token is soon done, and finishing it keeps the cache for the next request.
        self._stops[:] = [stop] if len(tokens) > 1 else []
        cache, seen = self._cache, self._seen
        self._cache, self._seen = None, []  # an interrupted pass leaves the cache inconsistent
        with torch.inference_mode():
            output = self._network(
                input_ids=torch.tensor([tokens], device=self._network.device),
                use_cache=True,
                **{self._cache_name: cache},
                **self._last_only,
            )
        self._stops.clear()
        self._cache, self._seen = output[self._cache_name], [*seen, *tokens]
        logits: torch.Tensor = output.logits[0, -1].float()
        return logits


class _WideningLinear(torch.nn.Linear):
    """A bfloat16 layer that multiplies in float32 when it has many tokens to read.

    Writing a token is bound by memory traffic, which bfloat16 halves. Reading a prompt is bound by
    arithmetic, which most processors do several times faster in float32.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.numel() == self.in_features:
            return super().forward(input)
        wide = input.float()
        parts = [
            functional.linear(wide, rows.float()) for rows in torch.split(self.weight, WIDENED_ROWS)
        ]
        output = torch.cat(parts, dim=-1)
        return (output if self.bias is None else output + self.bias).to(input.dtype)


def load(path: Path, weight_bytes: int, stop: CancelSignal) -> Engine:
    library: Any = transformers
    no_code = {"local_files_only": True, "trust_remote_code": False}
    config = library.AutoConfig.from_pretrained(path, **no_code)
    tokenizer = library.AutoTokenizer.from_pretrained(path, **no_code)
    background.check(stop)
    device = _device(weight_bytes)
    network, report = library.AutoModelForCausalLM.from_pretrained(
        path,
        dtype=_precision(config.dtype, weight_bytes, device),
        use_safetensors=True,
        output_loading_info=True,
        **no_code,
    )
    if missing := sorted(report["missing_keys"]):  # transformers fills these with random numbers
        raise ValueError(f"its weights lack {len(missing)} tensors, such as {missing[0]}")
    background.check(stop)
    network.to(device)
    if device == "cpu" and network.dtype == torch.bfloat16:
        for module in network.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = _WideningLinear
    engine = Engine(network, tokenizer)
    # The weights are mapped, not read. One pass reads them, before any run's clock starts.
    next(engine.generate([0, 0], 0, stop), None)
    return engine


def _device(weight_bytes: int) -> str:
    if torch.cuda.is_available() and torch.cuda.mem_get_info()[0] > memory.needed(weight_bytes):
        return "cuda"
    if torch.backends.mps.is_available() and (
        torch.backends.mps.is_macos_or_newer(14, 0)  # the first with bfloat16
        and torch.mps.recommended_max_memory() > memory.needed(weight_bytes)
    ):
        return "mps"
    return "cpu"


def _precision(stored: torch.dtype | None, weight_bytes: int, device: str) -> torch.dtype:
    if stored in (torch.bfloat16, torch.float16):
        return torch.bfloat16 if device == "cpu" else stored
    available = memory.available()
    # Weights that do not state their precision may double in float32.
    wanted = memory.needed(weight_bytes if stored else 2 * weight_bytes)
    return torch.bfloat16 if available is not None and available < wanted else torch.float32


def _choose(logits: torch.Tensor, temperature: float) -> int:
    if not temperature:
        return int(logits.argmax())
    scaled = (logits - logits.max()).cpu().double() / temperature
    return int(torch.multinomial(scaled.softmax(dim=-1), 1))
