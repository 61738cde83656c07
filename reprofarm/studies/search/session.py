"""Builds and runs the variants of one setup for a search: side by side, and never again what is already stored."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, Self

from msgspec.structs import replace

from reprofarm import VERSION
from reprofarm.errors import BadInput, Blocked, FarmFault
from reprofarm.files import digest
from reprofarm.runners.asset_stamps import asset_stamps
from reprofarm.scenario.folder import ScenarioFiles, read_files
from reprofarm.scenario.schema import Change
from reprofarm.store.result import Result
from reprofarm.store.resumption import Resumption
from reprofarm.studies.bisect.search import DEFAULT_BUDGET
from reprofarm.studies.effect import why_cut_short, why_no_effect
from reprofarm.studies.parallel import room_for, side_by_side
from reprofarm.studies.reuse import got_the_same, is_known_unbuilt, lasts
from reprofarm.studies.search.context import SearchContext
from reprofarm.studies.search.counts import Count
from reprofarm.studies.search.report import Step, circumstances_of
from reprofarm.studies.tally import FAULTS_IN_A_ROW, RunCounts
from reprofarm.studies.trial import Trial
from reprofarm.value import Value

MAX_BUDGET = 100_000


class Options(Value, frozen=True, kw_only=True):
    setup: str | None = None
    runner: str | None = None
    budget: int = DEFAULT_BUDGET  # new runs
    jobs: int | None = None
    fresh: bool = False  # do not resume

    def __post_init__(self) -> None:
        if not 2 <= self.budget <= MAX_BUDGET:
            raise BadInput(f"--budget must be from 2 to {MAX_BUDGET} runs, not {self.budget}")
        if self.jobs is not None and self.jobs < 1:
            raise BadInput(f"--jobs must be at least 1, not {self.jobs}")


class Variant(Value, frozen=True):
    label: str
    change: Change | None
    identity: str | None = None  # for a change that is spelled anew in each search
    prepare: Callable[[], None] | None = None  # what must be done on the host before it is built


class _Point:
    def __init__(self, variant: Variant) -> None:
        self.variant, self.tally, self.building = variant, RunCounts(), threading.Lock()
        self.trial: Trial | None = None
        self.block: str | None = None
        self.inputs: str | None = None
        self.resumed = 0
        self.void: str | None = None  # why its runs say nothing of the variant


class SearchSession:
    """Variants are known by their labels. On leaving, the images made for them go, except those to `keep`."""

    def __init__(self, site: SearchContext, options: Options) -> None:
        self.site, self._options = site, options
        self._points: dict[str, _Point] = {}
        self._recent: dict[str, _Point] = {}  # the least recently used first
        self._kept: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not KeyboardInterrupt:
            self._discard([label for label in reversed(self._recent) if label not in self._kept])

    @cached_property
    def width(self) -> int:
        return room_for(self.site.setup, self.site.require_runner(), self._options.jobs)

    @property
    def spent(self) -> int:
        return sum(point.tally.runs - point.resumed + bool(point.block) for point in self._points.values())

    def observe(self, variants: Sequence[Variant]) -> None:
        """A run for each mention of a variant, unless it is met for the first time and has stored runs.

        Raises FarmFault when the farm keeps failing, which says nothing of any variant.
        """
        points = [self._points.setdefault(variant.label, _Point(variant)) for variant in variants]
        for point in points:
            self._recent[point.variant.label] = self._recent.pop(point.variant.label, point)
        self._discard(self._left_behind(variants))
        farm, _ = self.site.farm, self._common_inputs
        tasks = [partial(self._observe, point, is_new=point.inputs is None) for point in points]
        side_by_side(tasks, self.width, farm.cancelled)
        if farm.cancelled.is_set():
            raise FarmFault("the search was cancelled")
        self._check_effects()
        for step in (self.step(variant) for variant in {each.label: each for each in variants}.values()):
            farm.progress.note(f"{step.point}: {step.verdict}" + (f" ({step.seen} of {step.runs})" * (step.runs > 1)))

    def keep(self, variants: Iterable[Variant]) -> None:
        self._kept |= {variant.label for variant in variants}

    def count(self, label: str) -> Count:
        if (point := self._points.get(label)) is None:
            return Count()
        if point.void:
            return Count(blocked=True)
        return Count(point.tally.seen, point.tally.count("clean"), point.tally.count("different"), bool(point.block))

    def packages(self, variant: Variant) -> dict[str, str]:
        environment = self._points[variant.label].tally.telling.environment
        return environment.packages if environment else {}

    def results(self) -> list[Result]:
        return [result for point in self._points.values() for result in point.tally.results]

    def circumstances(self) -> dict[str, Any]:
        return circumstances_of(self.site, self.results())

    def steps(self) -> tuple[Step, ...]:
        """In the order of their first runs."""
        return tuple(self.step(point.variant) for point in self._points.values())

    def step(self, variant: Variant) -> Step:
        point = self._points.get(variant.label) or _Point(variant)
        tally = point.tally
        telling = tally.telling if tally.results and (tally.seen or not point.block) else None
        step = Step(
            point=variant.label,
            verdict=telling.verdict if telling else "blocked" if point.block else "error",
            reason=telling.reason if telling else point.block or "It was not run.",
            runs=tally.runs,
            seen=tally.seen,
            resumed=point.resumed,
            results=tuple(result.id for result in tally.results),
        )
        return replace(step, verdict="unproven", reason=point.void) if point.void else step

    def _check_effects(self) -> None:
        """Marks the points whose change did not take effect, or whose clean runs skipped the work."""
        # The first run of each point, as lines that all of those have are not peculiar to one version.
        failed = [point.tally.sightings[0] for point in self._points.values() if point.tally.seen]
        for point in self._points.values():
            results = point.tally.results
            point.void = why_no_effect(results)
            if not (point.void or point.tally.seen) and point.variant.change:
                point.void = why_cut_short(results, failed, self.site.farm.results)

    def _observe(self, point: _Point, is_new: bool) -> None:
        for faults in range(1, FAULTS_IN_A_ROW + 1):
            try:
                return self._run(point, is_new)
            except Blocked as block:
                if point.tally.runs:  # it did install, so this is no fact about the variant
                    raise
                point.block = str(block)
                return None
            except FarmFault as fault:
                if faults == FAULTS_IN_A_ROW or self.site.farm.cancelled.is_set():
                    raise FarmFault(f"The farm failed at {point.variant.label}: {fault}") from None
        return None

    def _run(self, point: _Point, is_new: bool) -> None:
        with point.building:
            inputs = point.inputs or self._resume(point)
            if point.block or (is_new and point.resumed):
                return
            trial = self._trial(point)
        if self.site.farm.cancelled.is_set():
            return
        result = trial.run(f"Running {point.variant.label} of")
        point.tally.results.append(result)
        if result.verdict in ("blocked", "error"):
            raise (Blocked if result.verdict == "blocked" else FarmFault)(result.reason)
        self._resumption.remember(result, inputs)

    def _trial(self, point: _Point) -> Trial:
        site, variant = self.site, point.variant
        if variant.change is None and site.unchanged:
            return site.unchanged
        if point.trial is None:
            if variant.prepare:
                variant.prepare()
            runner = site.require_runner()
            point.trial = Trial(site.farm, site.scenario, site.setup, variant.change, runner, self._files)
        return point.trial

    def _resume(self, point: _Point) -> str:
        """Gives the point its stored runs, and returns the digest under which its new runs are to be stored."""
        variant = point.variant
        image = self._trial(point).environment.image if variant.change and variant.change.image else None
        inputs = digest(self._common_inputs, variant.identity or variant.change, image)
        if not self._options.fresh and lasts(self.site.setup, self._assets):
            stored = self._resumption.recall(inputs)
            point.tally.results += [result for result in stored if self._still_holds(result, point)]
            point.resumed = point.tally.runs
        point.inputs = inputs
        return inputs

    def _still_holds(self, result: Result, point: _Point) -> bool:
        """Builds the point only if its change may bring other packages or models than it did for the stored run."""
        unchanged = self.site.unchanged
        is_a_commit = point.variant.identity is not None
        if is_a_commit or (unchanged and is_known_unbuilt(result, unchanged)):
            return True
        return got_the_same(result, self._trial(point))

    @cached_property
    def _files(self) -> ScenarioFiles:
        """Every point gets the same files, however the folder is edited during the search."""
        unchanged = self.site.unchanged
        return unchanged.files if unchanged else read_files(self.site.scenario.folder)

    @cached_property
    def _assets(self) -> dict[str, str | None]:
        return asset_stamps(self.site.setup, self.site.require_runner().config)

    @cached_property
    def _resumption(self) -> Resumption:
        return Resumption(self.site.farm.results, self.site.scenario.name)

    @cached_property
    def _common_inputs(self) -> str:
        site, runner = self.site, self.site.require_runner()
        status = runner.status() if site.setup.hardware else None
        return digest(
            VERSION,
            self._files.digest,
            replace(site.setup, fixes={}),
            site.unchanged and (site.environment.image, site.environment.lock),
            replace(runner.config, slots=None),
            status and (status.devices, status.drivers),
            *sorted(self._assets.items()),
        )

    def _left_behind(self, wanted: Sequence[Variant]) -> list[str]:
        """The latest round to have shown the bug, and the latest clean one, hold the sides that will be repeated."""
        bad = [label for label in self._recent if self.count(label).seen][-self.width :]
        good = [label for label in self._recent if self.count(label).looks_clean][-self.width :]
        return [label for label in self._recent if label not in {*bad, *good, *(each.label for each in wanted)}]

    def _discard(self, labels: Sequence[str]) -> None:
        """Only what this search built. The images of a list stay: they are few, and resuming needs them."""
        for label in labels:
            point = self._recent.pop(label)
            trial, point.trial = point.trial, None
            if not (trial and trial.environment.built):
                continue
            in_use = {each.trial.environment.image for each in self._recent.values() if each.trial}
            if trial.environment.image not in in_use and not (trial.change and trial.change.image):
                trial.runner.builder.discard(trial.environment)


class NumberedVariants:
    """A laboratory as the oracle of a pure search."""

    def __init__(self, laboratory: SearchSession, variant: Callable[[int], Variant]) -> None:
        self._laboratory, self._variant = laboratory, variant
        self._labels: dict[int, str] = {}
        self.width = laboratory.width

    @property
    def spent(self) -> int:
        return self._laboratory.spent

    def count(self, point: int) -> Count:
        return self._laboratory.count(self._labels[point]) if point in self._labels else Count()

    def observe(self, points: Sequence[int]) -> None:
        variants = [self._variant(point) for point in points]
        self._labels |= {point: variant.label for point, variant in zip(points, variants, strict=True)}
        self._laboratory.observe(variants)
