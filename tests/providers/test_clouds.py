"""The addresses and keys of Azure, Bedrock and Vertex, and keys that a function gives."""

import asyncio
import itertools
import threading
import traceback

import pytest

from fsm_agent.errors import ConfigError
from fsm_agent.providers import ModelError, resolve
from fsm_agent.providers.http.credentials import MAX_RECENT_TOKENS
from fsm_agent.providers.presets import KEY_VARIABLES
from tests.providers.server import Server, failure
from tests.providers.wire import Fake, ask

AZURE = {"AZURE_OPENAI_ENDPOINT": "https://r.openai.azure.com/"}
AWS = {"AWS_DEFAULT_REGION": "eu-west-1"}
GOOGLE = {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "global"}
MANTLE = "https://bedrock-mantle.eu-west-1.api.aws"
CLAUDE = "publishers/anthropic/models/claude-opus-5@1:streamRawPredict"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    others = ("AWS_REGION", "CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID")
    for name in (*KEY_VARIABLES, *AZURE, *AWS, *GOOGLE, *others):
        monkeypatch.delenv(name, raising=False)
    return lambda variables: [monkeypatch.setenv(*each) for each in variables.items()]


@pytest.mark.parametrize(
    ("name", "variables", "url"),
    [
        ("azure/d", AZURE, "https://r.openai.azure.com/openai/v1/chat/completions"),
        ("bedrock/openai.gpt-oss-120b", AWS, f"{MANTLE}/v1/chat/completions"),
        ("bedrock/openai.gpt-5.5", AWS, f"{MANTLE}/openai/v1/responses"),
        ("bedrock/anthropic.claude-opus-5", AWS, f"{MANTLE}/anthropic/v1/messages"),
        (
            "vertex/gemini-3",
            GOOGLE,
            "https://aiplatform.googleapis.com/v1/projects/p/locations/global"
            "/endpoints/openapi/chat/completions",
        ),
        (
            "vertex/claude-opus-5@1",
            {**GOOGLE, "CLOUD_ML_REGION": "us-east5", "ANTHROPIC_VERTEX_PROJECT_ID": "q"},
            f"https://us-east5-aiplatform.googleapis.com/v1/projects/q/locations/us-east5/{CLAUDE}",
        ),
        (
            "vertex/anthropic/claude-opus-5@1",
            {**GOOGLE, "ANTHROPIC_VERTEX_BASE_URL": "http://h/v1"},
            f"http://h/v1/projects/p/locations/global/{CLAUDE}",
        ),
    ],
)
async def test_an_address_from_the_environment(name, variables, url, environment):
    environment(variables)
    fake = Fake(name, base_url=None)
    await fake.body()
    assert str(fake.requests[0].url) == url


@pytest.mark.parametrize(
    ("name", "base", "path"),
    [
        *(
            ("azure/d", each, "/openai/v1/chat/completions")
            for each in ("", "/openai", "/openai/v1/", "/openai/v1/chat/completions")
        ),
        ("azure/d", "/v1", "/v1/chat/completions"),
        *(
            ("bedrock/claude", each, "/anthropic/v1/messages")
            for each in ("", "/anthropic", "/anthropic/v1", "/openai/v1")
        ),
        ("vertex/claude-opus-5@1", "/projects/a/locations/b", f"/projects/a/locations/b/{CLAUDE}"),
        ("vertex/m", "/endpoints/openapi", "/endpoints/openapi/chat/completions"),
    ],
)
async def test_a_base_url_may_have_any_part_of_the_path(name, base, path):
    fake = Fake(name, base_url=f"http://h{base}")
    await fake.body()
    assert fake.requests[0].url.path == path


async def test_the_bodies_that_vertex_takes():
    claude = await Fake("vertex/claude-opus-5").body()
    assert claude["anthropic_version"] == "vertex-2023-10-16" and "model" not in claude
    for name in ("vertex/gemini-3", "vertex/google/gemini-3"):
        assert (await Fake(name).body())["model"] == "google/gemini-3"


