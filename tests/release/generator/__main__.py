"""Saves files with a release of fsm_agent, and what that release makes of them.

    PYTHONPATH=RELEASE:tests/release python tests/release/generator RELEASE

RELEASE is a checkout of the release, and `temporal` must be on PATH. A file that exists is kept.
The files in configs/ are written by hand.
"""

import asyncio
import gzip
import json
import os
import sys
import tempfile
from pathlib import Path

import journals
import observations as observe
import workflows
from observations import SAVED
from stored_names import stored_names

import fsm_agent
from fsm_agent.testing import run_virtual

# How an editor may have saved a journal: the codec, a byte order mark or none, and the line ending.
ENCODINGS = {
    "utf-8-bom": ("utf-8", "\ufeff", "\n"),
    "utf-8-crlf-blank-lines": ("utf-8", "", "\r\n\r\n"),
    "utf-8-cr": ("utf-8", "", "\r"),
    "utf-16-le": ("utf-16-le", "", "\n"),
    "utf-16-be": ("utf-16-be", "", "\n"),
    "utf-16-le-bom": ("utf-16-le", "\ufeff", "\r\n"),
    "utf-16-be-bom": ("utf-16-be", "\ufeff", "\n"),
    "utf-32-le-bom": ("utf-32-le", "\ufeff", "\n"),
    "utf-32-be-bom": ("utf-32-be", "\ufeff", "\n"),
}


def save(name, data):
    if not isinstance(data, bytes):
        data = f"{json.dumps(data, indent=1, ensure_ascii=False)}\n".encode()
    if not (path := SAVED / name).exists():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)


def save_journals(folder):
    for name, run in journals.RUNS.items():
        live = run_virtual(run(folder / name))
        save(f"journals/{name}.jsonl", (folder / name).read_bytes())
        path, copy, typed = SAVED / f"journals/{name}.jsonl", folder / "copy", name == "typed"
        data, replayed = path.read_bytes(), observe.replayed(path)
        assert live is None or live.to_dict()["messages"] == replayed["result"]["messages"]
        resumed = observe.resumed(data, copy, typed=typed)
        if resumed["result"] == replayed["result"]:  # the run had ended
            resumed["result"] = None
        cuts = observe.resumed_after_each_step(data, copy, typed=typed)
        save(f"journals/{name}.json", {"replayed": replayed, "resumed": resumed, "cuts": cuts})
        if name in ("images_and_reasoning", "ladder"):
            history = live.to_dict() | {"journal": None}
            save(f"histories/{name}.json", history)
            save(f"histories/{name}.continued.json", observe.continued(history["messages"]))


def save_encodings(folder):
    """The run of reused_id, saved by an editor at its first pause and resumed to its second."""

    async def run(path, codec, mark, ending):
        agent = journals.reusing_an_id()
        await agent.run("Go", journal=path)
        path.write_bytes((mark + path.read_text("utf-8").replace("\n", ending)).encode(codec))
        await agent.resume(path, approve=["call_0"])

    for name, way in ENCODINGS.items():
        run_virtual(run(folder / name, *way))
        save(f"encodings/{name}.jsonl.gz", (folder / name).read_bytes())
    torn = (folder / "utf-16-le-bom").read_bytes() + '{"step":'.encode("utf-16-le")[:-1]
    save("encodings/utf-16-le-bom-torn.jsonl.gz", torn)


def save_configurations(folder):
    os.environ.update(observe.KEY_VARIABLE)
    for path in sorted(SAVED.glob("configs/agent-*.yaml")):
        save(f"configs/{path.stem}.json", observe.configured(path, folder / path.name))
    save("configs/mcp.json", observe.servers(SAVED / "configs/mcp.yaml"))


def save_workflows(folder):
    with workflows.dev_server() as address:
        for name in workflows.RUNS:
            if not (SAVED / f"temporal/{name}.json").exists():
                journal = folder / f"temporal-{name}"
                histories, result = asyncio.run(workflows.record(address, name, journal))
                save(f"temporal/{name}.histories.json.gz", histories)
                report = observe.replayed(journal)["report"]
                save(f"temporal/{name}.json", {"result": result, "report": report})


def main(release):
    imported = Path(fsm_agent.__file__).resolve().parent.parent
    assert imported == Path(release).resolve(), f"fsm_agent was imported from {imported}"
    assert imported not in SAVED.resolve().parents, "RELEASE must be another checkout"
    save("stored-names.json", stored_names())
    with tempfile.TemporaryDirectory() as folder:
        for part in (save_journals, save_encodings, save_configurations, save_workflows):
            part(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
