"""The providers that have a name: where each lives, and how it bends its protocol."""

from typing import Literal

from attrs import frozen


@frozen
class Dialect:
    """What a server demands of a request, beyond its protocol."""

    id_pattern: str = r"(?s).+"  # a call id that does not match is replaced on the wire
    unique_ids: bool = False  # across the whole history, not only within a reply
    limit_field: str = "max_tokens"
    asks_for_usage: bool = True
    nests_effort: bool = False
    needs_reasoning: bool = False  # on every turn that has calls
    needs_signature: bool = False  # on the first call of every turn
    needs_reply_after_tools: bool = False  # before the next user message


@frozen
class Preset:
    protocol: Literal["chat", "responses", "anthropic"]
    base_url: str
    key_variables: tuple[str, ...]
    dialect: Dialect = Dialect()
    needs_key: bool = True
    url_variable: str = ""


PRESETS = {
    "openai": Preset(
        "chat",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        Dialect(id_pattern=r"(?s).{1,40}", limit_field="max_completion_tokens"),
        url_variable="OPENAI_BASE_URL",
    ),
    "openai-responses": Preset(
        "responses",
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        Dialect(id_pattern=r"(?s).{1,64}", unique_ids=True, limit_field="max_output_tokens"),
        url_variable="OPENAI_BASE_URL",
    ),
    "anthropic": Preset(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY",),
        Dialect(id_pattern=r"[a-zA-Z0-9_-]+", unique_ids=True),
        url_variable="ANTHROPIC_BASE_URL",
    ),
    "openrouter": Preset(
        "chat",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        Dialect(nests_effort=True),
    ),
    "groq": Preset("chat", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",)),
    "deepseek": Preset(
        "chat", "https://api.deepseek.com", ("DEEPSEEK_API_KEY",), Dialect(needs_reasoning=True)
    ),
    "mistral": Preset(
        "chat",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        Dialect(
            id_pattern=r"[a-zA-Z0-9]{9}",
            unique_ids=True,
            asks_for_usage=False,
            needs_reply_after_tools=True,
        ),
    ),
    "gemini": Preset(
        "chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        Dialect(limit_field="max_completion_tokens", needs_signature=True),
    ),
    "ollama": Preset("chat", "http://localhost:11434/v1", ("OLLAMA_API_KEY",), needs_key=False),
    "llamacpp": Preset("chat", "http://localhost:8080/v1", ("LLAMA_API_KEY",), needs_key=False),
    "vllm": Preset("chat", "http://localhost:8000/v1", ("VLLM_API_KEY",), needs_key=False),
}

ALIASES = {"llama.cpp": "llamacpp", "llama-cpp": "llamacpp"}

KEY_VARIABLES = frozenset(name for preset in PRESETS.values() for name in preset.key_variables)
