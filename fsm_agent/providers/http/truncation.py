"""Notices a prompt that the server cut to fit its context window, as Ollama does with no error."""

import warnings

from fsm_agent.conversation import estimates
from fsm_agent.conversation.messages import Usage
from fsm_agent.providers.model import Request

SMALLEST_WINDOW = 2048  # tokens; a shorter prompt is never cut


def warn_if_cut(model: str, request: Request, usage: Usage | None) -> None:
    """Warn, once in a run, if the server counted under half of the prompt's estimated tokens."""
    if usage is None or warn_if_cut in request.cache:
        return
    # Characters and not bytes, which would overrate text that is not English.
    texts = [message.content for message in request.messages]
    texts += (call.arguments for message in request.messages for call in message.tool_calls)
    size = sum(map(len, texts)) + estimates.schemas_size(request.tools)
    sent = size // estimates.BYTES_A_TOKEN
    if sent > SMALLEST_WINDOW and 0 < usage.input_tokens < sent / 2:
        request.cache[warn_if_cut] = True
        warnings.warn(  # with no counts, since Python keeps each distinct text for good
            f"{model} read under half of its prompt, so the server has probably cut it to fit "
            "its context window. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH.",
            stacklevel=2,
        )
