"""The `results/` folder: a folder for each run, which appears whole or not at all."""

import io
import os
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

import msgspec

from reprofarm.errors import BadInput, FarmFault
from reprofarm.files import write_atomically
from reprofarm.runners.agent_client import LOG_NAME
from reprofarm.scenario.folder import ScenarioFiles
from reprofarm.scenario.layout import FILE_NAMES
from reprofarm.scenario.messages import quoted
from reprofarm.scenario.schema import Scenario
from reprofarm.store.drafts import claimed_draft
from reprofarm.store.inputs import RunInputs
from reprofarm.store.order import latest_time, time_after
from reprofarm.store.result import FORMAT, Result

RESULT_NAME = "result.json"
LATEST_NAME = ".latest"  # holds the id that sorts last, so that a run need not list all results
MAX_COPIED_BYTES = 2**20  # a scenario's larger files are not copied into each result


def new_id(scenario: str, started: datetime) -> str:
    """Sorts by time."""
    return f"{started:%Y%m%dT%H%M%S}.{started.microsecond // 1000:03}Z-{scenario}-{os.urandom(2).hex()}"


class Results:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._last_time: datetime | None = None  # of the ids given out here, whose runs may still be under way
        self._ordering = threading.Lock()

    def next_id(self, scenario: str, started: datetime) -> str:
        """Returns an id that sorts after every stored one, even if the clock has been set back."""
        with self._ordering:
            known = [time for time in (latest_time(self._latest_ids()), self._last_time) if time]
            self._last_time = time_after(max(known, default=None), started)
            return new_id(scenario, self._last_time)

    def _latest_ids(self) -> list[str]:
        """Returns the id in the file of the latest run, or all ids if that file or its run is gone."""
        with suppress(OSError, ValueError):
            run_id = (self.root / LATEST_NAME).read_text("utf-8").strip()
            if latest_time([run_id]) and (self.root / run_id).is_dir():
                return [run_id]
        with suppress(OSError):
            return self.ids()
        return []

    def _note_latest(self, run_id: str) -> None:
        """A run that began later may have ended first, and then stays the latest."""
        with self._ordering, suppress(OSError, ValueError):
            file = self.root / LATEST_NAME
            noted = file.read_text("utf-8", errors="replace").strip() if file.exists() else ""
            if not (noted > run_id and latest_time([noted]) and (self.root / noted).is_dir()):
                write_atomically(file, os.fsencode(run_id) + b"\n")

    def log_path(self, result: Result) -> Path | None:
        path = self.root / result.id / LOG_NAME
        return path if path.exists() else None

    @contextmanager
    def draft(self, run_id: str, scenario: Scenario, files: ScenarioFiles) -> Iterator[Path]:
        """A hidden folder to fill and then `publish`. It starts with the files that the run is given."""
        try:
            with claimed_draft(self.root, run_id) as folder:
                _copy_scenario(scenario, files, folder / "scenario")
                yield folder
        except OSError as error:
            raise FarmFault(f"the result cannot be written to {self.root}: {error.strerror}") from None

    def publish(self, draft: Path, result: Result) -> None:
        if result.environment:
            packages = "".join(f"{name}=={version}\n" for name, version in result.environment.packages.items())
            (draft / "packages.txt").write_text(packages, "utf-8")
        with (draft / RESULT_NAME).open("wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(result)) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self.root / result.id)
        self._note_latest(result.id)

    def ids(self) -> list[str]:
        """Oldest first."""
        names = os.listdir(self.root) if self.root.is_dir() else []
        return sorted(name for name in names if name[0].isdigit())

    def find(self, written: str) -> Result:
        """By its id, a part of its id that no other has, or its folder or a file in that."""
        for folder in (self.root / written, Path(written), Path(written).parent):
            if os.path.isfile(folder / RESULT_NAME):
                return read_result(folder)
        matches = [run_id for run_id in self.ids() if written in run_id]
        if len(matches) != 1:
            problem = f"{len(matches)} runs match, such as {matches[-1]}" if matches else "no run matches"
            raise BadInput(f"{quoted(written)}: {problem}; give the name of one folder in {self.root}")
        return self.read(matches[0])

    def read(self, run_id: str) -> Result:
        return read_result(self.root / run_id)

    def inputs_of(self, run_id: str) -> RunInputs | None:
        """Returns None for a run that is gone or damaged, or that did not record its inputs."""
        with suppress(BadInput):
            return self.read(run_id).inputs
        return None


def read_result(folder: Path) -> Result:
    """Opens a stored run, given its folder."""
    file = folder / RESULT_NAME
    try:
        content = msgspec.json.decode(file.read_bytes())
        if isinstance(content, dict) and isinstance(content.get("format"), int) and content["format"] > FORMAT:
            raise BadInput(f"format {content['format']} is newer than this reprofarm reads; upgrade it", file=file)
        return msgspec.convert(content, Result)
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}", file=file) from None
    except msgspec.DecodeError as error:
        raise BadInput(f"is damaged: {error}", file=file) from None


def _copy_scenario(scenario: Scenario, files: ScenarioFiles, target: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(files.archive), mode="r:") as archive:
        for member in archive:
            is_copied = member.isfile() and member.size <= MAX_COPIED_BYTES and member.name not in FILE_NAMES
            if member.isdir():
                (target / member.name).mkdir(parents=True)
            elif is_copied and (content := archive.extractfile(member)):
                (target / member.name).write_bytes(content.read())
    (target / "scenario.yaml").write_text(scenario.text, "utf-8")
