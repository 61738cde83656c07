"""Builds environments between a working list of packages and the failing one, and words what `reduce` finds."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec.structs import replace
from packaging.requirements import Requirement

from reprofarm.errors import Blocked, FarmFault
from reprofarm.files import digest
from reprofarm.scenario.pins import canonical_name, pin_name, read_snapshot
from reprofarm.scenario.schema import Change
from reprofarm.studies.effect import is_same_version
from reprofarm.studies.farm import Farm
from reprofarm.studies.minimize.reduction import Mix, Reduction, reduce
from reprofarm.studies.search.context import SearchReport, SearchStep, choose_context
from reprofarm.studies.search.counts import PointCounts
from reprofarm.studies.search.session import SearchOptions, SearchSession, Variant, with_extras
from reprofarm.value import Value
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

_MAX_NAMES_IN_LABEL = 3
_EXACT_PIN = re.compile(r"([\w.-]+)(?:\[[^\]]*\])?==")
_OTHER_CAUSES = "Check the image, the Python, the driver or the variables instead."


class Minimization(SearchReport, frozen=True, kw_only=True):
    """The answer of `minimize`."""

    verdict: Literal["found", "unproven"]
    culprits: tuple[str, ...] = ()  # pins, as in the failing environment
    missing: tuple[str, ...] = ()  # pins of the working list whose absence is part of the cause
    working: dict[str, str | None] = {}  # each culprit's version in the working list
    differences: int = 0
    left_out: tuple[str, ...] = ()  # pins of the working list that do not install here
    flaky: bool = False
    steps: tuple[SearchStep, ...] = ()


class PackageDifference(Value, frozen=True):
    """A package's version on each side. It is None where the package is absent."""

    working: str | None
    failing: str | None


def minimize(farm: Farm, name: str, good: Path, options: SearchOptions | None = None) -> Minimization:
    """Finds the packages whose difference from the working list in the file `good` brings a scenario's bug."""
    options = options or SearchOptions()
    working = read_snapshot(good)
    context = choose_context(farm, farm.workspace.scenario(name), options.setup, options.runner)
    with SearchSession(context, options) as session:
        try:
            answer = _find_culprits(session, working, options.budget)
        except (Blocked, FarmFault) as error:
            logger.debug("the search ends without an answer", exc_info=True)
            answer = _unproven(session, str(error))
        return replace(answer, steps=session.steps())


def _find_culprits(session: SearchSession, working: dict[str, str], budget: int) -> Minimization:
    context = session.context
    first_answer = None  # the narrowest set says best why there is no culprit
    for differences in differences_to_try(working, context.environment.packages, context.setup.pins):
        logger.debug("searching these differences: %s", ", ".join(differences))
        mixes = _Mixes(session, differences)
        reduction = reduce(mixes, list(differences), budget)
        answer = _describe_reduction(session, mixes, differences, reduction)
        if reduction.why_unproven not in ("bug-at-good-end", "nothing-clean"):
            return answer
        if first_answer is None:
            first_answer = answer
    if first_answer:
        return first_answer
    return _unproven(session, f"The list has the same versions as the failing environment. {_OTHER_CAUSES}")


def differences_to_try(
    working: Mapping[str, str], failing: Mapping[str, str], pins: Sequence[str]
) -> list[dict[str, PackageDifference]]:
    """Returns the sets of differences to search, each wider than the first.

    Changed versions come before absent packages, since a working list may be partial, and holds much that the
    scenario never loads.
    """
    pinned = [name for name in map(pin_name, pins) if name in failing]
    changed = {}
    for name in [*pinned, *sorted(failing)]:
        if name in working and not is_same_version(working[name], failing[name]):
            changed[name] = PackageDifference(working[name], failing[name])
    added = {name: PackageDifference(None, failing[name]) for name in pinned if name not in working}
    removed = {name: PackageDifference(version, None) for name, version in working.items() if name not in failing}

    stages = []
    for stage in (changed, changed | removed, changed | added, changed | added | removed):
        if stage and stage not in stages:
            stages.append(stage)
    return stages


