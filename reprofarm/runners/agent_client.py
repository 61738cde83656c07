"""Turns the agent's records into a log, artifacts and Evidence."""

import binascii
import json
from pathlib import Path, PurePosixPath

import msgspec

from reprofarm.errors import FarmFault
from reprofarm.progress import Progress
from reprofarm.runners.base import ARTIFACTS_NAME
from reprofarm.runners.base import LOG_NAME as LOG_NAME
from reprofarm.verdict.evidence import Evidence

_LONGEST_RECORD = 128 * 2**20


class AgentStreamParser:
    def __init__(self, token: str, folder: Path, progress: Progress) -> None:
        self.evidence: Evidence | None = None
        self._token, self._folder, self._progress = token.encode(), folder, progress
        self._pending = bytearray()
        self._artifact: Path | None = None
        (folder / LOG_NAME).touch()

    def feed(self, data: bytes) -> None:
        """Lines without the token come from a scenario that wrote to the container's own output, and are dropped."""
        self._pending += data
        if b"\n" in data:
            *lines, self._pending = self._pending.split(b"\n")
            for line in lines:
                if line.startswith(self._token):
                    self._record(bytes(line))
        if len(self._pending) > _LONGEST_RECORD:
            raise FarmFault("the agent's records are garbled")

    def _record(self, line: bytes) -> None:
        try:
            _, kind, encoded = line.split(b" ")
            data = binascii.a2b_base64(encoded, strict_mode=True)
            if kind == b"log":
                self._log(data)
            elif kind == b"file":
                self._start_artifact(json.loads(data))
            elif kind == b"data" and self._artifact:
                _append(self._artifact, data)
            elif kind == b"evidence":
                self.evidence = msgspec.convert(_well_formed(json.loads(data)), Evidence)
        except ValueError as error:
            raise FarmFault(f"the agent's records are garbled: {error}") from None

    def _log(self, data: bytes) -> None:
        _append(self._folder / LOG_NAME, data)
        if lines := data[-400:].decode(errors="replace").strip().splitlines():
            self._progress.detail(lines[-1])

    def _start_artifact(self, name: str) -> None:
        parts = [part for part in PurePosixPath(name).parts if part not in ("/", "..")]
        self._artifact = self._folder.joinpath(ARTIFACTS_NAME, *parts)
        self._artifact.parent.mkdir(parents=True, exist_ok=True)
        self._artifact.touch()


def _append(path: Path, data: bytes) -> None:
    with path.open("ab") as file:
        file.write(data)


def _well_formed(content: object) -> object:
    """A server may send half a character, which no file could hold."""
    return json.loads(json.dumps(content, ensure_ascii=False).encode(errors="replace"))
