"""What differs between two runs: packages, image, driver, device, environment, failure."""

import re
from collections.abc import Mapping

from reprofarm.hardware.devices import describe_devices
from reprofarm.redaction import remember
from reprofarm.scenario.secrets import secrets_of_setup
from reprofarm.store.result import Result
from reprofarm.value import Value
from reprofarm.verdict.outcome import Failure

_PATCHED_FILE = re.compile(r"^\+\+\+ (?:b\/)?(\S+)", re.MULTILINE)
Sides = tuple[str | None, str | None]  # None: that side has none


class Difference(Value, frozen=True):
    packages: dict[str, Sides] = {}
    env: dict[str, Sides] = {}
    other: dict[str, Sides] = {}  # by the names in `_circumstances`


class RunDifference(Difference, frozen=True, kw_only=True):
    runs: tuple[str, str]
    verdicts: tuple[str, str]
    failures: tuple[Failure | None, Failure | None]
    same_failure: bool  # by fingerprint


def compare_runs(first: Result, second: Result) -> RunDifference:
    remember(secrets_of_setup(first.as_run) | secrets_of_setup(second.as_run))
    difference = environment_difference(first, second)
    prints = [result.failure and result.failure.fingerprint for result in (first, second)]
    return RunDifference(
        difference.packages,
        difference.env,
        _differing(_identity(first), _identity(second)) | difference.other,
        runs=(first.id, second.id),
        verdicts=(first.verdict, second.verdict),
        failures=(first.failure, second.failure),
        same_failure=prints[0] == prints[1],
    )


def _identity(result: Result) -> dict[str, str | None]:
    image = result.environment.image if result.environment else None
    return {"scenario": result.scenario, "setup": result.setup, "stand_in": result.stand_in, "image_id": image}


def environment_difference(first: Result, second: Result) -> Difference:
    return Difference(
        packages=_differing(_packages(first), _packages(second)),
        env=_differing(_variables(first), _variables(second)),
        other=_differing(_circumstances(first), _circumstances(second)),
    )


def _differing(first: Mapping[str, str | None], second: Mapping[str, str | None]) -> dict[str, Sides]:
    return {name: sides for name in {**first, **second} if len(set(sides := (first.get(name), second.get(name)))) > 1}


def _packages(result: Result) -> dict[str, str]:
    return result.environment.packages if result.environment else {}


def _variables(result: Result) -> dict[str, str]:
    return {name: "(unset)" if value is None else value for name, value in result.as_run.env.items()}


def _circumstances(result: Result) -> dict[str, str | None]:
    setup, built = result.as_run, result.environment
    return {
        "image": setup.image,
        "base": built.base if built else None,
        "python": built.python_version if built else None,
        "apt": ", ".join(setup.apt) or None,
        "build": "; ".join(setup.build) or None,
        "patch": ", ".join(file for patch in setup.patches for file in _PATCHED_FILE.findall(patch)) or None,
        "launch": setup.launch,
        "assets": ", ".join(f"{address} at {mount}" for mount, address in setup.assets.items()) or None,
        "revisions": ", ".join(result.revisions.values()) or None,
        "runner": result.runner,
        "devices": describe_devices(result.devices) or None,
        "driver": result.driver,
    }
