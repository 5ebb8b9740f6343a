"""Which protocol, URL and headers a request takes, given its dialect."""

import httpx
from attrs import evolve, field, frozen

from fsm_agent.providers.dialects import Dialect
from fsm_agent.providers.http.endpoint import Endpoint
from fsm_agent.providers.options import ModelOptions
from fsm_agent.providers.presets import RESPONSES
from fsm_agent.providers.protocols.anthropic_reply import AnthropicDecoder
from fsm_agent.providers.protocols.anthropic_request import AnthropicEncoder
from fsm_agent.providers.protocols.chat_reply import ChatDecoder
from fsm_agent.providers.protocols.chat_request import ChatEncoder
from fsm_agent.providers.protocols.decoder import Decoder
from fsm_agent.providers.protocols.encoder import Encoder
from fsm_agent.providers.protocols.responses_reply import ResponsesDecoder
from fsm_agent.providers.protocols.responses_request import ResponsesEncoder

PROTOCOLS: dict[str, tuple[type[Encoder], type[Decoder]]] = {
    "chat": (ChatEncoder, ChatDecoder),
    "responses": (ResponsesEncoder, ResponsesDecoder),
    "anthropic": (AnthropicEncoder, AnthropicDecoder),
}

_BETA = "anthropic-beta"
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",
    "user-agent": "fsm-agent",
}


@frozen
class Route:
    """One way to send a model's requests."""

    endpoint: Endpoint
    encoder: Encoder
    own_betas: str = field(repr=False)  # from the user's client, whose header ours would replace

    def decoder(self) -> Decoder:
        kind, encoder = PROTOCOLS[self.endpoint.preset.protocol][1], self.encoder
        return kind(encoder.origin, encoder.options.max_output_tokens, encoder.dialect)

    def headers(self, key: str) -> dict[str, str]:
        ours = self.encoder.headers()
        headers = {**_HEADERS, **ours, **self.endpoint.credentials.headers(key)}
        if _BETA in ours:
            names = f"{self.own_betas},{headers[_BETA]},{ours[_BETA]}".replace(" ", "").split(",")
            headers[_BETA] = ",".join(dict.fromkeys(filter(None, names)))
        return headers


class Routes:
    """One model's current dialect, and its routes. Each is made once: runs cache by encoder."""

    def __init__(
        self, endpoint: Endpoint, options: ModelOptions, client: httpx.AsyncClient | None
    ) -> None:
        self.dialect = endpoint.dialect  # replaced whole, so a call in progress keeps its own
        self._endpoint, self._options = endpoint, options
        self._effort = options.extra_body.get("reasoning_effort", options.reasoning_effort)
        self._betas = client.headers.get(_BETA, "") if client else ""
        self._made: dict[tuple[Dialect, bool], Route] = {}
        self.get(endpoint.dialect, has_tools=False)  # so that a bad option is refused at once

    def get(self, dialect: Dialect, *, has_tools: bool) -> Route:
        is_chat = self._endpoint.preset.protocol == "chat"
        key = dialect, is_chat and dialect.moves_to_responses(self._effort, has_tools)
        return self._made.get(key) or self._made.setdefault(key, self._make(*key))

    def _make(self, dialect: Dialect, moved: bool) -> Route:
        endpoint = self._endpoint
        if moved:
            endpoint = endpoint.as_responses()
            dialect = evolve(dialect, **RESPONSES, converts_extra_body=True)
        kind = PROTOCOLS[endpoint.preset.protocol][0]
        encoder = kind(endpoint.model, self._options, dialect, endpoint.origin)
        return Route(endpoint, encoder, self._betas)
