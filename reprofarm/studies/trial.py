"""A setup and a change, built for one runner. Each `run` gives one stored Result."""

import os
import threading
import time
from datetime import UTC, datetime
from functools import cache
from importlib import import_module
from pathlib import Path

from msgspec.structs import replace

from reprofarm.environment.assets.mounts import FetchedAsset
from reprofarm.environment.builder import Environment
from reprofarm.errors import Blocked, FarmFault
from reprofarm.files import digest
from reprofarm.hardware.devices import Device
from reprofarm.hardware.selection import describe
from reprofarm.redaction import remember
from reprofarm.runners.agent_client import LOG_NAME
from reprofarm.runners.asset_stamps import asset_stamps
from reprofarm.runners.base import Job, Runner
from reprofarm.runners.bundle import agent_bytecode
from reprofarm.runners.permissions import granted_assets
from reprofarm.scenario.changes import apply_change
from reprofarm.scenario.folder import ScenarioFiles, own_files_digest, read_files
from reprofarm.scenario.schema import Change, Hardware, Scenario, Setup
from reprofarm.scenario.secrets import secrets_of_files
from reprofarm.store.inputs import RunInputs, read_run_inputs
from reprofarm.store.result import Result, Timings, drift_between
from reprofarm.studies.effect import no_effect_sentence, unmet_pins
from reprofarm.studies.farm import Farm
from reprofarm.vendors import same_model
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.recorded import read_recorded

STAND_IN_DEVICES = "Stand-in device nodes took the place of the hardware: no GPU or DCU was used."
_MOST_BUILDS = 3
_ASKING_SECONDS = 0.05  # about as long as this process is busy asking for a container


class Trial:
    def __init__(
        self,
        farm: Farm,
        scenario: Scenario,
        setup: Setup,
        change: Change | None,
        runner: Runner,
        files: ScenarioFiles | None = None,
    ) -> None:
        """Builds the image. Raises Blocked or FarmFault.

        Every run gets the scenario's files as they are now. A trial that will be compared with another takes that
        one's `files`, so that an edit between the two cannot pass for the effect of the change.
        """
        self.farm, self.scenario, self.setup, self.change, self.runner = farm, scenario, setup, change, runner
        if setup.reference and setup.reference.recorded is not None:
            read_recorded(setup.reference.recorded)  # a damaged one is refused before anything is built
        remember(secrets_of_files(scenario.folder))
        began = time.monotonic()
        as_run = apply_change(setup, change) if change else setup
        self.environment, models, self.files = self._build(as_run, files)
        self._build_seconds = time.monotonic() - began
        origin = digest(os.fsencode(farm.workspace.root.resolve()), self.files.digest, runner.config.stand_in_root)
        self.job = Job(
            scenario.name, as_run, self.environment, self.files.archive, models, origin=origin, change=change
        )
        self._inputs = read_run_inputs(
            farm.workspace, farm.pool, scenario, setup, change, self.files.digest, runner.config.name
        )
        self._first_assets: dict[str, str | None] | None = None

    def _build(
        self, as_run: Setup, wanted: ScenarioFiles | None
    ) -> tuple[Environment, dict[str, FetchedAsset], ScenarioFiles]:
        """Build steps read the scenario's folder, so it builds again if that was edited meanwhile."""
        folder = self.scenario.folder
        for _ in range(_MOST_BUILDS):
            before = own_files_digest(folder) if as_run.build else None
            if wanted and as_run.build and before != wanted.digest:
                break
            environment = self.runner.prepare(self.scenario, self.setup, self.change)
            models = self.runner.fetch_models(self.scenario, self.setup, self.change)
            if wanted and not as_run.build:
                return environment, models, wanted
            files = read_files(folder)  # only now, as the build writes the lock
            if before in (None, files.digest):
                return environment, models, files
            self.runner.builder.discard(environment)  # it is named for the files before the edit, but may hold the new
        raise FarmFault("the scenario's files, which its build steps read, were edited meanwhile; run it again")

    @property
    def revisions(self) -> dict[str, str]:
        """The commit of each model that was fetched, by its address."""
        return {address: model.revision for address, model in self.job.models.items()}

    def inputs(self) -> RunInputs:
        """Returns what a run would get now. Raises FarmFault if the runner cannot be asked about its assets."""
        return replace(self._inputs, assets=asset_stamps(self.job.setup, self.runner.config))

    def stay_on(self, devices: tuple[Device, ...], like: "Trial") -> None:
        """Narrows the request to the model of `devices`, which `like` got, unless it asks for other hardware."""
        hardware = self.job.setup.hardware
        same_request = self.runner is like.runner and not (self.change and self.change.hardware)
        if hardware and devices and same_request and not hardware.model:
            self.narrow(replace(hardware, model=devices[0].model), self.job.nodes)

    def narrow(self, hardware: Hardware | None, nodes: tuple[str, ...]) -> None:
        self.job = replace(self.job, setup=replace(self.job.setup, hardware=hardware), nodes=nodes)

    def unchanged(self) -> "Trial":
        """The same setup without the change, on the same hardware. Raises Blocked or FarmFault."""
        trial = Trial(self.farm, self.scenario, self.setup, None, self.runner, self.files)
        if not (self.change and self.change.hardware):
            trial.narrow(self.job.setup.hardware, self.job.nodes)
        return trial

    def run(self, title: str = "Running") -> Result:
        """A fault of the farm is a Result too, with the verdict `error`."""
        began, result = time.monotonic(), _blank(self.farm, self.scenario, self.setup, self.change)
        build, self._build_seconds = self._build_seconds, 0
        _load_meanwhile(self.environment.python_version)
        with self.farm.results.draft(result.id, self.scenario, self.files) as folder:
            inputs = self._inputs
            try:
                inputs = self.inputs()
                job = replace(self.job, origin=digest(self.job.origin, inputs.assets, self._asset_paths()))
                with self.farm.progress.step(f"{title} {self.scenario.name} on {self.runner.config.name}"):
                    evidence = self.runner.run(job, folder, self.farm.cancelled)
                result = self._judged(result, evidence, folder)
                result = replace(result, warnings=(*result.warnings, *self._changed_assets(inputs)))
            except (Blocked, FarmFault) as problem:
                result = _without_answer(result, problem)
            result = replace(
                result,
                runner=self.runner.config.name,
                environment=self.environment,
                inputs=inputs,
                drift=drift_between(self.setup.snapshot, self.environment.packages) if self.setup.snapshot else None,
                timings=replace(
                    result.timings, build=round(build, 3), total=round(build + time.monotonic() - began, 3)
                ),
            )
            self.farm.results.publish(folder, result)
        return result

    def _asset_paths(self) -> dict[str, str]:
        return granted_assets(self.job.setup, self.runner.config)

    def _changed_assets(self, inputs: RunInputs) -> list[str]:
        """Returns a warning for each asset that is not as it was for this trial's first run."""
        if self._first_assets is None:
            self._first_assets = inputs.assets
        changed = [name for name, stamp in inputs.assets.items() if stamp != self._first_assets[name]]
        return [f"The asset {name} changed between these runs, so they did not all get the same." for name in changed]

    def _judged(self, result: Result, evidence: Evidence, folder: Path) -> Result:
        from reprofarm.verdict.judge import judge

        judgement = judge(self.job.setup, evidence, (folder / LOG_NAME).read_bytes())
        has_fault = judgement.failure is not None and judgement.verdict != "clean"
        evidence = evidence if has_fault else replace(evidence, kernel_lines=())
        flood = f"The log was too long to keep whole: {evidence.dropped_bytes} bytes of its middle were not judged."
        no_effect = (*unmet_pins(self.change, self.environment), *evidence.no_effect) if self.change else ()
        if judgement.verdict == "reproduced":
            no_effect = tuple(dict.fromkeys((*no_effect, *evidence.overridden)))
        warnings = [*self.environment.notes, *evidence.notes, *judgement.notes]
        if no_effect:
            warnings.append(no_effect_sentence(no_effect))
        if evidence.dropped_bytes:
            warnings.append(flood)
        return replace(
            result,
            verdict=judgement.verdict,
            reason=judgement.reason,
            failure=judgement.failure,
            failure_line=judgement.line,
            stand_in=self._stand_in(evidence.devices),
            no_effect=no_effect,
            warnings=tuple(warnings),
            node=evidence.node,
            devices=evidence.devices,
            driver=evidence.driver,
            caches=("warm" if evidence.caches_filled else "cold") if self.setup.caches else None,
            revisions=self.revisions,
            evidence=evidence,
            timings=Timings(wait=evidence.waited_seconds, run=evidence.seconds),
        )

    def _stand_in(self, devices: tuple[Device, ...]) -> str | None:
        parts = [self.setup.stand_in]
        asked, given = self.setup.hardware, self.job.setup.hardware
        if asked and given and not _would_serve(devices, asked, given):
            parts.append(f"It ran on {describe(given)} in place of {describe(asked)}.")
        if devices and self.runner.config.stand_in_root:
            parts.append(STAND_IN_DEVICES)
        return " ".join(filter(None, parts)) or None


