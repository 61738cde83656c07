"""Stores what a bisection found, for the dashboard and for export."""

from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from reprofarm.errors import FarmFault
from reprofarm.store.bisections import Bisections, Searched, StoredBisection
from reprofarm.store.results import Results
from reprofarm.studies.bisect.outcome import Bisection


def keep(bisection: Bisection, searched: Searched, points: tuple[str, ...], results: Results) -> Bisection:
    """A search that tried nothing is not kept. A full disk costs a warning, not the answer."""
    if not bisection.steps:
        return bisection
    fields = msgspec.to_builtins(bisection) | {"ended": datetime.now(UTC), "searched": searched, "points": points}
    runs = [run for step in bisection.steps for run in step.results]
    fields["inputs"] = results.inputs_of(max(runs)) if runs else None
    try:
        Bisections(results.root).add(msgspec.convert(fields, StoredBisection))
    except FarmFault as fault:
        return replace(bisection, warnings=(*bisection.warnings, f"This bisection was not stored: {fault}"))
    return bisection
