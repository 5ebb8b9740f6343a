"""Names, keys, addresses and options."""

import subprocess
import sys

import httpx
import pytest

from fsm_agent.errors import ConfigError
from fsm_agent.providers import ModelOptions, resolve
from fsm_agent.providers.http.environment import proxy_for
from fsm_agent.providers.presets import KEY_VARIABLES, PRESETS
from tests.providers.wire import Fake


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("antropic/m", "Did you mean 'anthropic'"),
        ("claude-opus-5", "such as anthropic/claude-opus-5"),
        ("groq/", "no model"),
        ("groq", "no model"),
        ("", "no provider"),
        ("groq/m", "set GROQ_API_KEY"),
        ("gemini/m", "GEMINI_API_KEY or GOOGLE_API_KEY"),
    ],
)
def test_a_name_that_cannot_be_used(name, words):
    with pytest.raises(ConfigError, match=words):
        resolve(name)


@pytest.mark.parametrize("provider", [name for name in PRESETS if not PRESETS[name].path])
async def test_each_preset_sends_only_its_own_key_to_its_own_address(provider, monkeypatch):
    for variable in KEY_VARIABLES:
        monkeypatch.setenv(variable, f" <{variable}>\r\n")
    fake, preset = Fake(f"{provider}/m", api_key=None), PRESETS[provider]
    await fake.body()
    (request,) = fake.requests
    key = f"<{preset.key_variables[0]}>"
    assert str(request.url).startswith(preset.base_url + "/")
    carried = {name: value for name, value in request.headers.items() if "<" in value}
    wanted = {"x-api-key": key} if provider == "anthropic" else {"authorization": f"Bearer {key}"}
    assert carried == wanted and fake.model.secrets == (key,) and key not in repr(fake.model)


@pytest.mark.parametrize(
    ("provider", "base_url", "url"),
    [
        ("openai", "http://h/v1/", "http://h/v1/chat/completions"),
        ("openai", "http://h/v1/chat/completions", "http://h/v1/chat/completions"),
        ("openai-responses", "http://h/a%2Fb?v=1", "http://h/a%2Fb/responses?v=1"),
        ("anthropic", "http://h", "http://h/v1/messages"),
        ("anthropic", "http://h/v1", "http://h/v1/messages"),
    ],
)
async def test_a_base_url_needs_no_key(provider, base_url, url):
    fake = Fake(f"{provider}/m", base_url=base_url, api_key=None)
    await fake.body()
    assert str(fake.requests[0].url) == url
    assert not {"authorization", "x-api-key"} & set(fake.requests[0].headers)


def test_a_base_url_variable_moves_only_its_own_provider(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://elsewhere/v1")
    assert "elsewhere" in repr(resolve("openai/m"))
    assert "api.groq.com" in repr(resolve("groq/m", api_key="k"))


async def test_openai_at_a_presets_address_meets_its_demands():
    assert (
        "stream_options" not in await Fake("openai/m", base_url=PRESETS["mistral"].base_url).body()
    )


async def test_credentials_in_the_address_and_headers_are_secrets():
    options = ModelOptions(extra_headers={"X-Auth": "Bearer hidden-1", "X-Title": "shown"})
    fake = Fake("openai/m", base_url="http://me:hidden%402@h/v1?key=hidden-3", options=options)
    await fake.body()
    assert {"hidden-1", "hidden@2", "hidden%402", "hidden-3"} <= set(fake.model.secrets)
    assert "shown" not in fake.model.secrets
    assert "hidden" not in repr(options) + repr(fake.model) + repr(fake.model._endpoint)
    assert fake.requests[0].headers["authorization"] == "Basic bWU6aGlkZGVuQDI="


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"api_key": "hidden\nkey"}, "line break"),
        ({"api_key": "hidden…"}, "not ASCII"),
        ({"base_url": "me:hidden@localhost:8000"}, "http://"),
        ({"base_url": "http://me:hidden@h:port"}, "http://"),
        ({"base_url": "http://h:99999"}, "http://"),
        ({"http_client": "hidden"}, "AsyncClient"),
        ({"options": {"temperature": 1}}, "ModelOptions"),
    ],
)
def test_a_bad_setting_is_named_but_not_quoted(settings, words):
    with pytest.raises(ConfigError, match=words) as caught:
        resolve("ollama/m", **settings)
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("temperature", each) for each in (-1, "hot", True, float("nan"))),
        *(("max_output_tokens", each) for each in (0, 1.5, "9")),
        ("reasoning_effort", 3),
        ("prompt_caching", "no"),
        *(
            ("extra_headers", each)
            for each in ([], {"a": 1}, {"a: hidden": ""}, {"a": "hidden\nb"})
        ),
        ("extra_headers", {"Content-Length": "1"}),
        *(("extra_body", each) for each in ("a", {"a": {1}}, {"stream": False}, {"tools": 1})),
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(ConfigError, match=name) as caught:
        ModelOptions(**{name: value})
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize(
    ("variable", "value"),
    [("FSM_AGENT_TRANSPORT", "curl"), ("SSL_CERT_FILE", "absent.pem"), ("https_proxy", "ftp://h")],
)
def test_a_bad_variable_is_named(variable, value, monkeypatch):
    monkeypatch.setenv(variable, value)
    monkeypatch.setenv("no_proxy", "none.test")
    with pytest.raises(ConfigError, match=variable.upper()):
        resolve("groq/m", api_key="k")


@pytest.mark.parametrize(
    "exempt",
    [
        *("*", "x.test, *", "a.test", ".a.test", "A.test:8443", "https://a.test", "http://a.test"),
        *(
            "all://*.a.test",
            "localhost",
            "127.0.0.1",
            "::1",
            "test",
            "b.a.test,other",
            "10.0.0.0/8",
        ),
    ],
)
def test_no_proxy_exempts_what_it_exempts_for_httpx(exempt, monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.test:1")
    monkeypatch.setenv("no_proxy", exempt)
    client = httpx.AsyncClient(verify=False)
    hosts = ["a.test", "b.a.test", "ba.test", "a.test:8443", "localhost:1", "127.0.0.1", "[::1]"]
    for url in (httpx.URL(f"https://{host}/") for host in [*hosts, "10.1.1.1", "a.localhost"]):
        direct = client._transport_for_url(url) is client._transport
        assert (proxy_for(url) is None) == direct, url


def test_importing_the_providers_does_not_import_httpx():
    code = "import sys, fsm_agent.providers; sys.exit('httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
