import re
import sys

import pytest

from fsm_agent import Agent, AtMost, Limits, LoopDetection, NeverAfter, Patterns, Requires
from fsm_agent.config import find_config, read_config
from fsm_agent.core import durations
from fsm_agent.errors import ConfigError
from fsm_agent.testing import ScriptedModel, call
from tests.providers.server import Server, answer

FULL = """\
agent:
  model: ollama/qwen3
  system: You ship café.
  tools: [read_file, "config_ops:run_tests", "config_ops:deploy"]
  hooks: ["config_ops:Censor"]
  max_iterations: 7
  max_token_budget: 0
  max_duration: 1m30s
  parallel_tool_calls: false
  loop_detection:
    match: arguments
    max_repeats_before_nudge: 1
  policies:
    - {tool: deploy, requires: run_tests, reset_by: [read_file], at_most: 1}
    - {tool: read_file, never_after: deploy}
    - {tool: read_file, argument: path, deny: ['.*secret.*']}
"""
OPS = """
def run_tests() -> str: return "passed secret"
def deploy() -> str: return "deployed"
class Censor:
    def after_tool_execution(self, context): context.replace(context.result.content.split()[0])
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "config_ops.py").write_text(OPS)

    def write(text, encoding="utf-8"):
        (tmp_path / "agent.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "agent.yaml"

    yield write
    sys.modules.pop("config_ops", None)


def camel(text):
    return re.sub(r"\w+(?=:\s)", lambda key: re.sub("_(.)", lambda m: m[1].upper(), key[0]), text)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(FULL, "utf-8"), (camel(FULL), "utf-8-sig"), (FULL.replace("\n", "\r\n\r\n"), "utf-16")],
)
def test_every_spelling_reads_the_same_and_imports_nothing(write, text, encoding):
    config = read_config(write(text, encoding))
    settings = config.settings
    assert (config.system, config.warnings, settings.parallel_tool_calls) == (
        "You ship café.",
        (),
        False,
    )
    assert settings.limits == Limits(iterations=7, tokens=0, seconds=90)
    assert settings.loop_detection == LoopDetection(match="arguments", max_repeats_before_nudge=1)
    assert settings.policies == (
        Requires("deploy", "run_tests", ["read_file"]),
        AtMost("deploy", 1),
        NeverAfter("read_file", "deploy"),
        Patterns("read_file", "path", deny=[".*secret.*"]),
    )
    assert "config_ops" not in sys.modules


async def test_the_file_makes_the_agent_and_keywords_override_it(write):
    model = ScriptedModel([call("deploy"), call("run_tests"), call("deploy")])
    result = await Agent.from_config(write(FULL), model=model, limits=Limits(iterations=3)).run(
        "Go"
    )
    refused, *ran = [each.content for each in result.messages if each.role == "tool"]
    assert ("Policy" in refused, ran, result.stop_reason) == (
        True,
        ["passed", "deployed"],
        "max_iterations",
    )


async def test_the_address_and_key_stay_with_their_provider(write, monkeypatch):
    monkeypatch.setenv("MY_KEY", "my-own-key")
    with Server(default=answer("Fine")) as server:
        path = write(
            f"model: openai/a\nbase_url: {server.url}\napi_key_env: MY_KEY\ntemperature: 0.5"
        )
        await Agent.from_config(path, model="openai/b").run("Go")
        with pytest.raises(ConfigError, match="GROQ_API_KEY"):
            await Agent.from_config(path, model="groq/b").run("Go")
    (request,) = server.requests
    assert (request.json["model"], request.json["temperature"]) == ("b", 0.5)
    assert request.headers["authorization"] == "Bearer my-own-key"


def test_another_agents_block_loads_with_warnings(write):
    keys = ["provider: anthropic", "model: m", "systemPrompt: S", "maxDuration: 15000"]
    text = "\n  ".join(["agent:", *keys, "temprature: 1"])
    with pytest.warns(UserWarning, match=r"line 6, agent.temprature: .*Did you mean 'temperature'"):
        Agent.from_config(write(text))
    config = read_config(write(text))
    assert (config.model, config.system, config.settings.limits.seconds) == (
        "anthropic/m",
        "S",
        15,
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            "agent:\n  max_iterations: many",
            "line 2, agent.max_iterations: it must be a whole number",
        ),
        ("agent:\n  maxDuration: 5 parsecs", "line 2, agent.maxDuration: .*such as 90s"),
        ("agent:\n  max_duration: 1\n  maxDuration: 2", "line 3.*also set on line 2"),
        ("agent:\n  tools: bash", "line 2, agent.tools: must be a list"),
        ("agent:\n  tools:\n  - grep\n  - bsah", r"line 4, agent.tools\[1\].*Did you mean 'bash'"),
        ("agent:\n  tools: ['nowhere:f']", "line 2.*cannot be imported.*PYTHONPATH"),
        ("agent:\n  tools: ['config_ops:deplyo']", "Did you mean 'deploy'"),
        ("agent:\n  policies:\n  - {tool: a, require: b}", "line 3.*Did you mean 'requires'"),
        (
            "agent:\n  policies:\n  - {tool: a, argument: b, allow: , deny: [x]}",
            "allow: has no value",
        ),
        (
            "agent:\n  policies:\n  - {tool: a, argument: b, deny: ['(']}",
            "line 3.*no regular expression",
        ),
        ("agent:\n  policies:\n  - {tool: a, reset_by: [b]}", "needs 'requires'"),
        ("agent: {}\npolicies: [{tool: a, at_most: 1}]", "line 2.*Indent it under agent"),
        (
            "agent:\n  loop_detection:\n    max_repeats_before_stop: 3",
            "loop_detection: .*out of order",
        ),
        (
            "agent:\n  loop_detection:\n    enabled: true\n    match: args",
            "line 4.*'outcome' or 'arguments'",
        ),
        ("agent:\n  temperature: hot", "line 2, agent.temperature"),
        ("agent:\n  api_key: 12345678", "must be text. Put it in quotes.$"),
        ("agent:\n  api_key_env: NOT_SET_ANYWHERE", "not set"),
        ("agent: [a]", "must be a mapping"),
        ("version: 2\nagent: {}", "reads version 1"),
        ("agent:\n  model: [", "not valid YAML"),
        ("agent: !!python/object/apply:os.getcwd []", "not allowed"),
        (
            "a0: &a0 [x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "aliases",
        ),
    ],
)
def test_a_bad_file_names_the_place_and_the_cure(write, text, complaint):
    with pytest.raises(ConfigError, match=f"agent.yaml.*{complaint}"):
        Agent.from_config(write(text))


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (0, 0),
        (250, 0.25),
        ("250", 0.25),
        ("250ms", 0.25),
        ("1.5s", 1.5),
        ("1h 30m", 5400),
        ("2 minutes", 120),
    ],
)
def test_durations(value, seconds):
    assert durations.seconds(value, "it") == seconds


@pytest.mark.parametrize("value", [-1, True, "", "m", "-5s", "5m3", float("nan"), [1]])
def test_what_is_no_duration(value):
    with pytest.raises(ConfigError):
        durations.seconds(value, "it")


def test_only_the_users_own_folder_is_read_unasked(tmp_path, monkeypatch):
    (tmp_path / "fsm-agent").mkdir()
    (tmp_path / "fsm-agent" / "config.yaml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", ".")
    assert find_config(None) is None
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert read_config(find_config(None)).settings.limits == Limits()


def test_a_backslash_that_makes_a_null_in_the_specs_name_is_refused(tmp_path):
    (tmp_path / "agent.yaml").write_text(r'spec: "specs\01.yaml"')
    with pytest.raises(ConfigError, match="line 1, spec: has a null character"):
        read_config(tmp_path / "agent.yaml")
