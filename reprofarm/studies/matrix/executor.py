"""What a thread does for one cell: build its image, or run it. It touches nothing that the scheduler keeps."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from reprofarm.errors import BadInput, Blocked, FarmFault
from reprofarm.runners.base import Runner
from reprofarm.store.matrices import Cell, Outcome
from reprofarm.store.result import Result
from reprofarm.studies.farm import Farm
from reprofarm.studies.matrix.confirmation import Confirmation, ConfirmationResult
from reprofarm.studies.matrix.inputs import Inputs, digest_of_build
from reprofarm.studies.matrix.plan import Place, Planned
from reprofarm.studies.reuse import lasts
from reprofarm.studies.summary import summarize
from reprofarm.studies.tally import RunCounts
from reprofarm.studies.trial import Trial, store_unstarted_run


class Setback(NamedTuple):
    """An attempt that gave no verdict."""

    cell: Cell  # how the cell ends unless another attempt does better
    place: Place
    is_the_runners: bool = False  # as against the index's, or the scenario's
    is_final: bool = False


class Work:
    def __init__(
        self,
        farm: Farm,
        runners: Mapping[str, Runner],
        earlier: Mapping[str, Cell],
        budget: int,
        must_stop: Callable[[], bool],
    ) -> None:
        self._farm, self._runners, self._budget, self._must_stop = farm, runners, budget, must_stop
        self.earlier, self.inputs = earlier, Inputs(farm, runners)

    def build(self, planned: Planned, runner: str) -> Trial | Setback:
        try:
            return Trial(self._farm, planned.scenario, planned.setup, planned.change, self._runners[runner])
        except (BadInput, Blocked, FarmFault) as problem:
            return self._unbuilt(planned, runner, problem)

    def run(self, planned: Planned, runner: str, nodes: tuple[str, ...], built: Trial | None) -> Cell | Setback:
        trial = built or self.build(planned, runner)
        if isinstance(trial, Setback):
            return trial
        trial.narrow(planned.target.request, nodes)
        try:
            inputs = self.inputs.of(planned, trial)
            run_inputs = trial.inputs()
            built_now = digest_of_build(trial, run_inputs)
            earlier = self._earlier_cell(planned, runner, built_now)
            confirmation = Confirmation(planned, earlier, self._budget, self._must_stop)
            finding = confirmation.run(trial, inputs)
        except (BadInput, FarmFault) as problem:
            return self._unbuilt(planned, runner, problem)
        last = finding.tally.results[-1]
        if not finding.tally.runs or (finding.tally.is_hopeless and not finding.is_settled):
            return Setback(self._without_verdict(planned, last), Place(runner, last.node), last.verdict == "error")
        cell = self._with_verdict(planned, confirmation, finding, inputs)
        return replace(cell, build_digest=built_now, run_inputs=run_inputs)

    def still_holds(self, planned: Planned, cell: Cell, *, is_of_this_matrix: bool) -> bool:
        """Says whether the cell would get today all that it got for its stored verdict.

        A range, a URL, a branch or a parent image may have moved, so the cell is built, on the runner that it had.
        With its image at hand, that takes a moment. A problem is left for the cell's run to report.
        """
        summary = cell.summary
        if summary is None or summary.runner not in {place.runner for place in planned.target.places}:
            return False
        with suppress(BadInput, Blocked, FarmFault):
            if cell.inputs != self.inputs.of(planned):
                return False
            runner = self._runners[str(summary.runner)]
            trial = Trial(self._farm, planned.scenario, planned.setup, planned.change, runner)
            inputs = trial.inputs()
            if summary.image != trial.environment.image or cell.run_inputs not in (None, inputs):
                return False
            if not (is_of_this_matrix or lasts(planned.as_run, inputs.assets)):
                return False
            if not cell.build_digest:  # stored by an earlier version, which did not record its assets
                return not planned.as_run.assets
            return cell.build_digest == digest_of_build(trial, inputs)
        return False

    def _earlier_cell(self, planned: Planned, runner: str, built: str) -> Cell | None:
        """Returns the cell's last verdict. If it was built otherwise then, its inputs no longer match any."""
        earlier = self.earlier.get(planned.key)
        if earlier and earlier.summary and earlier.summary.runner == runner and earlier.build_digest not in ("", built):
            return replace(earlier, inputs="")
        return earlier

    def _unbuilt(self, planned: Planned, runner: str, problem: BadInput | Blocked | FarmFault) -> Setback:
        if isinstance(problem, BadInput):
            return Setback(planned.ended("error", "error", str(problem)), Place(runner), is_final=True)
        result = store_unstarted_run(self._farm, planned.scenario, planned.setup, planned.change, problem)
        is_down = isinstance(problem, FarmFault) and self._runners[runner].status().state != "ready"
        return Setback(self._without_verdict(planned, result), Place(runner), is_down)

    def _without_verdict(self, planned: Planned, result: Result) -> Cell:
        cell = planned.ended(result.verdict, "skipped" if result.verdict == "blocked" else "error", result.reason)
        return replace(cell, summary=summarize(RunCounts(result), self._farm.results))

    def _with_verdict(
        self, planned: Planned, confirmation: Confirmation, finding: ConfirmationResult, inputs: str
    ) -> Cell:
        summary, last = summarize(finding.tally, self._farm.results), confirmation.last
        outcome = _outcome(planned, finding)
        cell = planned.ended(summary.verdict, outcome, f"{summary.reason} {finding.remark}".strip())
        if finding.is_void:
            cell = replace(cell, verdict="unproven", reason=finding.remark)
        return replace(
            cell,
            stand_in=summary.stand_in,
            previous=last,
            changed=finding.is_settled and last not in (None, summary.verdict),
            inputs=inputs,
            history=confirmation.history_after(finding, inputs),
            summary=summary,
        )


def _outcome(planned: Planned, finding: ConfirmationResult) -> Outcome:
    verdict = finding.tally.telling.verdict
    if not finding.is_settled:
        return "unsettled"
    if verdict == planned.expected:
        return "as-expected"
    return "newly-fixed" if planned.stack and verdict == "clean" else "unexpected"
