"""An existing environment is used as it is. What a setup would have installed is only compared with it."""

from collections.abc import Sequence

from reprofarm.environment.inventory import Inventory
from reprofarm.errors import Blocked
from reprofarm.scenario.pins import pin_name
from reprofarm.scenario.schema import Change


def refuse_installing(change: Change | None, runner: str) -> None:
    """Running without it would say that a fix had failed which was never tried."""
    if change and (asked := [key for key in ("pins", "as_of", "image", "patch") if getattr(change, key)]):
        raise Blocked(
            f"the runner '{runner}' uses an existing environment as it is, so it cannot apply a change of "
            f"`{'`, `'.join(asked)}`: make the change there yourself, or use a runner without `python`"
        )


def differences(pins: Sequence[str], inventory: Inventory) -> list[str]:
    from packaging.requirements import Requirement

    from reprofarm.environment.locks.vendor_builds import allows

    has = {Requirement(pin): inventory.versions.get(pin_name(pin)) for pin in pins}
    unmet = [
        f"{version or 'nothing'} for {pin.name}{pin.specifier}"
        for pin, version in has.items()
        if version is None or not allows(pin, version)
    ]
    return [f"The environment differs from the pins: it has {', '.join(unmet)}."] if unmet else []
