"""When a stored run may stand in for a new one."""

from collections.abc import Mapping

from reprofarm.scenario.pins import pin_name
from reprofarm.scenario.schema import Setup
from reprofarm.store.result import Result
from reprofarm.studies.trial import Trial


def lasts(setup: Setup, assets: Mapping[str, str | None]) -> bool:
    """Says whether the farm would notice if the setup's inputs changed.

    It would not with a way out to the network, or with an asset that it cannot look at.
    """
    return setup.network_mode != "open" and None not in assets.values()


def is_known_unbuilt(result: Result, unchanged: Trial) -> bool:
    """Says whether the run's change, built on `unchanged` today, could only give what the run had.

    So it is if exact pins, or a date that had passed, chose every package that differs from the unchanged setup's.
    A wheel in a folder or at a URL can be rebuilt under the same version, so no pin is exact for that.
    """
    change = result.change
    if change is None or result.environment is None or change.image or change.assets:
        return False
    if result.revisions != unchanged.revisions or not all(map(_is_exact, change.pins)):
        return False
    had = result.environment.lock.packages
    locked = unchanged.environment.lock.packages
    moved = {name for name, package in had.items() if locked.get(name) != package}
    named = set(map(pin_name, change.pins))
    if any(package.may_be_rebuilt for name, package in had.items() if name in moved | named):
        return False
    as_of = result.as_run.as_of
    if as_of and as_of < result.started:
        return True
    return change.as_of is None and moved <= named


def _is_exact(pin: str) -> bool:
    from packaging.requirements import Requirement

    return any(each.operator in ("==", "===") and "*" not in each.version for each in Requirement(pin).specifier)


def got_the_same(result: Result, trial: Trial) -> bool:
    """Says whether the stored run had the packages and models that the trial has."""
    then, now = result.environment, trial.environment
    if then is None or result.revisions != trial.revisions:
        return False
    if then.lock.packages != now.lock.packages or then.packages != now.packages:
        return False
    # A search removes its images, and the same lock then gives an image with another id.
    is_told_by_the_lock = all(package.sha256 or package.commit for package in now.lock.to_install.values())
    return is_told_by_the_lock or then.image == now.image
