"""Stored answers of one kind, such as bisections: a folder for each scenario, with a versioned file for each answer."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import msgspec

from reprofarm.errors import BadInput, FarmFault
from reprofarm.files import write_atomically
from reprofarm.store.order import name_after
from reprofarm.value import Value


class _Answer(Protocol):
    @property
    def scenario(self) -> str: ...

    @property
    def ended(self) -> datetime: ...


Answer = TypeVar("Answer", bound=_Answer)


class _Format(Value, frozen=True):
    format: int = 1


class Answers(Generic[Answer]):
    def __init__(self, root: Path, read: Callable[[Path], Answer]) -> None:
        self.root = root
        self._read = read

    def add(self, answer: Answer) -> Path:
        name = name_after((path.name for path in self.paths(answer.scenario)), answer.ended)
        path = self.root / answer.scenario / f"{name}.json"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, msgspec.json.format(msgspec.json.encode(answer)) + b"\n")
        except OSError as error:
            raise FarmFault(f"{path} cannot be written: {error.strerror}") from None
        return path

    def paths(self, scenario: str) -> list[Path]:
        """Oldest first."""
        return sorted((self.root / scenario).glob("[0-9]*.json"))

    def of(self, scenario: str) -> list[Answer]:
        """Oldest first. One that cannot be read is left out; `read_answer` says why."""
        found = []
        for path in self.paths(scenario):
            with suppress(BadInput):
                found.append(self._read(path))
        return found


def read_answer(path: Path, kind: type[Answer], newest_format: int) -> Answer:
    try:
        content = path.read_bytes()
        if (written := msgspec.json.decode(content, type=_Format).format) > newest_format:
            raise BadInput(f"format {written} is newer than this reprofarm reads; upgrade it", file=path)
        return msgspec.json.decode(content, type=kind)
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}", file=path) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"is damaged: {error}", file=path) from None