class _Mixes:
    """Builds and runs mixes, in which every difference is pinned to the working side or to the failing side.

    If a mix does not install, the packages that the resolver names in the conflict are moved to the failing side.
    """

    def __init__(self, session: SearchSession, differences: Mapping[str, PackageDifference]) -> None:
        self._session = session
        self._differences = differences
        self._setup_pins = session.context.setup.pins
        self._additions: dict[Mix, Mix] = {}  # what must be added to a mix for it to install
        self.jobs = session.jobs
        self.variant = cache(self._make_variant)

    @property
    def spent(self) -> int:
        return self._session.spent

    def installed(self, mix: Mix) -> Mix:
        # A working version that does not install even with the rest of the working list is dropped from every mix.
        always_added = self._additions.get(Mix(), Mix())
        while True:
            grown = mix | self._additions.get(mix, Mix()) | always_added
            if grown == mix:
                return mix
            mix = grown

    def count(self, mix: Mix) -> PointCounts:
        installed = self.installed(mix)
        counts = self._session.count(self.variant(installed).label)
        if counts.blocked and self._named_in_conflict(installed):
            return PointCounts()  # it will grow by those packages, and so counts as untried
        return counts

    def observe(self, mixes: Sequence[Mix]) -> None:
        tried = [self.installed(mix) for mix in mixes]
        self._session.observe([self.variant(mix) for mix in tried])
        for mix in tried:
            named = self._named_in_conflict(mix)
            if named:
                logger.debug("%s conflicts, so it gets the failing %s", self.variant(mix).label, sorted(named))
                self._additions[mix] = named
        if Mix() in mixes:
            self._additions[Mix()] = self.installed(Mix())

    def step(self, mix: Mix) -> SearchStep:
        """Returns the verdict and the runs of a mix, as it was installed."""
        return self._session.step(self.variant(self.installed(mix)))

    def _named_in_conflict(self, mix: Mix) -> Mix:
        """Returns the differences outside the mix that the resolver named when the mix did not install."""
        step = self._session.step(self.variant(mix))
        if step.verdict != "blocked":
            return Mix()
        names = [canonical_name(name) for name in _EXACT_PIN.findall(step.reason)]
        return Mix(name for name in names if name in self._differences) - mix

    def _make_variant(self, mix: Mix) -> Variant:
        if len(mix) == len(self._differences):
            return Variant("the failing packages", None)
        all_pins = [self._pin(name, is_failing=name in mix) for name in self._differences]
        pins = tuple(pin for pin in all_pins if pin)
        label = "the working list"
        if len(mix) > _MAX_NAMES_IN_LABEL:
            label += f" + {len(mix)} differences"
        elif mix:
            label += f" + {', '.join(sorted(mix))}"
        # The digest distinguishes mixes whose labels would be the same.
        return Variant(f"{label} [{digest(pins)[:6]}]", Change(pins=pins))

    def _pin(self, name: str, *, is_failing: bool) -> str | None:
        """Returns the pin that puts a package on one side, or None if the setup has it there already."""
        difference = self._differences[name]
        requirement = with_extras(name, self._setup_pins)
        if not is_failing:
            if difference.working:
                return f"{requirement}=={difference.working}"
            # A change can replace a pin but not remove it. A pin whose marker never holds has the same effect.
            return f"{name}; python_version < '0'"
        has_url = any(pin_name(pin) == name and Requirement(pin).url for pin in self._setup_pins)
        if difference.failing and not has_url:
            return f"{requirement}=={difference.failing}"
        return None


def _unproven(session: SearchSession, reason: str) -> Minimization:
    return Minimization(**session.report_fields(), verdict="unproven", reason=reason)


def _describe_reduction(
    session: SearchSession, mixes: _Mixes, differences: dict[str, PackageDifference], reduction: Reduction
) -> Minimization:
    culprits = []
    missing = []
    working = {}
    for name in sorted(reduction.culprits):
        difference = differences[name]
        working[name] = difference.working
        if difference.failing:
            culprits.append(f"{name}=={difference.failing}")
        else:
            missing.append(f"{name}=={difference.working}")

    left_out = []
    for name in sorted(mixes.installed(Mix())):
        if differences[name].working:
            left_out.append(f"{name}=={differences[name].working}")

    found = len(reduction.culprits)
    verdict: Literal["found", "unproven"]
    if found:
        verdict = "found"
        verb = "brings" if found == 1 else "together bring"
        reason = f"{found} of the {len(differences)} differences from the working list {verb} the bug."
    else:
        verdict = "unproven"
        reason = _explain_no_culprit(mixes, Mix(differences), reduction)
    return Minimization(
        **session.report_fields(),
        verdict=verdict,
        reason=reason,
        culprits=tuple(culprits),
        missing=tuple(missing),
        working=working,
        differences=len(differences),
        left_out=tuple(left_out),
        flaky=reduction.is_flaky,
    )


def _explain_no_culprit(mixes: _Mixes, all_differences: Mix, reduction: Reduction) -> str:
    if reduction.why_unproven == "out-of-runs":
        return "The budget of runs is spent. Run the same command again to continue."
    if reduction.why_unproven == "bug-not-seen":
        failing = mixes.step(all_differences)
        return f"The bug did not show in {failing.runs} runs of the scenario as it is. {failing.reason}"
    working = mixes.step(Mix())
    if not working.seen:
        return f"The working list is {working.verdict} here: {working.reason}"
    if mixes.installed(Mix()):
        return "The bug shows with all of the working list that installs here. The cause may be in what does not."
    return f"The bug shows with the working list's packages too. {_OTHER_CAUSES}"
