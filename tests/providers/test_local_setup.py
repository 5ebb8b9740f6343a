"""What happens before a model is loaded. None of this needs the extra."""

import subprocess
import sys

import pytest

from fsm_agent.conversation.messages import ToolSchema
from fsm_agent.errors import ConfigError, MissingExtraError
from fsm_agent.providers.local import DEFAULT_MODEL, LocalModel, background, folder, memory, wording
from fsm_agent.support.signal import CancelSignal


def test_naming_a_model_imports_nothing_heavy():
    code = (
        "import sys; from fsm_agent.providers.local import LocalModel; LocalModel('a/b');"
        "print({'torch', 'transformers', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


async def test_without_the_extra_the_error_shows_the_other_ways(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError) as raised:
        await LocalModel(DEFAULT_MODEL).prepare()
    for way in ('".[local]"', "--model ollama/qwen3", "--base-url", "FSM_AGENT_MODEL", "model: "):
        assert way in str(raised.value)


def test_an_empty_name():
    with pytest.raises(ConfigError, match="needs a model or a folder"):
        LocalModel(" ")


@pytest.mark.parametrize(
    "config",
    ['{"attn_implementation": "a/b"}', '{"text_config": {"_attn_implementation": {"": "a/b"}}}'],
)
def test_a_kernel_from_the_hub_is_refused(tmp_path, config):
    (tmp_path / "config.json").write_text(config)
    with pytest.raises(ConfigError, match="kernel"):
        folder.check_config(tmp_path, "local/x")


def test_every_shard_must_be_there_and_be_safetensors(tmp_path):
    (tmp_path / folder.INDEX).write_text('{"weight_map": {"a": "1.safetensors", "b": "2.bin"}}')
    with pytest.raises(ConfigError, match=r"1\.safetensors"):
        folder.weight_bytes(tmp_path, "local/x")
    for name in ("1.safetensors", "2.bin"):
        (tmp_path / name).touch()
    with pytest.raises(ConfigError, match=r"2\.bin"):
        folder.weight_bytes(tmp_path, "local/x")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "max\n"}, 1_024_000),
        ("0::/", {"memory.max": "900\n", "memory.stat": "anon 100\nfile 700\n"}, 800),
        ("0::/a/b", {"a/memory.max": "500\n", "a/b/memory.max": "900\n"}, 500),
        ("4:memory:/docker/x", {"memory/memory.limit_in_bytes": "700\n"}, 700),
    ],
)
def test_available_memory_heeds_cgroups(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/meminfo": "MemAvailable:  1000 kB\n", "proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.available(tmp_path) == expected


def test_a_signature_keeps_all_that_the_schema_says():
    parameters = {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "In English"},
            "days": {"type": "integer", "maximum": 7, "default": 1},
            "unit": {"enum": ["C", "F"]},
        },
        "required": ["city"],
        "additionalProperties": False,
    }
    assert (
        '- weather(city: string, days: integer {"maximum": 7} = 1, unit?: {"enum": ["C", "F"]})'
        ": The forecast.\n  city: In English\n"
        '  Further JSON Schema: {"additionalProperties": false}\n'
    ) in wording.guide([ToolSchema("weather", "The forecast.", parameters)], str)


def test_what_abandoned_work_held_is_freed_before_the_exit_may_go_on():
    stop, guarded = CancelSignal(), []

    class Tensor:
        def __del__(self):
            guarded.append(bool(background._running))

    def compute():
        tensor = Tensor()
        stop.cancel()
        return (lambda: background.check(stop) or tensor)()

    with pytest.raises(background.Abandoned):
        background.run_in_torch(stop, compute)
    assert guarded == [True]