@pytest.mark.parametrize(
    ("name", "variables", "words"),
    [
        ("azure/d", {}, "resource: set AZURE_OPENAI_ENDPOINT"),
        ("bedrock/m", {}, "region: set AWS_REGION"),
        ("bedrock/m", {"AWS_REGION": "other.test/"}, "AWS_REGION must hold"),
        ("bedrock/m", AWS, "key: set AWS_BEARER_TOKEN_BEDROCK"),
        ("vertex/m", {"GOOGLE_CLOUD_PROJECT": "p"}, "region: set GOOGLE_CLOUD_LOCATION"),
        ("vertex/m", {"CLOUD_ML_REGION": "eu"}, "project: set GOOGLE_CLOUD_PROJECT"),
        ("vertex/m", {**GOOGLE, "GOOGLE_CLOUD_PROJECT": "../p"}, "PROJECT must hold"),
    ],
)
def test_a_missing_or_bad_setting_is_named(name, variables, words, environment):
    environment(variables)
    with pytest.raises(ConfigError, match=words):
        resolve(name)


@pytest.mark.parametrize(
    ("name", "variable", "api_key", "header"),
    [
        ("azure/d", "AZURE_OPENAI_API_KEY", None, "api-key"),
        ("azure/d", "AZURE_OPENAI_AD_TOKEN", None, "authorization"),
        ("azure/d", "AZURE_OPENAI_API_KEY", lambda: "given", "authorization"),
        ("azure/d", "AZURE_OPENAI_API_KEY", "eyJa.b.given", "authorization"),
        ("anthropic/m", "ANTHROPIC_AUTH_TOKEN", None, "authorization"),
        ("anthropic/m", "ANTHROPIC_AUTH_TOKEN", "given", "x-api-key"),
        ("bedrock/claude", "AWS_BEARER_TOKEN_BEDROCK", None, "authorization"),
        ("vertex/claude", "CLOUDSDK_AUTH_ACCESS_TOKEN", None, "authorization"),
    ],
)
async def test_the_header_that_carries_a_key(name, variable, api_key, header, environment):
    environment({variable: "stored"})
    fake = Fake(name, api_key=api_key)
    await fake.body()
    sent, (key,) = fake.requests[0].headers, fake.model.secrets
    assert {"api-key", "x-api-key", "authorization"} & set(sent) == {header}
    assert sent[header] == (f"Bearer {key}" if header == "authorization" else key)
    assert key.endswith("given" if api_key else "stored")


async def test_a_function_is_asked_for_each_request_and_its_recent_tokens_are_secrets():
    numbers = itertools.count()

    async def token():
        return f" token-number-{next(numbers)}\n"

    fake = Fake("openai/m", api_key=token)
    for number in range(MAX_RECENT_TOKENS + 2):
        await fake.body()
        assert fake.requests[-1].headers["authorization"] == f"Bearer token-number-{number}"
        assert f"token-number-{number}" in fake.model.secrets
    assert len(fake.model.secrets) == MAX_RECENT_TOKENS


async def test_a_function_that_blocks_leaves_the_event_loop_free():
    released = threading.Event()
    fake = Fake("openai/m", api_key=lambda: f"released-{released.wait(10)}")
    asyncio.get_running_loop().call_later(0.01, released.set)
    await fake.body()
    assert fake.model.secrets == ("released-True",)


async def test_a_token_that_the_server_repeats_is_blanked():
    echo = Server(lambda sent: failure(401, sent.headers["authorization"]))
    with echo, pytest.raises(ModelError, match=r"Bearer \[redacted\]"):
        await ask(resolve("openai/m", base_url=echo.url, api_key=lambda: "hidden-token"))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda: {}["hid" + "den"], "raised KeyError"),
        (lambda: b"hidden", "text, not bytes"),
        (lambda: "hidden\nline", "one line"),
        (lambda: " ", "not empty"),
    ],
)
async def test_a_function_that_fails_is_named_but_not_quoted(function, words):
    fake = Fake("openai/m", api_key=function)
    with pytest.raises(ModelError, match=f"api_key function .*{words}") as caught:
        await fake.body()
    assert "hidden" not in "".join(traceback.format_exception(caught.value))
    assert not fake.requests and caught.value.kind == "fatal"
