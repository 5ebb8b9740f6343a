"""A model's files, fetched into the cache that all Hugging Face libraries share."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO, cast

import filelock
import huggingface_hub as hub
from attrs import frozen
from huggingface_hub import constants, errors, file_download
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]
from tqdm import tqdm  # type: ignore[import-untyped]

from fsm_agent.errors import ConfigError
from fsm_agent.providers.local import background, folder, memory
from fsm_agent.support.signal import CancelSignal
from fsm_agent.support.text import describe, preview

TIMEOUT_SECONDS = 30
LOG_SECONDS = 10  # between two drawings of the bar where standard error is no terminal

_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_CONFIG_FILES = {
    *folder.VOCABULARIES,
    folder.INDEX,
    "added_tokens.json",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer_config.json",
}


@frozen
class _Blob:
    """A weights file, and the place where the cache keeps it: under its SHA-256."""

    name: str
    url: str
    size: int
    path: Path

    @property
    def part(self) -> Path:
        return self.path.with_suffix(".part")

    @property
    def fetched(self) -> int:
        if self.path.exists():
            return self.size
        return min(self.part.stat().st_size, self.size) if self.part.exists() else 0


class _ReportingFile:
    """A file that reports how far it has grown."""

    def __init__(self, file: BinaryIO, report: Callable[[], None]) -> None:
        self._file = file
        self._report = report

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
        self._report()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def cached(repository: str) -> Path | None:
    """The model's folder, if the cache has all of it. Uses no network."""
    try:
        config = hub.try_to_load_from_cache(repository, "config.json")
        if not isinstance(config, str):
            return None
        snapshot = Path(config).parent
        folder.check_config(snapshot, repository)
        folder.weight_bytes(snapshot, repository)
    except (ValueError, OSError):
        return None
    return snapshot


def fetch(repository: str, stop: CancelSignal, announce: Callable[[int, str], None]) -> Path:
    """Download what is missing. `announce` first gets the weights' size, and what is to be done."""
    label = f"local/{repository}"
    try:
        listed = hub.model_info(repository, timeout=TIMEOUT_SECONDS).siblings or []
        names = sorted({file.rfilename for file in listed})
        blobs = [_locate(repository, name) for name in names if _WEIGHTS.fullmatch(name)]
        if not blobs:
            raise ConfigError(f"{label} {folder.NO_WEIGHTS}")
        announce(sum(blob.size for blob in blobs), _plan(blobs))
        for name in sorted(_CONFIG_FILES.intersection(names)):
            background.check(stop)
            hub.hf_hub_download(repository, name)
        snapshot = Path(hub.hf_hub_download(repository, "config.json")).parent
        folder.check_config(snapshot, label)
        _fetch_weights(repository, blobs, snapshot, stop)
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(f"{label} {_explain(error)}") from None
    return snapshot


def _locate(repository: str, name: str) -> _Blob:
    url = hub.hf_hub_url(repository, name)
    metadata = hub.get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS)
    checksum = metadata.etag or ""
    if metadata.size is None or not re.fullmatch("[0-9a-f]{40,64}", checksum):
        raise OSError(f"the server gave no size or checksum for {name}")
    home = file_download.repo_folder_name(repo_id=repository, repo_type="model")
    return _Blob(name, url, metadata.size, Path(constants.HF_HUB_CACHE, home, "blobs", checksum))


def _plan(blobs: list[_Blob]) -> str:
    total, fetched = sum(blob.size for blob in blobs), sum(blob.fetched for blob in blobs)
    amount = memory.in_words(total)
    if fetched:
        amount = f"the remaining {memory.in_words(total - fetched)} of {amount}"
    return f"downloading {amount}, once, to {constants.HF_HUB_CACHE}"


def _fetch_weights(repository: str, blobs: list[_Blob], snapshot: Path, stop: CancelSignal) -> None:
    with tqdm(
        desc="Downloading",
        total=sum(blob.size for blob in blobs),
        initial=sum(blob.fetched for blob in blobs),
        unit="B",
        unit_scale=True,
        file=sys.stderr,
        mininterval=0.1 if sys.stderr.isatty() else LOG_SECONDS,
    ) as bar:
        stop.listen(bar.close)  # at once, so that what is printed next starts its own line

        def report() -> None:
            background.check(stop)
            bar.update(sum(blob.fetched for blob in blobs) - bar.n)

        for blob in blobs:
            with _lock(blob, report):
                if not blob.path.exists() and not (snapshot / blob.name).exists():
                    _fetch_blob(blob, report)
                report()
                hub.hf_hub_download(repository, blob.name)  # finds the blob, and links it


def _lock(blob: _Blob, report: Callable[[], None]) -> AbstractContextManager[Any]:
    """Wait for any other process that fetches this file, and show its progress meanwhile."""
    home = blob.path.parent.parent
    path = home.parent / ".locks" / home.name / f"{blob.part.name}.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            return filelock.FileLock(path).acquire(timeout=background.POLL_SECONDS)
        except filelock.Timeout:
            report()


def _fetch_blob(blob: _Blob, report: Callable[[], None]) -> None:
    # hf_hub_download throws an interrupted file away, and cannot be stopped from another thread.
    blob.part.parent.mkdir(parents=True, exist_ok=True)
    with blob.part.open("ab") as file:
        if file.tell() < blob.size:
            file_download.http_get(
                blob.url,
                cast(BinaryIO, _ReportingFile(file, report)),
                resume_size=file.tell(),
                headers=build_hf_headers(),
                expected_size=blob.size,
            )
    if not _is_intact(blob):
        blob.part.unlink()
        raise OSError(f"{blob.name} does not match its checksum, and was discarded")
    blob.part.replace(blob.path)


def _is_intact(blob: _Blob) -> bool:
    # A file small enough to live in git itself is named by git's hash of it.
    in_git = len(blob.path.name) == 40
    start = hashlib.sha1(b"blob %d\0" % blob.size) if in_git else hashlib.sha256()
    with blob.part.open("rb") as file:
        return hashlib.file_digest(file, lambda: start).hexdigest() == blob.path.name


def _explain(error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return "is gated. Accept its terms on its Hugging Face page, and set HF_TOKEN."
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        return (
            "is neither a folder nor a model that Hugging Face lets you download. "
            "Check the name (local/OWNER/MODEL); a private model needs HF_TOKEN."
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "is not in the cache, and HF_HUB_OFFLINE forbids downloading it."
    return (
        f"is not in the cache, and the download failed ({preview(describe(error), 200)}). "
        "Check the network and the disk, and run again: the download resumes."
    )
