"""Finds the job and the runner for a shell: that of a setup, or that of a stored run."""

import os
import shutil
import tempfile
from pathlib import Path

from msgspec.structs import replace

from reprofarm.environment.images.bases import NoBaseImage
from reprofarm.environment.locks.lock import write_lock
from reprofarm.environment.locks.resolver import lock_path
from reprofarm.errors import BadInput, Blocked
from reprofarm.runners.base import Job
from reprofarm.runners.shell.runner import ShellRunner
from reprofarm.scenario.choice import setups_with_fix
from reprofarm.scenario.folder import folder_archive, folder_entries
from reprofarm.scenario.schema import Change, Scenario, Setup
from reprofarm.store.result import Result
from reprofarm.store.results import MAX_COPIED_BYTES
from reprofarm.studies.farm import Farm
from reprofarm.studies.placement import NoRunner, first_supporting, supporting_runners
from reprofarm.studies.repro import combined_change
from reprofarm.value import Value


class ShellTarget(Value, frozen=True):
    job: Job
    runner: ShellRunner
    change: Change | None
    run: str | None = None  # the stored run's id


def find_shell_target(
    farm: Farm, name: str, *, setup: str | None, runner: str | None, fix: str | None, change: Change | None
) -> ShellTarget:
    """`name` is a scenario's, else a stored run's."""
    if (result := _stored_run(farm, name)) is None:
        return _of_setup(farm, farm.workspace.scenario(name), setup, runner, fix, change)
    if setup or fix or change:
        raise BadInput(f"a past run opens as it was; for another setup or a change, name {result.scenario}")
    return _of_run(farm, result, runner)


def _stored_run(farm: Farm, name: str) -> Result | None:
    """A scenario's name is a part of its runs' ids, and so is a misspelt one: an id starts with its time."""
    parts = Path(name).parts
    is_scenario = any(os.path.isdir(farm.workspace.scenarios / part) for part in parts[-2:] if part not in ("/", ".."))
    is_run = any(part[:4].isdigit() for part in parts) or any(each.endswith(f"-{name}") for each in farm.results.ids())
    return farm.results.find(name) if is_run and not is_scenario else None


def _shell_runners(farm: Farm, name: str | None) -> list[ShellRunner]:
    configs = [runner.config for runner in farm.runners(name)]
    if engines := [config for config in configs if config.engine == "docker"]:
        return [ShellRunner(config, farm.pool, farm.workspace.images, farm.progress) for config in engines]
    others = "; ".join(f"'{config.name}' is a {config.engine} runner" for config in configs)
    raise Blocked(f"a shell opens only on a Docker runner, here or over SSH ({others}); name one with --runner")


def _of_setup(
    farm: Farm, scenario: Scenario, setup: str | None, runner: str | None, fix: str | None, change: Change | None
) -> ShellTarget:
    *earlier, last = setups_with_fix(scenario, setup, fix)
    runners = _shell_runners(farm, runner)
    for each in earlier:
        try:
            return _built(farm, scenario, each, combined_change(each, fix, change), runners)
        except (NoRunner, NoBaseImage) as problem:
            farm.progress.note(f"Passing over the setup '{each.name}': {problem}")
    return _built(farm, scenario, last, combined_change(last, fix, change), runners)


def _built(
    farm: Farm, scenario: Scenario, setup: Setup, change: Change | None, runners: list[ShellRunner]
) -> ShellTarget:
    trial = first_supporting(farm, scenario, setup, change, runners)
    return ShellTarget(trial.job, next(each for each in runners if each is trial.runner), change)


def _of_run(farm: Farm, result: Result, runner: str | None) -> ShellTarget:
    if result.environment is None:
        raise Blocked(f"that run never had a container: {result.reason}")
    setup, is_in_pool = _on_the_same_model(result), any(each.name == result.runner for each in farm.pool.runners)
    runners = _shell_runners(farm, runner or (result.runner if is_in_pool else None))
    able = supporting_runners(setup, runners)[0]
    chosen = next(each for each in runners if each is able)
    with tempfile.TemporaryDirectory() as folder:
        scenario = _as_it_was(farm, result, Path(folder, "scenario"))
        write_lock(lock_path(scenario, setup), replace(result.environment.lock, assets=result.revisions))
        environment = result.environment
        if not (environment.image.startswith("sha256:") and chosen.has_image(environment.image)):
            farm.progress.note("The engine does not have the run's image, so it is built again from the run's lock.")
            environment = chosen.prepare(scenario, setup, None)
        models = chosen.fetch_models(scenario, setup, None)
        job = Job(result.scenario, setup, environment, folder_archive(scenario.folder), models, origin=result.id)
    return ShellTarget(job, chosen, result.change, result.id)


def _on_the_same_model(result: Result) -> Setup:
    hardware = result.as_run.hardware
    if hardware is None or hardware.model or not result.devices:
        return result.as_run
    return replace(result.as_run, hardware=replace(hardware, model=result.devices[0].model))


def _as_it_was(farm: Farm, result: Result, folder: Path) -> Scenario:
    """A result keeps no links, no large files and no modes, so those are today's."""
    kept, today = farm.results.root / result.id / "scenario", farm.workspace.scenarios / result.scenario
    if not kept.is_dir():
        raise Blocked(f"the run's copy of its scenario is not in {kept}; name {result.scenario} instead")
    shutil.copytree(kept, folder, symlinks=True)
    for entry in folder_entries(today):
        source, target = today / entry, folder / entry
        if source.is_symlink() or (source.is_file() and source.stat().st_size > MAX_COPIED_BYTES):
            if not os.path.lexists(target) and target.parent.is_dir():
                farm.progress.note(f"{entry} is not kept with the run, so it is today's.")
                shutil.copy2(source, target, follow_symlinks=False)
        elif source.is_file() and target.is_file() and os.access(source, os.X_OK):
            target.chmod(0o755)
    return Scenario(result.scenario, folder, "", result.scenario, (result.as_run,))
