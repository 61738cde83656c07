"""A repository's commits as an axis. Each reaches the build as an archive in a read-only folder of `wheels`."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from reprofarm.environment.images.session import SCRATCH
from reprofarm.errors import BadInput, Blocked
from reprofarm.files import cache_folder, digest
from reprofarm.runners.docker.runner import DockerRunner
from reprofarm.scenario.messages import quoted
from reprofarm.scenario.schema import Change
from reprofarm.studies.bisect.axis import Axis, Ends
from reprofarm.studies.bisect.release_axis import with_extras
from reprofarm.studies.bisect.repository import Repository
from reprofarm.studies.farm import Farm
from reprofarm.studies.search.context import SearchContext
from reprofarm.studies.search.session import Variant

_LABEL_LENGTH = 12


@contextmanager
def commits_of(
    farm: Farm, address: str, package: str, ends: Ends
) -> Iterator[tuple[Farm, Callable[[SearchContext], Axis]]]:
    """A farm whose builds can see the exported commits, and what makes the axis."""
    with tempfile.TemporaryDirectory(dir=cache_folder("commits")) as scratch:
        with farm.progress.step("Cloning the repository"):
            repository = Repository(address, Path(scratch, "clone"))
        given = {flag: _commit(repository, flag, end) for flag, end in ends.given().items()}
        tip = given.get("--bad") or _commit(repository, "--commits", "HEAD")
        if not (name := package or repository.package_name(tip)):
            raise BadInput("--commits: the repository does not state its package's name; give it with --package")
        (exports := Path(scratch, "exports")).mkdir()
        seeing = Farm(farm.workspace, farm.progress)
        seeing.pool, seeing.cancelled = replace(farm.pool, wheels=(*farm.pool.wheels, str(exports))), farm.cancelled
        yield seeing, partial(_axis, repository, name, given, exports)


def _commit(repository: Repository, flag: str, name: str) -> str:
    if commit := repository.commit(name):
        return commit
    raise BadInput(f"{flag}: the repository has no commit {quoted(name)}; give a hash, a tag or a branch")


def _axis(repository: Repository, package: str, given: dict[str, str], exports: Path, site: SearchContext) -> Axis:
    if isinstance(site.runner, DockerRunner) and not site.runner.engine.is_local:
        raise Blocked("commits are built only on this machine's engine; choose such a runner with --runner")
    good, bad = given.get("--good"), given.get("--bad") or _own_commit(repository, package, site)
    commits = _history(repository, good, bad)
    requirement = with_extras(package, site.setup.pins)

    def variant(place: int) -> Variant:
        commit = commits[place]
        file = f"{commit}/{package}.tar.gz"
        pin = f"{requirement} @ file://{SCRATCH}/wheels/{digest(str(exports))}/{file}"

        def export() -> None:
            (exports / commit).mkdir(exist_ok=True)
            repository.export(commit, package, exports / file)

        return Variant(commit[:_LABEL_LENGTH], Change(pins=(pin,)), f"{requirement} {commit}", export)

    def describe(place: int) -> str:
        return f"{labels[place]} ({repository.subject(commits[place])[:100]})"

    labels = tuple(commit[:_LABEL_LENGTH] for commit in commits)
    places = {commit: place for place, commit in enumerate(commits)}
    return Axis(package, labels, variant, places.get(good or ""), places.get(bad or ""), describe=describe)


def _own_commit(repository: Repository, package: str, site: SearchContext) -> str | None:
    """The one that the scenario pins, or that is tagged with its release."""
    locked, version = site.environment.lock.packages.get(package), site.environment.packages.get(package)
    names = [locked and locked.commit, *([f"v{version}", version, f"{package}-{version}"] if version else [])]
    return next(filter(None, (repository.commit(name) for name in names if name)), None)


def _history(repository: Repository, good: str | None, bad: str | None) -> list[str]:
    if good and bad:
        older, newer = (good, bad) if repository.is_ancestor(good, bad) else (bad, good)
        if not repository.is_ancestor(older, newer):
            ends = " and ".join(commit[:_LABEL_LENGTH] for commit in (good, bad))
            raise BadInput(f"the ends {ends} are on different branches; give a --good and a --bad on one")
        return repository.history(newer, since=older)
    head = _commit(repository, "--commits", "HEAD")
    if not (known := good or bad):
        return repository.history(head)
    later = repository.history(head, since=known)[1:] if repository.is_ancestor(known, head) else []
    return [*repository.history(known), *later]
