"""SETUP.lock: the exact packages of a setup. It holds no address, so it serves behind any mirror."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import yaml

from reprofarm.errors import BadInput
from reprofarm.files import write_atomically
from reprofarm.text import read_text
from reprofarm.value import Value

FORMAT = 1
MAX_BYTES = 8 * 2**20
_HEADER = "# Written by reprofarm. Commit it; `invoke lock NAME --fresh` resolves it again.\n"

# These reach an installer's requirements file, where a stranger's lock must not be able to put an option.
Word = Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.!+-]*\Z")]


class Locked(Value, frozen=True, omit_defaults=True):
    version: Word
    # index: the host's index. image: the base has it. wheels: the pool's vendor builds. pin: the pin's own address.
    origin: Literal["index", "image", "wheels", "pin"] = "index"
    size: int = 0  # of the download, in bytes, where the index says
    sha256: tuple[Word, ...] = ()
    commit: Word | None = None
    in_folder: bool = False  # of the origin `index`: a folder of wheels had it

    @property
    def may_be_rebuilt(self) -> bool:
        """Whether its source may come to give other content under the same name, as an index does not."""
        return self.origin in ("wheels", "pin") or self.in_folder


class Lock(Value, frozen=True):
    format: int = FORMAT
    inputs: str = ""  # a digest of all that decides the resolution: with other inputs the lock is out of date
    basis: str = ""  # a digest of `as_of` and `snapshot`: while they stand, an outdated lock still guides the next
    moved_as_of: str | None = None  # the date in effect, when a pin is newer than `as_of`
    packages: dict[Word, Locked] = {}
    assets: dict[str, Word] = {}  # a model's address -> its revision

    @property
    def to_install(self) -> dict[str, Locked]:
        return {name: package for name, package in self.packages.items() if package.origin != "image"}


def read_lock(path: Path) -> Lock | None:
    if not path.exists():
        return None
    text = read_text(path, MAX_BYTES, "lock")
    try:
        content = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        if isinstance(content, dict) and isinstance(content.get("format"), int) and content["format"] > FORMAT:
            raise BadInput(f"format {content['format']} is newer than this reprofarm reads; upgrade it", file=path)
        return msgspec.convert(content, Lock)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"is damaged ({getattr(error, 'problem', error)}); restore it, or delete it to resolve again"
        raise BadInput(problem, file=path, line=mark and mark.line + 1) from None


def write_lock(path: Path, lock: Lock) -> None:
    content = {key: value for key, value in msgspec.json.decode(msgspec.json.encode(lock)).items() if value}
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=False, allow_unicode=True)
    write_atomically(path, (_HEADER + text).encode())
