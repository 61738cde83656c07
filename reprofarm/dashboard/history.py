"""What a scenario's stored runs add up to: a rate for each setup, and for each of its fixes."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from reprofarm.dashboard.contents import Dossier
from reprofarm.scenario.changes import apply_change, describe_change
from reprofarm.scenario.schema import Setup
from reprofarm.store.inputs import setup_digest
from reprofarm.store.run_index import IndexedRun
from reprofarm.value import Value
from reprofarm.verdict.rates import Rate, rate_of


class Series(Value, frozen=True):
    """The runs of a setup with the inputs that it has today, or of one of its fixes, on one kind of hardware."""

    setup: Setup
    fix: str | None
    runs: list[IndexedRun]  # oldest first; empty if it never ran

    @property
    def change(self) -> str | None:
        return describe_change(self.setup.fixes[self.fix]) if self.fix else None

    @property
    def judged(self) -> list[IndexedRun]:
        return [run for run in self.runs if run.has_verdict]

    @property
    def counts(self) -> Counter[str]:
        return Counter(run.verdict for run in self.runs)

    @property
    def rate(self) -> Rate | None:
        return rate_of(self.counts["reproduced"], len(self.judged)) if self.judged else None

    @property
    def is_flaky(self) -> bool:
        return bool(self.counts["reproduced"] and self.counts["clean"])


def series_of(dossier: Dossier) -> list[Series]:
    """In the file's order. Runs on stand-ins are never counted with runs on the real thing."""
    groups: dict[str, dict[tuple[str, bool], list[IndexedRun]]] = defaultdict(lambda: defaultdict(list))
    for run in dossier.runs:
        if run.id not in dossier.outdated_runs:
            groups[run.definition][run.hardware, run.has_stand_in].append(run)
    return [
        Series(setup, fix, runs)
        for setup in (dossier.scenario.setups if dossier.scenario else ())
        for fix, as_run in _variants(setup)
        for runs in list(groups[setup_digest(as_run)].values()) or [[]]
    ]


def _variants(setup: Setup) -> Iterator[tuple[str | None, Setup]]:
    yield None, setup
    for name, change in setup.fixes.items():
        yield name, apply_change(setup, change)


def evidence_of(dossier: Dossier) -> set[str]:
    """The ids of the runs that always get a page: what an answer rests on, and the last of each kind."""
    latest = {(run.setup, run.hardware, run.verdict): run.id for run in dossier.runs}
    standing = [series.runs[-1].id for series in series_of(dossier) if series.runs] if not dossier.cells else []
    cells = [cell.summary.id for cell in dossier.cells if cell.summary]
    verified = [side.id for each in dossier.verified for side in each.sides]
    return {*latest.values(), *standing, *cells, *verified, *runs_of_steps(dossier).values()}


def runs_of_steps(dossier: Dossier) -> dict[tuple[str, ...], str]:
    """For the runs of each point of a bisection, the first that is still stored and has the point's verdict."""
    verdicts = {run.id: run.verdict for run in dossier.runs} if dossier.bisections else {}
    steps = [step for bisection in dossier.bisections for step in bisection.steps]
    return {step.results: run for step in steps for run in reversed(step.results) if verdicts.get(run) == step.verdict}
