"""A few facts about every stored run, kept in one file so that each `result.json` is parsed once."""

import os
import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from reprofarm import VERSION
from reprofarm.errors import BadInput
from reprofarm.files import digest, write_atomically
from reprofarm.redaction import Redactor
from reprofarm.scenario.changes import describe_change
from reprofarm.scenario.secrets import secrets_of_files, secrets_of_setup
from reprofarm.store.inputs import RunInputs
from reprofarm.store.present import copied_files_digest
from reprofarm.store.result import Result, installed_digest
from reprofarm.store.results import RESULT_NAME, Results
from reprofarm.value import Value
from reprofarm.verdict.outcome import Verdict

INDEX_NAME = ".runs.index"
_RECIPE = f"6 {VERSION}"
_RUN_ID = re.compile(r"\d{8}T\d{6}\.\d{3}Z-")
_LONGEST_GIST = 400


class IndexedRun(Value, frozen=True, array_like=True, gc=False):
    id: str
    stamp: str  # of its result.json, when it was read
    scenario: str
    setup: str
    verdict: Verdict
    started: datetime
    seconds: float
    hardware: str
    has_stand_in: bool
    change: str | None
    definition: str  # see `setup_digest`
    inputs: RunInputs | None
    copied_files: str | None  # a digest of its copy of the scenario, if it did not record its inputs
    runner: str | None
    installed: str | None  # see `installed_digest`
    gist: str  # its failure, or why it has no verdict
    revisions: tuple[str, ...]  # of the models that it was given
    secrets: tuple[str, ...]  # of its setup, for views to keep out

    @property
    def has_verdict(self) -> bool:
        return self.verdict not in ("blocked", "error")


class Indexed(NamedTuple):
    runs: list[IndexedRun]  # oldest first
    damaged: list[str]  # each names its file


class _Stored(Value, frozen=True):
    recipe: str
    runs: list[IndexedRun]


def index_runs(results: Results) -> Indexed:
    """Reads only what is new or was changed. Where the index cannot be written, it is merely slower."""
    known, indexed = _load(results), Indexed([], [])
    for run_id in filter(str.isprintable, results.ids()):
        try:
            if stamp := _stamp(results, run_id):
                run = known.get(run_id)
                indexed.runs.append(run if run and run.stamp == stamp else _read(results, run_id, stamp))
        except BadInput as error:
            indexed.damaged.append(str(error))
    if indexed.runs != list(known.values()):
        with suppress(OSError):
            write_atomically(results.root / INDEX_NAME, msgspec.msgpack.encode(_Stored(_RECIPE, indexed.runs)))
    return indexed


def hardware_of(result: Result) -> str:
    if result.devices:
        device = result.devices[0]
        return device.model or device.arch or device.vendor or "unknown device"
    asked = result.as_run.hardware
    return (asked.model or asked.arch or asked.vendor or "any device") if asked else "CPU"


def _load(results: Results) -> dict[str, IndexedRun]:
    with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
        stored = msgspec.msgpack.decode((results.root / INDEX_NAME).read_bytes(), type=_Stored)
        if stored.recipe == _RECIPE:
            return {run.id: run for run in stored.runs}
    return {}


def _stamp(results: Results, run_id: str) -> str | None:
    """None for a folder of the user's own, and for a run that `gc` has just removed."""
    folder = f"{results.root}/{run_id}"
    try:
        status = os.stat(f"{folder}/{RESULT_NAME}")
    except OSError as error:
        if _RUN_ID.match(run_id) and os.path.isdir(folder):
            raise BadInput(f"cannot be read: {error.strerror}", file=results.root / run_id / RESULT_NAME) from None
        return None
    return f"{status.st_size} {status.st_mtime_ns}"


def read_run(results: Results, run_id: str) -> Result:
    try:
        return results.read(run_id)
    except UnicodeDecodeError:
        raise BadInput("is damaged: it is not UTF-8", file=results.root / run_id / RESULT_NAME) from None


def _read(results: Results, run_id: str, stamp: str) -> IndexedRun:
    result = read_run(results, run_id)
    gist = "" if result.verdict == "clean" else str(result.failure or result.reason)
    secrets = secrets_of_setup(result.as_run) | secrets_of_files(results.root / run_id / "scenario")
    return IndexedRun(
        id=run_id,
        stamp=stamp,
        scenario=result.scenario,
        setup=result.setup,
        verdict=result.verdict,
        started=result.started,
        seconds=result.timings.run,
        hardware=hardware_of(result),
        has_stand_in=bool(result.stand_in),
        change=describe_change(result.change) if result.change else None,
        definition=digest(replace(result.as_run, fixes={})),
        inputs=result.inputs,
        copied_files=None if result.inputs else copied_files_digest(results.root / run_id / "scenario"),
        runner=result.runner,
        installed=installed_digest(result),
        gist=Redactor(secrets).text(gist)[:_LONGEST_GIST],  # half a secret would not be known for one
        revisions=tuple(result.revisions.values()),
        secrets=tuple(sorted(secrets)),
    )
