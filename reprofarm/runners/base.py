"""What a study needs of a runner."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from reprofarm.environment.assets.mounts import FetchedAsset
from reprofarm.environment.builder import Environment
from reprofarm.environment.locks.lock import Lock
from reprofarm.hardware.devices import Device, Machine
from reprofarm.scenario.pool import RunnerConfig
from reprofarm.scenario.schema import Change, Hardware, Scenario, Setup
from reprofarm.value import Value
from reprofarm.verdict.evidence import Evidence


class Job(Value, frozen=True):
    scenario: str
    setup: Setup  # with the change applied; its `hardware` is a request
    environment: Environment
    files: bytes  # the scenario's folder, as a tar
    models: dict[str, FetchedAsset] = {}  # by address
    nodes: tuple[str, ...] = ()  # the machines of a cluster that it may run on; any, if empty
    origin: str = ""  # a digest of its workspace, its own files and its assets, for the key of its caches
    change: Change | None = None  # `setup` has it already; the agent checks that it takes effect


class RunnerStatus(Value, frozen=True):
    name: str
    engine: str
    state: Literal["ready", "unreachable", "unsupported"]
    devices: tuple[Device, ...] = ()
    drivers: dict[str, str] = {}
    stand_in: bool = False
    notes: tuple[str, ...] = ()
    nodes: tuple[Machine, ...] = ()  # of a cluster; `devices` holds all of theirs


class EnvironmentBuilder(Protocol):
    """Of images, or of virtual environments. It needs no hardware."""

    def lock(self, scenario: Scenario, setup: Setup, *, fresh: bool = False, must_write: bool = False) -> Lock:
        """With `must_write`, a lock file that cannot be written is a FarmFault."""

    def build(self, scenario: Scenario, setup: Setup, change: Change | None = None) -> Environment: ...

    def discard(self, environment: Environment) -> None:
        """Removes what `build` had to make for a passing step of a search. Never fails."""


class Runner(Protocol):
    config: RunnerConfig

    @property
    def builder(self) -> EnvironmentBuilder: ...

    def status(self) -> RunnerStatus: ...

    def machines(self) -> Sequence[Machine]:
        """Those that can take work: a cluster's nodes, or the one machine. Raises FarmFault if it cannot be asked."""

    def has_hardware(self, request: Hardware) -> bool: ...

    def has_driver_for(self, setup: Setup) -> bool:
        """Whether its driver is the one that the setup names, and suits its image. Another only warns."""

    def why_unsupported(self, setup: Setup) -> str | None:
        """Why this runner could never run the setup, as a phrase that follows its name. Fetches nothing.

        This and the two questions above are asked thousands of times, so they answer from what `machines` found once.
        They raise FarmFault as it does.
        """

    def prepare(self, scenario: Scenario, setup: Setup, change: Change | None) -> Environment:
        """Makes the image available. Raises Blocked or FarmFault."""

    def fetch_models(self, scenario: Scenario, setup: Setup, change: Change | None) -> dict[str, FetchedAsset]:
        """Makes the models available that the runner's owner has not. Raises Blocked or FarmFault."""

    def run(self, job: Job, folder: Path, cancelled: threading.Event) -> Evidence:
        """Waits for devices, runs the job, and writes its log and artifacts into `folder`.

        Raises FarmFault unless the evidence is complete. However it returns, nothing of the job is left running.
        """