@cache
def _load_meanwhile(python_version: str) -> None:
    """The agent and the judge take a while to compile, and this process is idle while the first container starts."""

    def load() -> None:
        agent_bytecode(python_version)
        import_module("reprofarm.verdict.judge")

    threading.Timer(_ASKING_SECONDS, load).start()


def _would_serve(devices: tuple[Device, ...], asked: Hardware, given: Hardware) -> bool:
    """Whether the devices that a changed request got are of the kind that the setup itself asks for."""
    device = devices[0]
    same_kind = (
        asked.vendor in (None, device.vendor)
        and asked.arch in (None, device.arch)
        and (asked.model is None or same_model(asked.model, device.model or ""))
    )
    return asked == given or (same_kind and (asked.count, asked.partition) == (given.count, given.partition))


def store_unstarted_run(
    farm: Farm, scenario: Scenario, setup: Setup, change: Change | None, why: Blocked | FarmFault
) -> Result:
    """Stores the fact that a setup could not be started."""
    result = _without_answer(_blank(farm, scenario, setup, change), why)
    files = read_files(scenario.folder)
    inputs = read_run_inputs(farm.workspace, farm.pool, scenario, setup, change, files.digest, None)
    result = replace(result, inputs=inputs)
    with farm.results.draft(result.id, scenario, files) as folder:
        farm.results.publish(folder, result)
    return result


def _blank(farm: Farm, scenario: Scenario, setup: Setup, change: Change | None) -> Result:
    started = datetime.now(UTC)
    return Result(
        id=farm.results.next_id(scenario.name, started),
        scenario=scenario.name,
        setup=setup.name,
        stand_in=setup.stand_in,
        verdict="error",
        reason="",
        started=started,
        change=change,
        assumed=scenario.assumed,
        as_run=apply_change(setup, change) if change else setup,
    )


def _without_answer(result: Result, why: Blocked | FarmFault) -> Result:
    if isinstance(why, Blocked):
        return replace(result, verdict="blocked", reason=str(why))
    return replace(result, verdict="error", reason=str(why), node=why.node)
