"""Makes a model from a name such as "anthropic/claude-sonnet-4-6"."""

from typing import TYPE_CHECKING

from fsm_agent.errors import ConfigError
from fsm_agent.providers.model import Model
from fsm_agent.providers.options import ApiKey, ModelOptions
from fsm_agent.providers.presets import ALIASES, PRESETS
from fsm_agent.support.text import preview, suggestion

if TYPE_CHECKING:
    import httpx

_PROVIDERS = (*PRESETS, "local")
_FAMILIES = {"claude": "anthropic", "gemini": "gemini", "deepseek": "deepseek"}


def resolve(
    name: str,
    *,
    base_url: str | None = None,
    api_key: ApiKey | None = None,
    options: ModelOptions | None = None,
    http_client: "httpx.AsyncClient | None" = None,
) -> Model:
    """The model called "provider/model". Nothing is sent or downloaded yet.

    `api_key` is a key, or a function (sync or async) that is asked for one before each request.
    """
    provider, model = _split(name)
    if not isinstance(options, ModelOptions | None):
        raise ConfigError(f"options must be a ModelOptions, not a {type(options).__name__}.")
    options = options or ModelOptions()
    if provider == "local":
        if base_url:
            raise ConfigError(
                f"{name} runs in this process, so it takes no base_url. "
                f"For a server, name the model openai/{model}."
            )
        from fsm_agent.providers.local import LocalModel

        return LocalModel(model, options)

    from fsm_agent.providers.http.endpoint import locate
    from fsm_agent.providers.http.remote import RemoteModel

    endpoint = locate(provider, model, base_url, api_key, options.extra_headers)
    return RemoteModel(f"{provider}/{model}", endpoint, options, http_client)


def _split(name: str) -> tuple[str, str]:
    if not isinstance(name, str):
        raise ConfigError(f"A model's name is text, provider/model, not a {type(name).__name__}.")
    written, slash, model = (part.strip() for part in name.partition("/"))
    provider = ALIASES.get(written.lower(), written.lower())
    if not model and provider in _PROVIDERS:
        raise ConfigError(f"{name!r} names a provider but no model. Write {provider}/MODEL.")
    if not slash:
        likely = _FAMILIES.get(provider.partition("-")[0], "openai")
        raise ConfigError(
            f"The model {preview(name)!r} names no provider. Write provider/model, such as "
            f"{likely}/{preview(written) or 'MODEL'}. The providers: {', '.join(_PROVIDERS)}."
        )
    if provider not in _PROVIDERS:
        raise ConfigError(
            f"There is no provider {preview(written)!r}.{suggestion(provider, _PROVIDERS)} "
            "For any other server, write openai/MODEL and give its base_url."
        )
    return provider, model
