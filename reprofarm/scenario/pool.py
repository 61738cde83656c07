"""What a pool is once loaded: its runners and what they share."""

from typing import Literal

from reprofarm.scenario.engines import docker, kubernetes, process, slurm
from reprofarm.scenario.schema import Change
from reprofarm.value import Value

FORMAT = 1
ENGINES = {"docker": docker, "slurm": slurm, "kubernetes": kubernetes, "process": process}
ENGINE_OF = {"partition": "slurm", "namespace": "kubernetes"}  # keys of one engine that RunnerConfig itself holds

Grant = Literal["ipc-host", "ptrace", "seccomp-unconfined", "network"]
EngineSettings = docker.Settings | slurm.Settings | kubernetes.Settings | process.Settings


class RunnerConfig(Value, frozen=True):
    name: str
    engine: Literal["docker", "slurm", "kubernetes", "process"] = "docker"
    host: str | None = None
    slots: int | None = None
    grants: tuple[Grant, ...] = ()
    assets: dict[str, str] = {}  # a `pool:` name, or a whole `hf:` or `modelscope:` address -> a path on the runner
    stand_in_root: str | None = None
    partition: str | None = None
    namespace: str | None = None
    settings: EngineSettings | None = None  # its engine's own keys; None is their defaults

    @property
    def is_on_this_machine(self) -> bool:
        """Whether pool.yaml puts the runner on this machine, so that its devices can be found without the network."""
        return self.engine in ("docker", "process") and not self.host


class Stack(Value, frozen=True):
    """A candidate for the regression matrix: a change, and the tags of the scenarios it applies to."""

    change: Change
    tags: tuple[str, ...] = ()


class Pool(Value, frozen=True):
    """Paths are absolute: relative ones in the file count from its folder."""

    runners: tuple[RunnerConfig, ...] = (RunnerConfig("local"),)
    builder: str | None = None
    registry: str | None = None
    wheels: tuple[str, ...] = ()  # folders or index addresses
    images: dict[str, str] = {}
    stacks: dict[str, Stack] = {}
