"""A git repository's commits as an axis.

The repository is read on the host, and none of its code runs there. Each commit reaches the build as a source archive,
in a temporary folder that is added to the pool's `wheels`.
"""

import configparser
import os
import re
import shlex
import subprocess
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from reprofarm.environment.host_settings import HostSettings
from reprofarm.environment.session import SCRATCH
from reprofarm.errors import BadInput, Blocked, FarmFault
from reprofarm.files import cache_folder, digest
from reprofarm.scenario.messages import quoted
from reprofarm.scenario.pins import NAME, canonical_name
from reprofarm.scenario.schema import Change
from reprofarm.studies.bisect.axis import Axis, Ends
from reprofarm.studies.farm import Farm
from reprofarm.studies.search.context import SearchContext
from reprofarm.studies.search.session import Variant, with_extras
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

_LABEL_LENGTH = 12
_MAX_SUBJECT_LENGTH = 100


class Repository:
    """A bare clone of a git repository."""

    def __init__(self, address: str, folder: Path) -> None:
        """Clones `address` into `folder`.

        A local repository is cloned too. That leaves behind its hooks and its configuration, which can name commands.
        """
        self._folder = folder
        # The address may hold a password.
        redact = HostSettings(index=address if "://" in address else None).redact
        logger.debug("cloning %s into %s", redact(address), folder)
        clone = _run_git("clone", "--bare", "--quiet", "--", os.path.expanduser(address), str(folder))
        if clone.returncode:
            raise BadInput(
                f"--commits: {quoted(address)} cannot be cloned",
                hint="give a git repository's path or URL",
                output=redact(clone.stderr.strip()),
            )

    def commit(self, name: str) -> str | None:
        """Returns the commit that a hash, a tag or a branch names, or None."""
        return self._git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def is_ancestor(self, older: str, newer: str) -> bool:
        """Says whether `older` is `newer` or one of its ancestors."""
        return self._git("merge-base", "--is-ancestor", older, newer) is not None

    def history(self, tip: str, since: str | None = None) -> list[str]:
        """Returns the commits up to `tip`, oldest first, starting with `since` if it is given.

        It follows first parents. A merged branch is one step, since its own commits may not even build.
        """
        if since is None:
            return self._list_commits(tip)
        return [since, *self._list_commits("--ancestry-path", f"{since}..{tip}")]

    def _list_commits(self, *bounds: str) -> list[str]:
        output = self._git("rev-list", "--first-parent", "--reverse", *bounds) or ""
        return output.split()

    def subject(self, commit: str) -> str:
        """Returns the first line of a commit's message."""
        return self._git("log", "-1", "--format=%s", commit) or ""

    def package_name(self, commit: str) -> str | None:
        """Returns the package's name as pyproject.toml, setup.cfg or setup.py states it, or None."""
        names = []
        with suppress(tomllib.TOMLDecodeError, AttributeError):
            tables = tomllib.loads(self._read_file(commit, "pyproject.toml"))
            project = tables.get("project", {})
            poetry = tables.get("tool", {}).get("poetry", {})
            names += [project.get("name"), poetry.get("name")]
        with suppress(configparser.Error):
            parser = configparser.RawConfigParser()
            parser.read_string(self._read_file(commit, "setup.cfg"))
            names.append(parser.get("metadata", "name"))
        names += re.findall(rf"\bsetup\(\s*name\s*=\s*['\"]({NAME})['\"]", self._read_file(commit, "setup.py"))
        for name in names:
            if name and re.fullmatch(NAME, str(name)):
                return canonical_name(name)
        return None

    def _read_file(self, commit: str, path: str) -> str:
        """Returns a file's text at a commit, which is empty if there is no such file."""
        return self._git("cat-file", "blob", f"{commit}:{path}") or ""

    def export(self, commit: str, package: str, target: Path) -> None:
        """Writes a commit as a source archive. Its PKG-INFO serves the build tools that would ask git for a version."""
        info = target.with_name("PKG-INFO")
        info.write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: {self._version(commit)}\n")
        if self._git("archive", f"--prefix={package}/", f"--add-file={info}", f"--output={target}", commit) is None:
            raise FarmFault(f"git could not export the commit {commit}")

    def _version(self, commit: str) -> str:
        """Returns a version from the nearest tag, such as 1.2.post3 for the third commit after v1.2."""
        description = self._git("describe", "--tags", "--long", "--match=*[0-9]*", commit) or ""
        match = re.fullmatch(r"\D*(\d+(?:\.\d+)*).*-(\d+)-g\w+", description)
        if match is None:
            return "0"
        release, distance = match.groups()
        if distance == "0":
            return release
        return f"{release}.post{distance}"

    def _git(self, *arguments: str) -> str | None:
        """Runs git in the clone. Returns its output, or None if it failed."""
        process = _run_git(f"--git-dir={self._folder}", *arguments)
        logger.debug("git %s: exit code %d %s", shlex.join(arguments), process.returncode, process.stderr.strip())
        if process.returncode:
            return None
        return process.stdout.strip()


