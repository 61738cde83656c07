"""Stores what `verify` found, for the dashboard."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import asdict

from reprofarm.errors import BadInput, FarmFault
from reprofarm.scenario.changes import describe_change
from reprofarm.store.summary import Summary
from reprofarm.store.verifications import StoredFix, StoredSide, StoredVerification, Verifications
from reprofarm.studies.farm import Farm

if TYPE_CHECKING:
    from reprofarm.studies.verify import FixVerdict, Verification


def keep_verification(farm: Farm, verification: "Verification", *, has_flags: bool) -> None:
    """`has_flags` says that a change was given on the spot. A full disk costs a note, not the answer."""
    stored = StoredVerification(
        scenario=verification.scenario,
        setup=verification.setup,
        stand_in=verification.stand_in,
        ended=datetime.now(UTC),
        fixes=tuple(_stored_fix(farm, fix, is_named=not has_flags) for fix in verification.fixes),
    )
    try:
        Verifications(farm.results.root).add(stored)
    except FarmFault as fault:
        farm.progress.note(f"This verification was not stored: {fault}")


def _stored_fix(farm: Farm, fix: "FixVerdict", *, is_named: bool) -> StoredFix:
    sides = {"before": _stored_side(farm, fix.before), "after": _stored_side(farm, fix.after)}
    own = {"is_named": is_named, "change": _describe_change(farm, fix.after)}
    return msgspec.convert(asdict(fix) | sides | own, StoredFix)


def _describe_change(farm: Farm, after: Summary | None) -> str:
    """The change that the changed side ran with. Empty if that side never ran."""
    with suppress(BadInput):
        if after and (change := farm.results.read(after.id).change):
            return describe_change(change)
    return ""


def _stored_side(farm: Farm, side: Summary | None) -> StoredSide | None:
    if side is None:
        return None
    return msgspec.convert(asdict(side) | {"inputs": farm.results.inputs_of(side.id)}, StoredSide)
