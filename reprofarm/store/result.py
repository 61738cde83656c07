"""What is kept of one run, as `result.json`."""

from datetime import datetime
from typing import Literal

from reprofarm.environment.builder import Environment
from reprofarm.files import digest
from reprofarm.hardware.devices import Device
from reprofarm.scenario.schema import Change, Setup
from reprofarm.store.inputs import RunInputs
from reprofarm.value import Value
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.outcome import Failure, Verdict

FORMAT = 1


class Drift(Value, frozen=True):
    """How the installed packages differ from the reporter's."""

    changed: dict[str, tuple[str, str]] = {}  # name -> (the reporter's, installed)
    missing: dict[str, str] = {}
    extra: dict[str, str] = {}


class Timings(Value, frozen=True):
    """Seconds."""

    build: float = 0
    wait: float = 0  # for devices
    run: float = 0  # from the launch to its end
    total: float = 0


class Result(Value, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str
    scenario: str
    setup: str
    stand_in: str | None
    verdict: Verdict
    reason: str
    failure: Failure | None = None
    failure_line: int | None = None
    started: datetime
    change: Change | None = None
    no_effect: tuple[str, ...] = ()  # why the change, or a part of it, did not take effect
    assumed: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    runner: str | None = None
    node: str | None = None  # of a cluster
    devices: tuple[Device, ...] = ()
    driver: str | None = None
    caches: Literal["warm", "cold"] | None = None
    revisions: dict[str, str] = {}  # of the models that were fetched, by address
    inputs: RunInputs | None = None  # None in a result that an earlier version stored
    timings: Timings = Timings()
    drift: Drift | None = None  # None without a snapshot
    environment: Environment | None = None
    evidence: Evidence | None = None
    as_run: Setup  # with the change applied


def installed_digest(result: Result) -> str | None:
    """Returns a digest of the packages and models that a run got, or None if nothing was built for it.

    Two runs of one setup on one runner differ in it once a range, a URL, a branch or an image's tag has moved.
    """
    environment = result.environment
    if environment is None or result.verdict in ("blocked", "error"):
        return None
    sources = {name: (each.sha256, each.commit) for name, each in environment.lock.to_install.items()}
    return digest(environment.python_version, environment.packages, sources, result.revisions)


def drift_between(reported: dict[str, str], installed: dict[str, str]) -> Drift:
    return Drift(
        changed={name: (was, installed[name]) for name, was in reported.items() if installed.get(name, was) != was},
        missing={name: version for name, version in reported.items() if name not in installed},
        extra={name: version for name, version in installed.items() if name not in reported},
    )
