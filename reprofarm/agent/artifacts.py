"""Collects the files that a run wrote: its artifacts and its replies."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Sequence

from .channel import Channel

MAX_BYTES = 256 * 2**20
MAX_FILES = 1000
MAX_REPLIES_BYTES = 16 * 2**20


class Outputs:
    """Is made before the launch, so that it can tell the run's own files from those that were there already."""

    def __init__(self, folder: str, artifacts: Sequence[str], replies: str | None) -> None:
        self.notes: list[str] = []  # a sentence for each pattern or file that could not be served
        self._folder = folder
        self._artifacts = artifacts
        self._replies = replies
        self._earlier_replies = self._read(self._files(replies)) if replies else {}
        earlier = [*self._earlier_replies, *(path for pattern in artifacts for path in self._files(pattern))]
        self._earlier = {path: _identity(path) for path in earlier}

    def read_replies(self) -> list[str]:
        """Returns the text that the run wrote to each file of replies, up to one limit for all."""
        written = self._written(self._replies) if self._replies else []
        touched = [path for path in written if _was_touched(path)]  # before reading changes the access time
        texts = []
        for path, content in self._read(written).items():
            earlier = self._earlier_replies.get(path, b"")
            if content == earlier and path in touched:
                continue
            if earlier and content != earlier and content.startswith(earlier):
                self.notes.append(f"{self._name(path)} had replies before the run, so only those added were judged.")
                content = content[len(earlier) :]
            texts.append(content.decode("utf-8-sig", "replace"))
        return texts

    def send_artifacts(self, channel: Channel) -> None:
        paths: dict[str, None] = {}
        for pattern in self._artifacts:
            written = self._written(pattern)
            paths.update(dict.fromkeys(written))
            if not written and self._files(pattern):
                self.notes.append(f"The artifact {pattern} was there before the run, which did not write it.")
            elif not written:
                self.notes.append(f"No file matched the artifact {pattern}.")
        room = MAX_BYTES
        for path in list(paths)[:MAX_FILES]:
            room -= self._send(path, room, channel)
        if len(paths) > MAX_FILES:
            self.notes.append(f"Only the first {MAX_FILES} of {len(paths)} artifacts were kept.")

    def _send(self, path: str, room: int, channel: Channel) -> int:
        """Sends one artifact if it fits, and returns how many bytes that took."""
        name = self._name(path)
        try:
            with open(path, "rb") as file:
                if os.path.getsize(path) <= room:
                    return channel.send_file(name, file, room)
            self.notes.append(f"The artifact {name} was left out: it would pass the limit of {MAX_BYTES >> 20} MiB.")
        except OSError as error:
            self.notes.append(f"The artifact {name} could not be read: {error.strerror}.")
        return 0

    def _name(self, path: str) -> str:
        """Returns a file's name for the result. Bytes that are not UTF-8 are escaped, so that names stay distinct."""
        name = os.path.relpath(path, self._folder) if path.startswith(self._folder + "/") else path.lstrip("/")
        return os.fsencode(name).decode(errors="backslashreplace")

    def _written(self, pattern: str) -> list[str]:
        return [path for path in self._files(pattern) if _identity(path) != self._earlier.get(path)]

    def _files(self, pattern: str) -> list[str]:
        """Returns the files that match. A folder stands for all that is in it."""
        import glob

        pattern = os.path.join(glob.escape(self._folder), os.path.expanduser(pattern))
        matches = [os.path.normpath(match) for match in glob.glob(pattern, recursive=True)]
        inside = [
            os.path.join(parent, name) for each in matches for parent, _, names in os.walk(each) for name in names
        ]
        return sorted(filter(os.path.isfile, {*matches, *inside}))

    def _read(self, paths: Sequence[str]) -> dict[str, bytes]:
        contents = {}
        room = MAX_REPLIES_BYTES
        for path in paths:
            with suppress(OSError), open(path, "rb") as file:
                contents[path] = file.read(room)
                room -= len(contents[path])
        return contents


def _identity(path: str) -> tuple[int, ...]:
    """Returns what changes whenever a file is written."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    return ()


def _was_touched(path: str) -> bool:
    """Whether `touch` may have given the file its time. It sets the access time too, which writing does not."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_atime_ns == status.st_mtime_ns
    return False
