"""A model behind HTTP, in any of the three protocols."""

import contextlib
import ssl
from collections.abc import AsyncIterator

import httpx

from fsm_agent.providers.http import body
from fsm_agent.providers.http.clients import DROPS, TIMEOUT, Client, client_factory
from fsm_agent.providers.http.endpoint import Endpoint
from fsm_agent.providers.http.pool import Pool
from fsm_agent.providers.model import Chunk, ModelError, Request
from fsm_agent.providers.options import ModelOptions
from fsm_agent.providers.protocols import failures
from fsm_agent.providers.protocols.anthropic_reply import AnthropicDecoder
from fsm_agent.providers.protocols.anthropic_request import AnthropicEncoder
from fsm_agent.providers.protocols.chat_reply import ChatDecoder
from fsm_agent.providers.protocols.chat_request import ChatEncoder
from fsm_agent.providers.protocols.decoder import Decoder
from fsm_agent.providers.protocols.encoder import Encoder
from fsm_agent.providers.protocols.responses_reply import ResponsesDecoder
from fsm_agent.providers.protocols.responses_request import ResponsesEncoder
from fsm_agent.support.text import describe, preview, printable, redact

MAX_MESSAGE_CHARACTERS = 1000
MAX_REOPENINGS = 3  # only a user's client can hold more than one stale connection
ERROR_BODY_SECONDS = 5.0
LINGER_SECONDS = 0.25

PROTOCOLS: dict[str, tuple[type[Encoder], type[Decoder]]] = {
    "chat": (ChatEncoder, ChatDecoder),
    "responses": (ResponsesEncoder, ResponsesDecoder),
    "anthropic": (AnthropicEncoder, AnthropicDecoder),
}

_EXTENSIONS = {"timeout": TIMEOUT.as_dict()}
_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id", "mistral-correlation-id", "cf-ray")


class RemoteModel:
    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        options: ModelOptions,
        http_client: httpx.AsyncClient | None,
    ) -> None:
        encoder, self._decoder = PROTOCOLS[endpoint.preset.protocol]
        self.name = name
        self.secrets = endpoint.secrets
        self._endpoint = endpoint
        self._output_limit = options.max_output_tokens
        self._encoder = encoder(name.partition("/")[2], options, endpoint.dialect, endpoint.origin)
        self._pool = Pool(client_factory(endpoint.url, http_client))

    def __repr__(self) -> str:
        return f"<model {self.name} at {self._endpoint.address}>"

    async def aclose(self) -> None:
        """Close the idle connections. The model can still be used."""
        await self._pool.aclose()

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        content = self._encoder.encode(request)
        decoder = self._decoder(self._endpoint.origin, self._output_limit)
        client, response, healthy = self._pool.borrow(), None, False
        try:
            response = await self._send(client, content)
            pieces = body.pieces(response)
            if not response.is_success:
                start = await body.start_of(pieces, ERROR_BODY_SECONDS)
                healthy = True
                raise failures.from_response(response.status_code, response.headers, start)
            try:
                async for piece in pieces:
                    for chunk in decoder.feed(piece):
                        yield chunk
                    if decoder.ended:
                        break
            except client.errors:
                if not decoder.complete:
                    raise
            reply = decoder.reply()
            # Only a response that was read to its end leaves its connection fit for another.
            await body.start_of(pieces, LINGER_SECONDS)
            healthy = True
        except ModelError as error:
            raise self._report(error, response, decoder) from None
        except client.errors as error:
            raise self._report(self._lost(error, response), response, decoder) from None
        finally:
            await self._release(client, response, healthy)
        yield reply

    async def _send(self, client: Client, content: bytes) -> httpx.Response:
        url, headers = self._endpoint.url, self._endpoint.headers
        request = httpx.Request(
            "POST", url, headers=headers, content=content, extensions=_EXTENSIONS
        )
        for _ in range(MAX_REOPENINGS):
            try:
                return await client.send(request)
            except DROPS:
                if not client.reused:
                    raise
        return await client.send(request)

    async def _release(
        self, client: Client, response: httpx.Response | None, healthy: bool
    ) -> None:
        keep = False
        try:
            with contextlib.suppress(*client.errors):
                if response is not None:
                    await response.aclose()
                keep = healthy
        finally:
            await (self._pool.give_back(client) if keep else client.aclose())

    def _lost(self, error: Exception, response: httpx.Response | None) -> ModelError:
        cause, address = _root(error), self._endpoint.address
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ModelError(
                f"The certificate of {address} is not trusted: {describe(cause)}. "
                "To trust a private authority, set SSL_CERT_FILE."
            )
        what = "No answer from" if response is None else "The reply broke off from"
        return ModelError(f"{what} {address}: {describe(cause)}", "retry")

    def _report(
        self, error: ModelError, response: httpx.Response | None, decoder: Decoder
    ) -> ModelError:
        """The one way out for a failure, so that none is unbounded or holds a key."""
        text = f"{self.name}: {self._safe(str(error), MAX_MESSAGE_CHARACTERS)}"
        status = request_id = None
        if response is not None:
            status = response.status_code
            named = (response.headers.get(name) for name in _ID_HEADERS)
            request_id = self._safe(error.request_id or next(filter(None, named), ""), 100) or None
            text += f" (HTTP {status}{f', request {request_id}' if request_id else ''})"
            text += self._advice(status)
        return ModelError(
            text,
            error.kind,
            status=status,
            request_id=request_id,
            retry_after=error.retry_after,
            usage=decoder.usage(),
        )

    def _advice(self, status: int) -> str:
        if status == httpx.codes.UNAUTHORIZED:
            return f". Check {' or '.join(self._endpoint.preset.key_variables)}, or api_key."
        if status in (httpx.codes.NOT_FOUND, httpx.codes.METHOD_NOT_ALLOWED):
            return f". Check the model's name, and the address: {self._endpoint.address}"
        return ""

    def _safe(self, text: str, limit: int) -> str:
        return preview(printable(preview(redact(text, self.secrets), limit)), limit)


def _root(error: BaseException) -> BaseException:
    """The system's own error, where there is one: httpx's often has no message."""
    link: BaseException | None = error
    for _ in range(10):
        link = link and (link.__cause__ or link.__context__)
        if isinstance(link, OSError) and link.errno:
            error = link
    return error
