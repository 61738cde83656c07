"""Which differences from a working list of packages bring the bug?"""

from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from reprofarm.errors import Blocked, FarmFault
from reprofarm.scenario.named_files import read_snapshot
from reprofarm.studies.farm import Farm
from reprofarm.studies.minimize.mixes import Difference, Mixes, differences_to_try
from reprofarm.studies.minimize.reduction import Mix, Reduction, reduce
from reprofarm.studies.search.context import find_site
from reprofarm.studies.search.report import SearchReport, Step
from reprofarm.studies.search.session import Options, SearchSession

_ELSEWHERE = "Look to the image, the Python, the driver or the variables instead."


class Minimization(SearchReport, frozen=True, kw_only=True):
    verdict: Literal["found", "unproven"]
    culprits: tuple[str, ...] = ()  # pins, as in the failing environment
    missing: tuple[str, ...] = ()  # pins of the working list whose absence is part of the cause
    working: dict[str, str | None] = {}  # each culprit's version in the working list
    differences: int = 0
    left_out: tuple[str, ...] = ()  # pins of the working list that do not install here
    flaky: bool = False
    steps: tuple[Step, ...] = ()


def minimize(farm: Farm, name: str, good: Path, options: Options | None = None) -> Minimization:
    options = options or Options()
    working = read_snapshot(good)
    site = find_site(farm, farm.workspace.scenario(name), options.setup, options.runner)
    with SearchSession(site, options) as laboratory:
        try:
            answer = _minimize(laboratory, working, options.budget)
        except (Blocked, FarmFault) as problem:
            answer = _unproven(laboratory, str(problem))
        return replace(answer, steps=laboratory.steps())


def _unproven(laboratory: SearchSession, reason: str) -> Minimization:
    return Minimization(**laboratory.circumstances(), verdict="unproven", reason=reason)


def _minimize(laboratory: SearchSession, working: dict[str, str], budget: int) -> Minimization:
    site = laboratory.site
    answer = None
    for differences in differences_to_try(working, site.environment.packages, site.setup.pins):
        mixes = Mixes(laboratory, differences)
        reduction = reduce(mixes, list(differences), budget)
        latest = _answer(laboratory, mixes, differences, reduction)
        if reduction.why_unsupported not in ("bug-at-good-end", "nothing-clean"):
            return latest
        answer = answer or latest  # the narrowest set says best why there is no answer
    return answer or _unproven(laboratory, f"The list has the same versions as the failing environment. {_ELSEWHERE}")


def _answer(
    laboratory: SearchSession, mixes: Mixes, differences: dict[str, Difference], reduction: Reduction
) -> Minimization:
    found = {name: differences[name] for name in sorted(reduction.culprits)}
    stuck = {name: differences[name].working for name in sorted(mixes.installed(Mix()))}
    verb = "brings" if len(found) == 1 else "together bring"
    success = f"{len(found)} of the {len(differences)} differences from the working list {verb} the bug."
    return Minimization(
        **laboratory.circumstances(),
        verdict="found" if found else "unproven",
        reason=success if found else _why_unproven(laboratory, mixes, Mix(differences), reduction),
        culprits=tuple(f"{name}=={each.failing}" for name, each in found.items() if each.failing),
        missing=tuple(f"{name}=={each.working}" for name, each in found.items() if not each.failing),
        working={name: each.working for name, each in found.items()},
        differences=len(differences),
        left_out=tuple(f"{name}=={version}" for name, version in stuck.items() if version),
        flaky=reduction.is_flaky,
    )


def _why_unproven(laboratory: SearchSession, mixes: Mixes, everything: Mix, reduction: Reduction) -> str:
    working, failing = (laboratory.step(mixes.variant(mixes.installed(mix))) for mix in (Mix(), everything))
    if reduction.why_unsupported == "out-of-runs":
        return "The budget of runs is spent. The same command goes on from here."
    if reduction.why_unsupported == "bug-not-seen":
        return f"The bug did not show in {failing.runs} runs of the scenario as it is. {failing.reason}"
    if not working.seen:
        return f"The working list is {working.verdict} here: {working.reason}"
    if mixes.installed(Mix()):
        return "The bug shows with all of the working list that installs here. The cause may be in what does not."
    return f"The bug shows with the working list's packages too. {_ELSEWHERE}"
