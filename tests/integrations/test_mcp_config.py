import subprocess
import sys

import pytest

from fsm_agent.errors import ConfigError, MissingExtraError
from fsm_agent.integrations.mcp import MCPServer

URL = "http://127.0.0.1:8000/mcp"


def load(entry):
    return MCPServer.from_config("files", entry, approval=True)


def test_a_usual_stdio_entry_loads(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "secret-123456")
    env = {"A": "${MY_TOKEN}", "B": "${env:MY_TOKEN}", "C": "${UNSET_ONE:-x}", "D": True}
    server = load(
        {"type": "stdio", "command": "npx", "args": ["-p", 80], "env": env, "autoApprove": ["a"]}
    )
    assert (server.command, server.args, server.allow) == ("npx", ("-p", "80"), ("a",))
    assert server.env == {"A": "secret-123456", "B": "secret-123456", "C": "x", "D": "true"}
    assert server.approval and "secret" not in repr(server)


@pytest.mark.parametrize("key", ["type", "transport"])
@pytest.mark.parametrize("kind", ["http", "streamable-http", "streamableHttp", "streamable_http"])
def test_a_usual_http_entry_loads(monkeypatch, key, kind):
    monkeypatch.setenv("MY_TOKEN", "secret-123456")
    headers = {"Authorization": "Bearer ${MY_TOKEN}"}
    server = load({key: kind, "url": URL + "?key=${MY_TOKEN}", "headers": headers, "env": {}})
    assert server.headers == {"Authorization": "Bearer secret-123456"}
    assert server.url.endswith("secret-123456") and "secret" not in repr(server)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("30s", 30), ("1h30m", 5_400), ("2 minutes", 120), ("500ms", 0.5), (60, 60), (30_000, 30)],
)
def test_timeouts(written, seconds):
    assert load({"command": "x", "timeout": written}).timeout == seconds


async def test_a_disabled_server_is_not_started():
    entry = {"command": "no-such-program", "env": {"A": "${UNSET_ONE}"}, "disabled": True}
    async with load(entry).connect() as tools:
        assert list(tools) == []


def test_an_unknown_key_is_a_warning():
    with pytest.warns(UserWarning, match="unknown key 'arg'. Did you mean 'args'"):
        assert load({"command": "x", "arg": ["y"]}).args == ()


@pytest.mark.parametrize("entry", [{"toolPrefix": "a"}, {"enableLogs": True}, {"denyTools": []}])
def test_an_unknown_key_that_restricts_nothing_is_only_a_warning(entry):
    with pytest.warns(UserWarning, match="unknown key"):
        assert load({"command": "x", **entry}).command == "x"


def test_an_entry_can_ask_for_approval():
    assert MCPServer.from_config("a", {"command": "x", "approval": True}, approval=False).approval


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("python server.py", "write a mapping"),
        ({}, "give either 'command'"),
        ({"command": "x", "url": URL}, "give either 'command'"),
        ({"command": ["x"]}, "'command' must be text"),
        ({"command": "x", "args": "a b"}, "'args' must be a list"),
        ({"command": "x", "env": ["A=1"]}, "'env' must map"),
        ({"command": "x", "env": {"A": "${UNSET_ONE}"}}, "UNSET_ONE, which is not set"),
        ({"command": "x", "headers": {"A": "b"}}, "'headers' goes with 'url'"),
        ({"command": "x", "allow": "add"}, "'allow' must be a list"),
        ({"command": "x", "timeout": "secret"}, "'timeout' must be a duration"),
        ({"command": "x", "timeout": "60"}, "'timeout' must be a duration"),
        ({"command": "x", "timeout": -1}, "'timeout' must be a number"),
        ({"command": "x", "disabled": "yes"}, "true or false"),
        ({"command": "x", "type": "http"}, "needs a 'url'"),
        ({"url": URL, "type": "sse"}, "must be stdio or http"),
        ({"url": "localhost:8000"}, "'url' must be an address"),
        ({"url": "http://localhost:secret"}, "'url' must be an address"),
        ({"url": URL, "headers": {"A": "secret\nB: c"}}, "one line of ASCII"),
    ],
)
def test_a_bad_entry_names_the_server_and_the_cure(entry, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        load(entry)
    assert "'files'" in str(caught.value) and "secret" not in str(caught.value)


async def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(MissingExtraError, match=r"\[mcp\]"):
        async with MCPServer("files", command="x").connect():
            pass


def test_nothing_heavy_is_imported_before_connecting():
    code = (
        "import sys; from fsm_agent.integrations.mcp import MCPServer; MCPServer('a', command='b');"
        "print({'mcp', 'pydantic', 'docstring_parser', 'jsonschema'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_variables_in_a_command_are_filled_in_unless_they_are_the_childs(monkeypatch, tmp_path):
    for name, value in {"MY_TOKEN": "secret-123456", "NOTES": str(tmp_path), "OWN": "a"}.items():
        monkeypatch.setenv(name, value)
    args = ["${MY_TOKEN}", "${UNSET_ONE}", "${UNSET_ONE:-x}", "${OWN}"]
    server = load({"command": "${NOTES}/run", "args": args, "env": {"OWN": "b"}})
    assert server.command == f"{tmp_path}/run"
    assert server.args == ("secret-123456", "${UNSET_ONE}", "x", "${OWN}")
    assert server.secrets == ("secret-123456",)


def test_the_filters_of_other_programs_apply():
    entry = {"includeTools": ["a"], "disabledTools": ["b"], "exclude_tools": ["c"]}
    server = load({"command": "x", **entry})
    assert (server.tools, server.exclude) == (("a",), ("b", "c"))
    assert load({"command": "x", "tools": ["*"]}).tools is None
    assert load({"command": "x", "Disabled": True}).disabled


@pytest.mark.parametrize(
    "entry",
    [
        *({"aproval": True}, {"requireApproval": "always"}, {"hiddenTools": ["a"]}),
        *({"disable": True}, {"tools": None}, {"tools": ["a"], "enabledTools": ["b"]}),
        *(
            {"disabledTools": "a"},
            {"blocklist": ["a"]},
            {"excludePatterns": ["a"]},
            {"tool": ["a"]},
        ),
    ],
)
def test_a_restriction_that_cannot_be_applied_is_an_error(entry):
    with pytest.raises(ConfigError, match=repr([*entry][-1])):
        load({"command": "x", **entry})


@pytest.mark.parametrize(
    ("key", "value"),
    [("approval", "no"), ("disabled", "no"), ("allow", {"a": 0}), ("tools", "a"), ("exclude", [1])],
)
def test_an_option_of_the_wrong_type_is_an_error(key, value):
    with pytest.raises(ConfigError, match=f"'{key}' must be"):
        MCPServer("files", command="x", **{key: value})
