"""Checks this machine, and then all runners at once."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from platformdirs import user_cache_path

from reprofarm.admin.doctor import storage
from reprofarm.admin.doctor.index import index_from_here
from reprofarm.admin.doctor.result import CheckResult
from reprofarm.admin.doctor.runners import examine
from reprofarm.errors import BadInput, FarmError
from reprofarm.progress import Progress
from reprofarm.runners.registry import make_runner
from reprofarm.scenario.listing import load_each
from reprofarm.scenario.messages import quoted, suggestion
from reprofarm.scenario.pool import Pool, RunnerConfig
from reprofarm.scenario.schema import Scenario
from reprofarm.scenario.workspace import Workspace
from reprofarm.value import Value

PATIENCE_SECONDS = 180
_FALLBACK = RunnerConfig("process", "process")  # what `repro` uses with no engine and no pool file
_LOGIN = re.compile(r"(?<=://)(?:(?<!ssh://)|(?=[^\s/@]*:))\S*@")  # a user of ssh alone is no secret


class Diagnosis(Value, frozen=True):
    healthy: bool
    checks: tuple[CheckResult, ...]


def doctor(progress: Progress, runner: str | None = None) -> Diagnosis:
    workspace, pool, scenarios, findings = _workspace()
    configs = _chosen(pool, runner) if pool else ()
    with progress.step("Checking this machine"):
        findings += [*_folders(workspace), _index()]
    check = partial(_check, workspace, pool or Pool(), scenarios, findings[-1].state == "ok")
    with progress.step("Checking the runners"):
        findings += _all_at_once(configs, check)
        if pool == Pool() and not runner and any((each.check, each.state) == ("engine", "fault") for each in findings):
            findings += _all_at_once([_FALLBACK], check)
    return Diagnosis(not any(each.state == "fault" for each in findings), tuple(map(_without_logins, findings)))


def _workspace() -> tuple[Workspace, Pool | None, list[Scenario], list[CheckResult]]:
    """A machine can be checked before it has a workspace."""
    try:
        workspace = Workspace.find()
        scenarios, problems = load_each(workspace, workspace.names())
        found = [CheckResult("workspace", "ok", f"{len(scenarios)} scenarios in {workspace.root}")]
        found += [
            CheckResult("workspace", "warning", each.error, "`check` lists what is wrong") for each in problems[:1]
        ]
    except BadInput as error:
        workspace, scenarios = Workspace(Path(os.path.abspath(os.curdir))), []
        found = [CheckResult("workspace", "warning", str(error).partition("; ")[0], "make one with `init`")]
    try:
        return workspace, workspace.pool(), scenarios, found
    except BadInput as error:
        return workspace, None, scenarios, [*found, CheckResult("workspace", "fault", str(error), "mend the pool file")]


def _chosen(pool: Pool, name: str | None) -> list[RunnerConfig]:
    if pool == Pool() and name == _FALLBACK.name:
        return [_FALLBACK]
    if chosen := [config for config in pool.runners if name in (None, config.name)]:
        return chosen
    mend = suggestion(str(name), [config.name for config in pool.runners])
    raise BadInput(f"the pool has no runner {quoted(str(name))}; {mend}")


def _folders(workspace: Workspace) -> Iterator[CheckResult]:
    cache = Path(os.path.abspath(os.environ.get("REPROFARM_CACHE") or user_cache_path("reprofarm")))
    yield storage.writable("results", workspace.results, "give this user that folder, or work in a copy made by `init`")
    yield storage.writable("caches and models", cache, "give this user that folder, or set REPROFARM_CACHE")
    yield storage.room("results", workspace.results, "remove old results with `gc --results SIZE`")
    yield storage.room("caches and models", cache, "set REPROFARM_CACHE to a folder on a larger disk")


def _index() -> CheckResult:
    try:
        return index_from_here()
    except BadInput as error:
        return CheckResult("index", "fault", str(error), "mend that file")


def _check(
    workspace: Workspace, pool: Pool, scenarios: list[Scenario], index_is_up: bool, config: RunnerConfig
) -> Iterator[CheckResult]:
    try:
        runner = make_runner(config, pool, workspace.images, Progress())
        yield from examine(runner, pool, scenarios, index_is_up=index_is_up)
    except FarmError as error:
        yield CheckResult("engine", "fault", str(error), "mend that, and run `doctor` again for the remaining checks")


def _all_at_once(
    configs: Iterable[RunnerConfig], check: Callable[[RunnerConfig], Iterator[CheckResult]]
) -> Iterator[CheckResult]:
    """A runner that never answers keeps what it had found, and holds up no other."""
    examinations = [_Examination(config.name, check(config)) for config in configs]
    deadline = time.monotonic() + PATIENCE_SECONDS
    for examination in examinations:
        examination.join(max(0, deadline - time.monotonic()))
        yield from (replace(each, runner=examination.name) for each in examination.outcome())


class _Examination(threading.Thread):
    def __init__(self, runner: str, findings: Iterator[CheckResult]) -> None:
        super().__init__(name=runner, daemon=True)
        self._findings, self._is_whole = findings, False
        self._found: list[CheckResult] = []
        self.start()

    def run(self) -> None:
        for finding in self._findings:
            self._found.append(finding)
        self._is_whole = True

    def outcome(self) -> list[CheckResult]:
        why = (
            f"gave no answer within {PATIENCE_SECONDS} s" if self.is_alive() else "crashed, which is a bug in reprofarm"
        )
        unfinished = CheckResult(
            "engine", "fault", f"its next check {why}", "see that its engine and its network are up"
        )
        return [*self._found, *([] if self._is_whole else [unfinished])]


def _without_logins(finding: CheckResult) -> CheckResult:
    return replace(finding, detail=_LOGIN.sub("", finding.detail), mend=finding.mend and _LOGIN.sub("", finding.mend))
