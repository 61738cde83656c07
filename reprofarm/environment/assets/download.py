"""Downloads a model into the cache, and resumes after an interruption.

huggingface_hub's own downloads are not used, since they start an interrupted file again.
"""

import hashlib
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import requests
from filelock import FileLock
from msgspec.structs import replace

from reprofarm.environment.assets.hubs import Hub, hub_of
from reprofarm.environment.assets.listing import (
    USE_ANOTHER_DISK,
    Model,
    ModelListing,
    RemoteFile,
    check_listing,
    is_commit,
)
from reprofarm.errors import Blocked, FarmFault
from reprofarm.files import human_size
from reprofarm.progress import Progress
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

STREAMS = 4
CHUNK_BYTES = 2**20
PAUSES = (0.0, 1.0, 5.0)  # seconds before each retry; any progress starts them again


def download_model(model: Model, cache: Path, progress: Progress) -> Path:
    """Asks the hub for the model's commit, downloads it unless it is in `cache`, and returns its folder.

    The folder appears whole or not at all.
    """
    hub = hub_of(model)
    listing = hub.listing(model)
    check_listing(model, listing)
    if not listing.files:
        raise hub.missing_error(model)
    if is_commit(model.revision) and listing.commit != model.revision:  # as from a mirror that keeps one revision
        progress.note(
            f"The hub gave {listing.commit} for {model.name}, not the commit {model.revision} that was asked for."
        )
    folder = model.folder_in(cache) / listing.commit
    if folder.is_dir():
        logger.debug("cache hit for %s: %s", model.name, folder)
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    progress.detail("waiting for any other run that is fetching it")
    # The lock is beside the model, since farms that share $REPROFARM_MODELS need not share a cache folder.
    with FileLock(folder.with_name(f".{listing.commit}.lock")):
        if folder.is_dir():
            logger.debug("another run has fetched %s meanwhile", model.name)
            return folder
        draft = folder.with_name(f".{listing.commit}.partial")
        _require_space(model, listing, draft, cache)
        _ModelDownload(hub, replace(model, revision=listing.commit), listing, draft, progress).run()
        _make_readable(draft)
        draft.rename(folder)
    return folder


def _require_space(model: Model, listing: ModelListing, draft: Path, cache: Path) -> None:
    needed = sum(max(0, file.size - _size_on_disk(draft / file.name)) for file in listing.files)
    free = shutil.disk_usage(draft.parent).free
    logger.debug("%s needs %d more bytes in %s, which has %d free", model.name, needed, draft, free)
    if needed > free:
        problem = f"{model.name} needs {human_size(needed)}, but {cache} has {human_size(free)} free"
        raise Blocked(problem, hint=f"free some, {USE_ANOTHER_DISK}")


def _make_readable(folder: Path) -> None:
    """Lets everyone read the folder, whatever the umask is, since an image may run as any user."""
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


class _ModelDownload:
    """Completes a listing's files in `folder`, whatever part of them is there."""

    def __init__(self, hub: Hub, model: Model, listing: ModelListing, folder: Path, progress: Progress) -> None:
        self._hub = hub
        self._model = model
        self._files = listing.files
        self._folder = folder
        self._progress = progress
        self._stopped = threading.Event()  # set when one file has failed, so that the others stop too
        self._total_bytes = sum(file.size for file in listing.files)
        self._bytes_by_name = {file.name: _size_on_disk(folder / file.name) for file in listing.files}

    def run(self) -> None:
        """Downloads and checks all the files, several at a time. Raises the first failure."""
        with ThreadPoolExecutor(STREAMS) as pool:
            try:
                futures = [pool.submit(self._fetch, file) for file in self._files]
                for future in as_completed(futures):
                    future.result()
            finally:
                self._stopped.set()

    def _fetch(self, file: RemoteFile) -> None:
        path = self._folder / file.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._download_with_retries(file, path)
        if not self._stopped.is_set() and not _is_intact(file, path):
            path.unlink()
            raise self._hub.fault(self._model, f"{file.name!r} does not match its size or checksum")

    def _download_with_retries(self, file: RemoteFile, path: Path) -> None:
        pauses = list(PAUSES)
        most_bytes = _size_on_disk(path)
        while _size_on_disk(path) < file.size and not self._stopped.is_set():
            fault = self._download_rest(file, path)
            size = _size_on_disk(path)
            if size > most_bytes:
                most_bytes = size
                pauses = list(PAUSES)
            elif pauses:
                self._stopped.wait(pauses.pop(0))
            else:
                raise fault or self._hub.fault(self._model, f"{file.name!r} ends early")

    def _download_rest(self, file: RemoteFile, path: Path) -> FarmFault | None:
        """Makes one request for the rest of a file. Returns a failure that is worth a retry, and raises the others."""
        start = _size_on_disk(path)
        logger.debug("fetching %s from byte %d of %d", file.name, start, file.size)
        headers = {"Accept-Encoding": "identity"}
        if start:
            headers["Range"] = f"bytes={start}-"
        try:
            with (
                self._hub.session() as session,
                session.get(file.url, headers=headers, stream=True, timeout=self._hub.timeout) as response,
            ):
                if not response.ok:
                    raise self._hub.status_error(self._model, response.status_code)
                self._save(response, file, path)
        except (requests.RequestException, UnicodeError) as error:
            return self._hub.request_fault(self._model, error)
        except FarmFault as fault:
            return fault
        return None

    def _save(self, response: requests.Response, file: RemoteFile, path: Path) -> None:
        # A server may ignore the range, and send the whole file.
        mode = "ab" if response.status_code == 206 else "wb"
        with path.open(mode) as output:
            for chunk in response.iter_content(CHUNK_BYTES):
                output.write(chunk)
                self._bytes_by_name[file.name] = output.tell()
                done = sum(self._bytes_by_name.values())
                self._progress.detail(f"{human_size(done)} of {human_size(self._total_bytes)}")
                if self._stopped.is_set() or output.tell() > file.size:
                    return


def _size_on_disk(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _is_intact(file: RemoteFile, path: Path) -> bool:
    if path.stat().st_size != file.size:
        return False
    if file.sha256 is None:
        return True
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == file.sha256.lower()
