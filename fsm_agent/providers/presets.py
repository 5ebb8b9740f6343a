"""The named providers: the address, key variables and dialect of each."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from attrs import evolve, field, frozen

from fsm_agent.providers.dialects import Dialect


@frozen
class Preset:
    """A provider. Its address is `base_url`, `scope` and `path`, and then the protocol's path."""

    protocol: Literal["chat", "responses", "anthropic"]
    base_url: str  # empty where each user has their own
    key_variables: tuple[str, ...]  # the first that is set is used
    dialect: Dialect = field(factory=Dialect)
    needs_key: bool = True
    url_variable: str = ""
    key_header: str = ""  # the key goes in this header, and not as a bearer token
    token_variable: str = ""  # the one of `key_variables` that holds a bearer token all the same
    takes_tokens: bool = False  # an `api_key` that is a function or a JWT is a bearer token too
    scope: str = ""
    path: str = ""
    # The variables that fill each {field} of `base_url` and `scope`.
    fields: Mapping[str, tuple[str, ...]] = field(factory=dict)
    region_urls: Mapping[str, str] = field(factory=dict)  # exceptions to `base_url`
    rename: tuple[str, str] = ("", "")  # a pattern in the model's name, and its replacement
    # Other values for these fields, for the models whose name matches a pattern.
    variants: Mapping[str, Mapping[str, Any]] = field(factory=dict)

    def for_model(self, model: str) -> "Preset":
        matching = (each for key, each in self.variants.items() if re.search(key, model, re.I))
        return evolve(self, **next(matching, {}))


RESPONSES: Mapping[str, Any] = {
    "id_pattern": r"(?s).{1,64}",
    "unique_ids": True,
    "limit_field": "max_output_tokens",
    "max_tools": None,
}
_OPENAI = Dialect(
    id_pattern=r"(?s).{1,40}",
    limit_field="max_completion_tokens",
    max_tools=128,
    has_responses=True,
)
_CLAUDE = Dialect(id_pattern=r"[a-zA-Z0-9_-]+", unique_ids=True, cached_models=".")
_GEMINI = Dialect(limit_field="max_completion_tokens", needs_signature=True, max_tools=512)
_OPENAI_API = Preset(
    "chat",
    "https://api.openai.com/v1",
    ("OPENAI_API_KEY",),
    evolve(_OPENAI, allowed_tools=True),
    url_variable="OPENAI_BASE_URL",
)

PRESETS = {
    "openai": _OPENAI_API,
    "openai-responses": evolve(
        _OPENAI_API, protocol="responses", dialect=Dialect(**RESPONSES, allowed_tools=True)
    ),
    "anthropic": Preset(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        _CLAUDE,
        url_variable="ANTHROPIC_BASE_URL",
        key_header="x-api-key",
        token_variable="ANTHROPIC_AUTH_TOKEN",
    ),
    "openrouter": Preset(
        "chat",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        Dialect(nests_effort=True, cached_models="^~?anthropic/"),
    ),
    "groq": Preset(
        "chat", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",), Dialect(max_tools=128)
    ),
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
        _GEMINI,
    ),
    "azure": Preset(
        "chat",
        "",
        ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"),
        _OPENAI,
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_header="api-key",
        token_variable="AZURE_OPENAI_AD_TOKEN",
        takes_tokens=True,
        path="/openai/v1",
    ),
    "bedrock": Preset(
        "chat",
        "https://bedrock-mantle.{region}.api.aws",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        url_variable="AWS_BEDROCK_BASE_URL",
        path="/v1",
        fields={"region": ("AWS_REGION", "AWS_DEFAULT_REGION")},
        variants={
            "claude": {
                "protocol": "anthropic",
                "dialect": _CLAUDE,
                "url_variable": "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
                "path": "/anthropic",
            },
            r"gpt-\d": {"dialect": _OPENAI, "path": "/openai/v1"},
        },
    ),
    "vertex": Preset(
        "chat",
        "https://{region}-aiplatform.googleapis.com/v1",
        ("CLOUDSDK_AUTH_ACCESS_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN"),
        scope="/projects/{project}/locations/{region}",
        path="/endpoints/openapi",
        fields={
            "project": ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"),
            "region": ("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"),
        },
        region_urls={
            "global": "https://aiplatform.googleapis.com/v1",
            "us": "https://aiplatform.us.rep.googleapis.com/v1",
            "eu": "https://aiplatform.eu.rep.googleapis.com/v1",
        },
        variants={
            "claude": {
                "protocol": "anthropic",
                "dialect": evolve(_CLAUDE, body_version="vertex-2023-10-16"),
                "url_variable": "ANTHROPIC_VERTEX_BASE_URL",
                "path": "/publishers/anthropic/models",
                "fields": {
                    "project": ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"),
                    "region": ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"),
                },
                "rename": ("^anthropic/", ""),
            },
            "gemini": {"dialect": _GEMINI, "rename": ("^gemini", "google/gemini")},
        },
    ),
    "ollama": Preset(
        "chat",
        "http://localhost:11434/v1",
        ("OLLAMA_API_KEY",),
        Dialect(cuts_prompts=True),
        needs_key=False,
    ),
    "llamacpp": Preset("chat", "http://localhost:8080/v1", ("LLAMA_API_KEY",), needs_key=False),
    "vllm": Preset("chat", "http://localhost:8000/v1", ("VLLM_API_KEY",), needs_key=False),
}

ALIASES = {"llama.cpp": "llamacpp", "llama-cpp": "llamacpp"}

KEY_VARIABLES = frozenset(name for preset in PRESETS.values() for name in preset.key_variables)
