"""The runner for each engine that a pool can name. Each is imported only when a pool does."""

from importlib import import_module
from pathlib import Path

from reprofarm.progress import Progress
from reprofarm.runners.base import Runner
from reprofarm.scenario.pool import Pool, RunnerConfig

_RUNNERS = {
    "docker": "docker.runner:DockerRunner",
    "slurm": "slurm.runner:SlurmRunner",
    "kubernetes": "kubernetes.runner:KubernetesRunner",
    "process": "process.runner:ProcessRunner",
}


def make_runner(config: RunnerConfig, pool: Pool, workspace_images: Path, progress: Progress) -> Runner:
    """Contacts nothing."""
    module, name = _RUNNERS[config.engine].split(":")
    runner: Runner = getattr(import_module(f"reprofarm.runners.{module}"), name)(
        config, pool, workspace_images, progress
    )
    return runner
