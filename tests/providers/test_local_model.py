"""The provider, on a tiny model with random weights."""

import asyncio
import contextlib
import json
import shutil
import subprocess
import sys
import threading

import pytest

from fsm_agent.conversation.messages import Message, ToolSchema, Usage
from fsm_agent.errors import ConfigError
from fsm_agent.providers.local import LocalModel, memory
from fsm_agent.providers.local import model as provider
from fsm_agent.providers.model import ModelError, Progress, Request, TextDelta
from fsm_agent.providers.options import ModelOptions
from tests import needs
from tests.providers import tiny_model


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny_model.save(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def local(folder, limit=12, **options):
    return LocalModel(str(folder), ModelOptions(max_output_tokens=limit, **options))


def network_of(model):
    return model._loaded.engine._network


def asking(text):
    return Request([Message("user", text)])


async def ask(model, text):
    *deltas, reply = [chunk async for chunk in model.stream(asking(text))]
    assert "".join(d.text for d in deltas if isinstance(d, TextDelta)) == reply.message.content
    return reply


def reference(folder, text):
    """What transformers' own loop writes, with no cache kept and the prompt read at once."""
    network = needs.module("transformers").AutoModelForCausalLM.from_pretrained(folder)
    words = tiny_model.tokenizer()
    prompt = words(f"<|start|>user\n{text}<|end|><|start|>assistant\n", return_tensors="pt")
    output = network.generate(prompt.input_ids, max_new_tokens=12, do_sample=False)
    return words.decode(output[0, -12:])


@pytest.mark.parametrize(
    ("settings", "rewinds"),
    [({}, True), ({"kind": "mistral", "sliding_window": 64}, False)],
    ids=["full", "sliding"],
)
async def test_reusing_the_cache_changes_no_reply(tmp_path, settings, rewinds):
    model = local(tiny_model.save(tmp_path, **settings))
    start = "abc " * 150
    replies = [await ask(model, start + end) for end in ("one", "two", "two")]
    texts = [reply.message.content for reply in replies]
    assert texts == [reference(tmp_path, start + end) for end in ("one", "two", "two")]
    assert texts[0] != texts[1]
    assert {reply.finish for reply in replies} == {"length"}
    cached = (0, 606, 620) if rewinds else (0, 0, 0)
    assert [reply.usage for reply in replies] == [Usage(621, 12, each) for each in cached]


async def test_a_change_of_phase_reuses_only_what_is_shared(folder, original):
    async def reply(model, tool):
        messages = [Message("system", f"Be kind. Now {tool}."), Message("user", "go")]
        request = Request(messages, [ToolSchema(tool, "", {})], must_call=True)
        return [chunk async for chunk in model.stream(request)][-1]

    model = local(folder)
    await reply(model, "read")
    moved, fresh = await reply(model, "edit"), await reply(local(original), "edit")
    assert moved.message.tool_calls[0].arguments == fresh.message.tool_calls[0].arguments
    assert moved.usage.cached_tokens == 1 + len("system\nBe kind. Now ")


async def test_an_end_token_ends_the_reply(folder):
    written = reference(folder, "hi")
    end = tiny_model.tokenizer().encode(written[3])
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": end}))
    reply = await ask(local(folder), "hi")
    expected = written.partition(written[3])[0]
    assert (reply.finish, reply.message.content) == ("stop", expected)
    assert reply.usage.output_tokens == len(expected) + 1


async def test_a_temperature_samples(folder):
    model = local(folder, temperature=1.5)
    assert len({(await ask(model, "hi")).message.content for _ in range(4)}) > 1


async def test_the_window(folder):
    model = local(folder)
    with pytest.raises(ModelError, match="4,096 tokens") as raised:
        await ask(model, "x" * (tiny_model.WINDOW - 18))
    assert raised.value.kind == "context_overflow"
    reply = await ask(model, "x" * (tiny_model.WINDOW - 20))
    assert (reply.finish, reply.usage.output_tokens) == ("length", 2)


def test_many_loops_share_one_load_and_take_turns(folder, capfd):
    capfd.readouterr()
    model, replies = local(folder), {}

    async def run(text):
        await local(folder).prepare()
        replies[text] = (await ask(model, text)).message.content

    threads = [threading.Thread(target=asyncio.run, args=(run(text),)) for text in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    out, err = capfd.readouterr()
    [line] = err.splitlines()
    assert out == ""
    assert "nothing to download" in line
    assert "of memory" in line
    assert replies == {text: reference(folder, text) for text in "abcd"}


async def test_a_long_read_shows_life_and_stops_when_closed(folder, monkeypatch):
    monkeypatch.setattr(provider, "PROGRESS_SECONDS", 0.01)
    model = local(folder)
    await model.prepare()
    entered, release, passes = threading.Event(), threading.Event(), []

    def block(*_):
        entered.set()
        release.wait(60)

    first, second = network_of(model).model.layers
    first.register_forward_hook(block)
    second.register_forward_hook(lambda *_: passes.append(None))
    async with contextlib.aclosing(model.stream(asking("x" * 2000))) as stream:
        async for chunk in stream:
            assert chunk == Progress()
            if entered.is_set():
                break
    release.set()
    assert (await ask(model, "xx")).message.content == reference(folder, "xx")
    assert len(passes) == 12  # all of the second request: the first never got through a layer more


async def test_bfloat16_where_memory_is_short(folder, monkeypatch, capsys):
    monkeypatch.setattr(memory, "available", lambda: 5_000_000)
    model = local(folder)
    await model.prepare()
    assert str(network_of(model).dtype) == "torch.bfloat16"
    assert "only 5 MB is available" in capsys.readouterr().err


async def test_widened_layers_compute_what_plain_ones_do(tmp_path):
    torch = needs.module("torch")
    model = local(tiny_model.save(tmp_path, dtype="bfloat16", attention_bias=True))
    await model.prepare()
    layer = network_of(model).model.layers[0].self_attn.q_proj
    layer.weight.data = torch.randn(2500, 32, dtype=torch.bfloat16)
    layer.bias.data = torch.randn(2500, dtype=torch.bfloat16)
    rows = torch.randn(1, 5, 32, dtype=torch.bfloat16)
    assert type(layer) is not torch.nn.Linear
    torch.testing.assert_close(layer(rows), torch.nn.Linear.forward(layer, rows))


def configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def with_own_code(folder):
    configure(folder, model_type="own", auto_map={"AutoConfig": "own.Config"})
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "is not a folder"),
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "config.json cannot be read"),
        (lambda f: (f / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda f: (f / "chat_template.jinja").unlink(), "no chat template"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "pickled"),
        (lambda f: (f / "model.safetensors").write_bytes(b"junk"), "cannot be loaded"),
        (lambda f: configure(f, num_hidden_layers=3), "weights lack"),
        (lambda f: configure(f, transformers_weights="adapter_model.bin"), "other than"),
        (lambda f: configure(f, quantization_config={"bits": 4}), "quantized"),
        (with_own_code, "code of its own"),
    ],
)
async def test_an_unfit_folder_is_a_config_error(folder, damage, message):
    damage(folder)
    with pytest.raises(ConfigError, match=message):
        await local(folder).prepare()
    assert not (folder / "ran").exists()


async def test_a_failed_load_can_be_tried_again(folder):
    model, moved = local(folder), folder.rename(folder.with_name("away"))
    with pytest.raises(ConfigError):
        await model.prepare()
    moved.rename(folder)
    assert (await ask(model, "hi")).message.content


ABANDON = """
import asyncio, sys
from fsm_agent.conversation.messages import Message
from fsm_agent.providers.local import LocalModel
from fsm_agent.providers.model import Request, TextDelta

async def main():
    async for chunk in stream:
        if isinstance(chunk, TextDelta):
            return

stream = LocalModel(sys.argv[1]).stream(Request([Message("user", "hi")]))
asyncio.new_event_loop().run_until_complete(main())
"""
FINISH = """
import asyncio, sys
from fsm_agent.conversation.messages import Message
from fsm_agent.providers.local import LocalModel
from fsm_agent.providers.model import Request

async def main():
    async for _ in LocalModel(sys.argv[1]).stream(Request([Message("user", "x" * 4070)])):
        pass

asyncio.run(main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("script", [ABANDON, FINISH], ids=["during", "just-after"])
def test_the_process_exits_cleanly_around_a_reply(folder, script):
    done = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "Traceback" not in done.stderr
