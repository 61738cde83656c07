"""Which release, image, day or commit brought the bug, or took it away?"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import asdict, replace

from reprofarm.environment.catalogue import find_base
from reprofarm.errors import BadInput, Blocked, FarmFault
from reprofarm.scenario.messages import quoted
from reprofarm.scenario.pins import canonical_name, parse_pin, pin_name
from reprofarm.scenario.schema import Scenario
from reprofarm.store.bisections import Searched
from reprofarm.studies.bisect.axis import Axis, Ends, date_axis, image_axis, parse_dates, read_image_list
from reprofarm.studies.bisect.outcome import Bisection, boundary_of, joined_reasons
from reprofarm.studies.bisect.release_axis import list_releases, parse_versions, release_axis
from reprofarm.studies.bisect.save import keep
from reprofarm.studies.bisect.search import Direction, Line, lines_for, search
from reprofarm.studies.effect import notes_on
from reprofarm.studies.farm import Farm
from reprofarm.studies.search.context import SearchContext, find_site
from reprofarm.studies.search.session import NumberedVariants, Options, SearchSession
from reprofarm.value import Value

AxisMaker = Callable[[SearchContext], Axis]


class Question(Value, frozen=True, kw_only=True):
    """Exactly one of `package`, `images`, `dates` and `commits`; but `package` may say what `commits` builds."""

    package: str | None = None
    images: Path | None = None
    dates: bool = False
    commits: str | None = None
    good: str | None = None
    bad: str | None = None
    direction: str | None = None
    pre: bool = False


def bisect(farm: Farm, name: str, question: Question, options: Options | None = None) -> Bisection:
    options = options or Options()
    _check(question)
    scenario = farm.workspace.scenario(name)
    with _preparation(farm, question) as (farm, make_axis):
        # The scenario's own image need not be among those to search, nor to be had.
        site = find_site(farm, scenario, options.setup, options.runner, build=question.images is None)
        with SearchSession(site, options) as laboratory:
            axis = None
            try:
                site.require_runner()
                axis = make_axis(site)
                answer = _search(laboratory, axis, question, options.budget)
            except (Blocked, FarmFault) as problem:
                subject = axis.subject if axis else _subject(question)
                answer = Bisection(
                    **laboratory.circumstances(), subject=subject, verdict="unproven", reason=str(problem)
                )
    skipped = tuple(label for label in (axis.labels if axis else ()) if laboratory.count(label).is_skipped)
    answer = replace(answer, steps=laboratory.steps(), skipped=skipped)
    return keep(answer, _searched(question), axis.labels if axis else (), farm.results)


def _searched(question: Question) -> Searched:
    return "commits" if question.commits else "images" if question.images else "dates" if question.dates else "releases"


def _subject(question: Question) -> str:
    return question.package or ("images" if question.images else "dates" if question.dates else "commits")


def _check(question: Question) -> None:
    axes = [question.package and not question.commits, question.images, question.dates, question.commits]
    if sum(map(bool, axes)) != 1:
        raise BadInput("say what to search with one of --package NAME, --images FILE, --dates and --commits REPO")
    if question.direction not in (None, "broke", "fixed"):
        raise BadInput(f"--direction must be broke or fixed, not {quoted(str(question.direction))}")
    if question.pre and not axes[0]:
        raise BadInput("--pre is about a package's releases; use it with --package alone")


def _package_name(written: str) -> str:
    if pin_name(parse_pin(written)) != canonical_name(written):
        raise BadInput(f"--package takes only a name, such as {pin_name(written)}; versions go in --good and --bad")
    return canonical_name(written)


@contextmanager
def _preparation(farm: Farm, question: Question) -> Iterator[tuple[Farm, AxisMaker]]:
    """Reads the flags before anything is built. The axis itself needs the setup's environment."""
    ends = Ends(question.good, question.bad)
    package = _package_name(question.package) if question.package else ""
    if question.commits:
        from reprofarm.studies.bisect.commit_axis import commits_of

        with commits_of(farm, question.commits, package, ends) as prepared:
            yield prepared
    elif question.images:
        images = read_image_list(question.images)
        yield farm, lambda site: image_axis(images, site.setup, ends)
    elif question.dates:
        moments = parse_dates(ends)
        yield farm, lambda site: date_axis(moments, site.setup, datetime.now(UTC))
    else:
        versions = parse_versions(ends)

        def make_axis(site: SearchContext) -> Axis:
            base = find_base(site.setup.image, farm.workspace.images, farm.pool.images)
            with farm.progress.step(f"Listing the releases of {package}"):
                releases = list_releases(package, site.environment, base, versions, farm.pool.wheels)
            return release_axis(package, releases, site.setup, site.environment, versions, pre=question.pre)

        yield farm, make_axis


def _search(laboratory: SearchSession, axis: Axis, question: Question, budget: int) -> Bisection:
    lines = _lines(axis, laboratory.site.scenario, question)
    findings = search(NumberedVariants(laboratory, axis.variant), lines, budget)
    boundaries = [boundary_of(finding, axis, laboratory) for finding in findings]
    best, *others = boundaries
    if best.verdict == "unproven":
        # Where either end may be the bad one, neither was said to be good.
        is_open = axis.bad is None and axis.good is None
        best = replace(best, reason=best.reason if is_open else joined_reasons(boundaries))
        void = next((step for step in laboratory.steps() if step.verdict == "unproven"), None)
        if void and void.reason not in best.reason:
            best = replace(best, reason=f"{best.reason} At {void.point}: {void.reason}")
    else:
        laboratory.keep(axis.variant(side) for side in (findings[0].bad, findings[0].good) if side is not None)
    also = next((other for other in others if other.verdict != "unproven"), None)
    flaky = findings[0].is_flaky
    answer = Bisection(**laboratory.circumstances(), **asdict(best), subject=axis.subject, also=also, flaky=flaky)
    clean = next((result for result in laboratory.results() if result.verdict == "clean"), None)
    notes = notes_on(clean) if clean and best.verdict != "unproven" else []
    return replace(answer, warnings=(*answer.warnings, *notes))


def _lines(axis: Axis, scenario: Scenario, question: Question) -> Sequence[Line]:
    if axis.good is not None and axis.good == axis.bad:
        whose = "--bad" if question.bad else "the scenario's own"
        raise BadInput(f"--good {axis.labels[axis.good]} is {whose} too; give two different ends")
    likelier_first: tuple[Direction, ...] = ("fixed", "broke") if scenario.status == "fixed" else ("broke", "fixed")
    lines = lines_for(len(axis.labels), axis.bad, axis.good, likelier_first)
    asked = [line for line in lines if question.direction in (None, line.direction)]
    if lines and not asked and axis.good is not None:
        raise BadInput(f"the order of the ends asks what {lines[0].direction} it; leave --direction out")
    if not asked:
        raise Blocked(f"There is nothing to compare {axis.labels[axis.bad or 0]} with: {axis.subject} ends there.")
    return asked
