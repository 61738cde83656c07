"""Gets a base image into the engine: found there, pulled, bootstrapped or built from a Dockerfile."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from string import Template

from msgspec import UNSET
from msgspec.structs import replace

from reprofarm.containers.client import LABEL, DockerEngine, Image
from reprofarm.environment.catalogue import BaseImage, Bootstrap, find_base, shipped_images
from reprofarm.errors import BadInput, Blocked, FarmFault
from reprofarm.files import digest, human_size, named_lock
from reprofarm.progress import Progress
from reprofarm.scenario.folder import folder_digest
from reprofarm.text import read_text

_FROM = re.compile(r"^(\s*FROM\s+(?:--\S+\s+)*)(\S+)(?:\s+AS\s+(\S+))?", re.IGNORECASE | re.MULTILINE)
_REFUSED = re.compile(r"not found|does not exist|manifest unknown|denied|unauthorized|no matching manifest", re.I)


class NoBaseImage(Blocked):
    """The engine lacks the image, and cannot get it."""


class RegistryUnreachable(FarmFault):
    pass


def may_pull() -> bool:
    policy = os.environ.get("REPROFARM_PULL", "").strip().lower() or "missing"
    if policy not in ("missing", "never"):
        raise BadInput(f"REPROFARM_PULL is '{policy}'; set it to 'never' or 'missing'")
    return policy == "missing"


class Bases:
    def __init__(
        self, engine: DockerEngine, find: Callable[[str], BaseImage], progress: Progress, *, has_network: bool = False
    ) -> None:
        self._engine, self._find, self._progress = engine, find, progress
        self._has_network = has_network

    def ensure(self, base: BaseImage, through: tuple[str, ...] = ()) -> Image:
        if base.reference is None:
            return self._from_dockerfile(base, through)
        # A bootstrapped image comes first, so that what was built on it stays valid once a registry answers.
        bootstrapped = f"{LABEL}/base:{digest(base.bootstrap)}"
        known = [bootstrapped, base.reference] if base.bootstrap else [base.reference]
        if image := self._present(known):
            return image
        with named_lock(digest(self._engine.host, known)):
            return self._present(known) or self._fetch(base, base.reference, bootstrapped)

    def _present(self, references: list[str]) -> Image | None:
        return next(filter(None, map(self._engine.image, references)), None)

    def _fetch(self, base: BaseImage, reference: str, bootstrapped: str) -> Image:
        try:
            return self._pull(base.name, reference)
        except (NoBaseImage, RegistryUnreachable):
            if base.bootstrap is None:
                raise
        if not base.bootstrap.conda:
            return self._debian(base.name, base.bootstrap)
        from reprofarm.environment.images.conda_python import add_conda_python, find_tool

        tool, recipe = find_tool(reference), base.bootstrap
        debian = self._debian(base.name, replace(recipe, conda=UNSET, finish=()))
        with self._progress.step(f"Adding conda-forge's {', '.join(base.bootstrap.conda)}"):
            return add_conda_python(self._engine, debian, tool, recipe, bootstrapped, self._progress)

    def _debian(self, name: str, recipe: Bootstrap) -> Image:
        from reprofarm.environment.images.bootstrap import bootstrap_debian

        tag = f"{LABEL}/base:{digest(recipe)}"
        title = f"Bootstrapping {name} from the Debian mirror, as no registry serves it"
        with named_lock(digest(self._engine.host, tag)), self._progress.step(title):
            return self._engine.image(tag) or bootstrap_debian(self._engine, recipe, tag, self._progress)

    def _pull(self, name: str, reference: str) -> Image:
        from docker.errors import APIError

        mend = f"load it into the engine, or give your site's copy of '{name}' under `images` in pool.yaml"
        if not may_pull():
            raise NoBaseImage(f"the engine has no image {reference}, and REPROFARM_PULL=never: {mend}")
        try:
            with self._progress.step(f"Pulling {reference}"):
                problem = self._follow_pull(reference)
        except APIError as error:
            problem = str(error.explanation)
        if image := self._engine.image(reference):
            return image
        if _REFUSED.search(problem):
            raise NoBaseImage(f"the registry does not serve {reference} ({problem}): {mend}")
        raise RegistryUnreachable(f"the image {reference} could not be pulled ({problem}): {mend}")

    def _follow_pull(self, reference: str) -> str:
        received: dict[str, int] = {}
        for event in self._engine.api.pull(reference, stream=True, decode=True):
            if "error" in event:
                return str(event["error"])
            if event.get("status") == "Downloading":
                received[event["id"]] = event["progressDetail"].get("current", 0)
            self._progress.detail(f"{event.get('status', '')} ({human_size(sum(received.values()))} received)")
        return "the pull ended early"

    def _from_dockerfile(self, base: BaseImage, through: tuple[str, ...]) -> Image:
        assert base.folder is not None
        if base.name in through:
            raise BadInput("builds on itself; change its FROM line", file=base.folder / "Dockerfile")
        recipe = self._with_parents(read_text(base.folder / "Dockerfile", 2**20, "Dockerfile"), (*through, base.name))
        tag = f"{LABEL}/base:{digest(recipe, folder_digest(base.folder))}"
        if image := self._engine.image(tag):
            return image
        with named_lock(digest(self._engine.host, tag)), self._progress.step(f"Building images/{base.name}"):
            return self._engine.image(tag) or self._build(base.folder, recipe, tag)

    def _with_parents(self, recipe: str, through: tuple[str, ...]) -> str:
        """Each FROM gets an image's id, so that it may name another base, and the engine never pulls by itself."""
        own = {"scratch", *(found[3] for found in _FROM.finditer(recipe))}
        defaults = dict(re.findall(r"^\s*ARG\s+(\w+)=[\"']?([^\s\"']+)", recipe, re.IGNORECASE | re.MULTILINE))

        def resolved(found: re.Match[str]) -> str:
            name = Template(found[2]).safe_substitute(defaults)
            parent = name if name in own else self.ensure(self._find(name), through)["Id"]
            return f"{found[1]}{parent}" + (f" AS {found[3]}" if found[3] else "")

        return _FROM.sub(resolved, recipe)

    def _build(self, folder: Path, recipe: str, tag: str) -> Image:
        from reprofarm.environment.images.dockerfile import build_dockerfile

        parents = [self._engine.inspect(found[2]) for found in _FROM.finditer(recipe) if found[2].startswith("sha256:")]
        spare = partial(image_with_python, self._engine, self._progress)
        return build_dockerfile(
            self._engine, folder, recipe, tag, parents, spare, self._progress, has_network=self._has_network
        )


def image_with_python(engine: DockerEngine, progress: Progress) -> Image:
    """The farm's own Python image, to listen for the relay beside an image that has no Python yet."""
    find = partial(find_base, workspace_images=shipped_images())
    return Bases(engine, find, progress).ensure(find("python-3.11"))
