"""What every search says, whatever it looked for."""

from collections.abc import Sequence
from typing import Any, Literal

from reprofarm.store.result import Result
from reprofarm.store.summary import PassedOver
from reprofarm.studies.search.context import SearchContext
from reprofarm.value import Value
from reprofarm.verdict.outcome import Verdict


class Step(Value, frozen=True, kw_only=True):
    """The runs at one point."""

    point: str
    verdict: Verdict | Literal["unproven"]
    reason: str
    runs: int
    seen: int
    resumed: int  # of `runs`, those that an earlier search made
    results: tuple[str, ...]


class SearchReport(Value, frozen=True, kw_only=True):
    scenario: str
    setup: str
    stand_in: str | None
    reason: str
    runner: str | None
    runs: int
    assumed: tuple[str, ...]
    warnings: tuple[str, ...]
    passed_over: tuple[PassedOver, ...]


def circumstances_of(site: SearchContext, results: Sequence[Result]) -> dict[str, Any]:
    """The fields of a SearchReport, but for its reason."""
    judged = [result for result in results if result.evidence]
    # A warning about one point, such as its moved date, is in that point's result.
    shared = (
        [warning for warning in judged[0].warnings if all(warning in each.warnings for each in judged)]
        if judged
        else []
    )
    return {
        "scenario": site.scenario.name,
        "setup": site.setup.name,
        "stand_in": judged[0].stand_in if judged else site.setup.stand_in,
        "runner": site.runner.config.name if site.runner else None,
        "runs": sum(result.verdict != "error" for result in judged),
        "assumed": site.scenario.assumed,
        "warnings": tuple(shared),
        "passed_over": site.passed_over,
    }