def _run_git(*arguments: str) -> subprocess.CompletedProcess[str]:
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    try:
        return subprocess.run(
            ["git", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", env=env
        )
    except FileNotFoundError as error:
        raise Blocked("--commits needs git on this machine's PATH") from error


@contextmanager
def cloned_commits(
    farm: Farm, address: str, package: str, ends: Ends
) -> Iterator[tuple[Farm, Callable[[SearchContext], Axis]]]:
    """Clones a repository. Yields a farm whose builds can read the exported commits, and a function for the axis."""
    with tempfile.TemporaryDirectory(dir=cache_folder("commits")) as scratch:
        with farm.progress.step("Cloning the repository"):
            repository = Repository(address, Path(scratch, "clone"))
        given = {flag: _require_commit(repository, flag, end) for flag, end in ends.by_flag().items()}
        tip = given.get("--bad") or _require_commit(repository, "--commits", "HEAD")
        name = package or repository.package_name(tip)
        if not name:
            hint = "give it with --package"
            raise BadInput("--commits: the repository does not state its package's name", hint=hint)

        exports = Path(scratch, "exports")
        exports.mkdir()
        farm_with_exports = Farm(farm.workspace, farm.progress)
        farm_with_exports.pool = replace(farm.pool, wheels=(*farm.pool.wheels, str(exports)))
        farm_with_exports.cancelled = farm.cancelled
        yield farm_with_exports, partial(_commit_axis, repository, name, given, exports)


def _require_commit(repository: Repository, flag: str, name: str) -> str:
    commit = repository.commit(name)
    if not commit:
        raise BadInput(f"{flag}: the repository has no commit {quoted(name)}", hint="give a hash, a tag or a branch")
    return commit


def _commit_axis(
    repository: Repository, package: str, given: dict[str, str], exports: Path, context: SearchContext
) -> Axis:
    if not context.require_runner().builds_locally:
        raise Blocked("commits are built only on this machine's engine", hint="choose such a runner with --runner")
    good = given.get("--good")
    bad = given.get("--bad") or _installed_commit(repository, package, context)
    commits = _commits_to_search(repository, good, bad)
    labels = tuple(commit[:_LABEL_LENGTH] for commit in commits)
    requirement = with_extras(package, context.setup.pins)

    def variant(point: int) -> Variant:
        commit = commits[point]
        archive = f"{commit}/{package}.tar.gz"
        pin = f"{requirement} @ file://{SCRATCH}/wheels/{digest(str(exports))}/{archive}"

        def export() -> None:
            (exports / commit).mkdir(exist_ok=True)
            repository.export(commit, package, exports / archive)

        return Variant(labels[point], Change(pins=(pin,)), identity=f"{requirement} {commit}", prepare=export)

    def describe(point: int) -> str:
        subject = repository.subject(commits[point])[:_MAX_SUBJECT_LENGTH]
        return f"{labels[point]} ({subject})"

    points: dict[str | None, int] = {commit: point for point, commit in enumerate(commits)}
    return Axis(package, labels, variant, points.get(good), points.get(bad), describe=describe)


def _installed_commit(repository: Repository, package: str, context: SearchContext) -> str | None:
    """Returns the commit that the scenario pins, or that is tagged with the release that it installs."""
    names = []
    locked = context.environment.lock.packages.get(package)
    if locked and locked.commit:
        names.append(locked.commit)
    version = context.environment.packages.get(package)
    if version:
        names += [f"v{version}", version, f"{package}-{version}"]
    for name in names:
        commit = repository.commit(name)
        if commit:
            return commit
    return None


def _commits_to_search(repository: Repository, good: str | None, bad: str | None) -> list[str]:
    """Returns the commits between the two ends, or the whole history if an end is unknown."""
    if good and bad:
        if repository.is_ancestor(good, bad):
            return repository.history(bad, since=good)
        if repository.is_ancestor(bad, good):
            return repository.history(good, since=bad)
        ends = f"{good[:_LABEL_LENGTH]} and {bad[:_LABEL_LENGTH]}"
        raise BadInput(f"the ends {ends} are on different branches", hint="give a --good and a --bad on one")

    head = _require_commit(repository, "--commits", "HEAD")
    known_end = good or bad
    if not known_end:
        return repository.history(head)
    commits = repository.history(known_end)
    if repository.is_ancestor(known_end, head):
        commits += repository.history(head, since=known_end)[1:]
    return commits
