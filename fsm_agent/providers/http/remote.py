"""A model behind HTTP, in any of the three protocols."""

import contextlib
import ssl
from collections.abc import AsyncIterator

import httpx

from fsm_agent.conversation.messages import Usage
from fsm_agent.providers.http import body, truncation
from fsm_agent.providers.http.clients import Client
from fsm_agent.providers.http.descriptors import system_errors
from fsm_agent.providers.http.draft import Draft
from fsm_agent.providers.http.endpoint import Endpoint
from fsm_agent.providers.http.environment import client_factory
from fsm_agent.providers.http.pool import Pool, send
from fsm_agent.providers.http.routes import Routes
from fsm_agent.providers.model import Chunk, ModelError, Request
from fsm_agent.providers.options import ModelOptions
from fsm_agent.providers.protocols import failures
from fsm_agent.support.text import describe, preview, printable, redact

MAX_MESSAGE_CHARACTERS = 1000
ERROR_BODY_SECONDS = 5.0
LINGER_SECONDS = 0.25

_ID_HEADERS = ("x-request-id", "request-id", "apim-request-id", "mistral-correlation-id", "cf-ray")


class RemoteModel:
    """Streams replies over HTTP.

    When a refusal says how the request must differ, it is sent again in that form. Each remedy is
    tried at most once in a call, and is kept for later calls only if it led to a reply.
    """

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        options: ModelOptions,
        http_client: httpx.AsyncClient | None,
    ) -> None:
        self.name = name
        self._endpoint = endpoint
        self._pool = Pool(client_factory(endpoint.url, http_client))
        self._routes = Routes(endpoint, options, http_client)
        # Without a fixed key, the account is behind a key function or the user's client.
        account = self.secrets or id(self if endpoint.credentials.present else http_client)
        self.rate_limit_key = (endpoint.model, endpoint.address, hash(account))

    @property
    def secrets(self) -> tuple[str, ...]:
        return self._endpoint.credentials.secrets()

    async def learn_key(self) -> None:
        """Ask the key function before any request, so that `secrets` has its token."""
        with contextlib.suppress(ModelError):  # the next request reports it
            await self._endpoint.credentials.key()

    def __repr__(self) -> str:
        return f"<model {self.name} at {self._endpoint.address}>"

    async def aclose(self) -> None:
        """Close the idle connections. The model can still be used."""
        await self._pool.aclose()

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        draft = Draft(self.name, self._routes, request)
        while True:
            route, key = draft.route, await self._endpoint.credentials.key()
            decoder, client = route.decoder(), await self._pool.borrow()
            errors: tuple[type[Exception], ...] = (ModelError, *client.errors)
            response, reusable = None, False
            try:
                response = await send(client, route.request(draft.content, key))
                pieces = body.pieces(response)
                if not response.is_success:
                    start, reusable = await body.start_of(pieces, ERROR_BODY_SECONDS), True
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
                reusable = True
                break
            except errors as error:
                failure = self._report(error, response, route.endpoint, key, decoder.usage())
            finally:
                await self._release(client, response, reusable)
            if decoder.has_output:
                raise failure
            draft.revise(failure)
        draft.accept()
        if self._endpoint.dialect.cuts_prompts:
            truncation.warn_if_cut(self.name, request, reply.usage)
        yield reply

    async def _release(
        self, client: Client, response: httpx.Response | None, reusable: bool
    ) -> None:
        keep = False
        try:
            with contextlib.suppress(*client.errors):
                if response is not None:
                    await response.aclose()
                keep = reusable
        finally:
            await self._pool.give_back(client, keep)

    def _report(
        self,
        error: Exception,
        response: httpx.Response | None,
        endpoint: Endpoint,
        key: str,
        usage: Usage | None,
    ) -> ModelError:
        """The error with its status, request id and advice, cut to length and free of keys."""
        if not isinstance(error, ModelError):
            error = _network_failure(error, response, endpoint.address)
        secrets = endpoint.credentials.secrets(key)
        text = f"{self.name}: {_safe(str(error), secrets, MAX_MESSAGE_CHARACTERS)}"
        status = request_id = None
        if response is not None:
            status = response.status_code
            named = (response.headers.get(name) for name in _ID_HEADERS)
            request_id = _safe(error.request_id or next(filter(None, named), ""), secrets, 100)
            text += f" (HTTP {status}{f', request {request_id}' if request_id else ''})"
            text += _advice(status, text, endpoint)
        return ModelError(
            text,
            error.kind,
            status=status,
            request_id=request_id or None,
            retry_after=error.retry_after,
            usage=usage,
        )


def _network_failure(error: Exception, response: httpx.Response | None, address: str) -> ModelError:
    *_, cause = error, *system_errors(error)  # httpx's own error often has no message
    if isinstance(cause, ssl.SSLCertVerificationError):
        return ModelError(
            f"The certificate of {address} is not trusted: {describe(cause)}. "
            "To trust a private authority, set SSL_CERT_FILE."
        )
    what = "No answer from" if response is None else "The reply broke off from"
    return ModelError(f"{what} {address}: {describe(cause)}", "retry")


def _advice(status: int, text: str, endpoint: Endpoint) -> str:
    if status == httpx.codes.UNAUTHORIZED:
        return f". Check {' or '.join(endpoint.preset.key_variables)}, or api_key."
    if status in (httpx.codes.NOT_FOUND, httpx.codes.METHOD_NOT_ALLOWED):
        return f". Check the model's name, and the address: {endpoint.address}"
    return f". {failures.FEWER_TOOLS}" if failures.TOO_MANY_TOOLS.search(text) else ""


def _safe(text: str, secrets: tuple[str, ...], limit: int) -> str:
    return preview(printable(preview(redact(text, secrets), limit)), limit)
