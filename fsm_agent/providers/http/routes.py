"""Which protocol, URL and headers a request takes, given its dialect."""

from functools import partial

import httpx
from attrs import evolve

from fsm_agent.providers.dialects import Dialect
from fsm_agent.providers.http.clients import TIMEOUT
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

Form = tuple[httpx.URL, str | None, bytes]  # all that a dialect can change in a request

_EXTENSIONS = {"timeout": TIMEOUT.as_dict()}
_BETA = "anthropic-beta"
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "accept-encoding": "identity",
    "user-agent": "fsm-agent",
}


class Route:
    """One way to send a model's requests. `own_betas` is a header of the user's client."""

    def __init__(
        self, endpoint: Endpoint, options: ModelOptions, dialect: Dialect, own_betas: str
    ) -> None:
        self.endpoint, self._own_betas = endpoint, own_betas
        encoder, decoder = PROTOCOLS[endpoint.preset.protocol]
        self.encoder = encoder(endpoint.model, options, dialect, endpoint.origin)
        self.decoder = partial(decoder, endpoint.origin, options.max_output_tokens, dialect)
        self._last: tuple[str, httpx.Headers] | None = None  # a key, and the headers that carry it

    def form(self, content: bytes) -> Form:
        return self.endpoint.url, self.encoder.headers().get(_BETA), content

    def request(self, content: bytes, key: str) -> httpx.Request:
        if (last := self._last) is None or last[0] != key:
            last = self._last = key, self._headers(key)
        # With a stream, httpx neither adds headers nor decodes ours again for each request.
        url, body = self.endpoint.url, httpx.ByteStream(content)
        request = httpx.Request("POST", url, headers=last[1], stream=body, extensions=_EXTENSIONS)
        request.headers["Content-Length"] = str(len(request.read()))
        return request

    def _headers(self, key: str) -> httpx.Headers:
        ours = self.encoder.headers()
        headers = httpx.Headers({"Host": self.endpoint.url.netloc.decode(), **_HEADERS, **ours})
        headers.update(self.endpoint.credentials.headers(key))
        if _BETA in ours:
            names = f"{self._own_betas},{headers[_BETA]},{ours[_BETA]}".replace(" ", "").split(",")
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
        self._made: dict[tuple[Dialect, bool, bool], Route] = {}
        self.get(endpoint.dialect, has_tools=False)  # so that a bad option is refused at once

    def get(self, dialect: Dialect, *, has_tools: bool, has_phases: bool = False) -> Route:
        endpoint = self._endpoint
        is_chat = endpoint.preset.protocol == "chat"
        moved = is_chat and dialect.moves_to_responses(self._effort, has_tools)
        if route := self._made.get(key := (dialect, moved, has_phases)):
            return route
        if not has_phases:
            dialect = evolve(dialect, tool_changes=False)  # and so no header for its beta
        if moved:
            endpoint = endpoint.as_responses()
            dialect = evolve(dialect, **RESPONSES, converts_extra_body=True)
        return self._made.setdefault(key, Route(endpoint, self._options, dialect, self._betas))
