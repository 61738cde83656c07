"""Installs a lock into a new virtual environment, whose files are links that all environments share.

Whoever may write to one of those links may alter every environment, so no package's code runs where they are writable.
An index's wheels are unpacked by uv alone, before the environment's Python has anything to run. Every other package is
installed into an environment of its own, which sees no cache, and its files are linked in from there.
"""

import os
import stat
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from reprofarm.environment.installation import install_packages
from reprofarm.environment.inventory import Inventory
from reprofarm.environment.locks.lock import Locked
from reprofarm.environment.relay.routes import Relay
from reprofarm.environment.relay.sources import Sources
from reprofarm.environment.uv import CACHE, Uv
from reprofarm.environment.venvs.layers import Layer, Stack, new_draft
from reprofarm.environment.venvs.pythons import Python
from reprofarm.environment.venvs.session import open_sharing_uv, open_uv
from reprofarm.errors import Blocked, IndexFault
from reprofarm.progress import Progress
from reprofarm.sandbox.launcher import Sandbox
from reprofarm.scenario.pins import canonical_name, pin_name

_PAGES_AT_ONCE = 16


class Installer:
    def __init__(
        self, sandbox: Sandbox, base: Python, pool_wheels: Sequence[str], progress: Progress, *, has_network: bool
    ) -> None:
        self._sandbox = sandbox
        self._base = base
        self._progress = progress
        self._has_network = has_network
        self._pool_wheels = pool_wheels

    def install(self, venv: Path, packages: Mapping[str, Locked], pins: Sequence[str], stack: Stack) -> None:
        sources = Sources(self._pool_wheels)
        wheels = _wheels_among(packages, sources)
        try:
            self._install(venv, packages, wheels, pins, stack, sources)
        except IndexFault:
            if not wheels:
                raise
            # A remembered address may have expired, so the indexes are asked again.
            self._install(venv, packages, wheels, pins, stack, Sources(self._pool_wheels))
        except Blocked as problem:
            # A lock without hashes does not say whether a listed wheel is one for this machine.
            hashed = {name: package for name, package in wheels.items() if package.sha256}
            if hashed == wheels or "no usable wheels" not in " ".join(str(problem).split()):
                raise
            self._install(venv, packages, hashed, pins, stack, sources)

    def _install(
        self,
        venv: Path,
        packages: Mapping[str, Locked],
        wheels: Mapping[str, Locked],
        pins: Sequence[str],
        stack: Stack,
        sources: Sources,
    ) -> None:
        apart = [self._apart(name, package, pins, stack) for name, package in packages.items() if name not in wheels]
        installers = [wheel for wheel in self._base.installer_wheels if _package_of(wheel) not in packages]
        with new_draft(self._sandbox.is_confined) as draft:
            with open_sharing_uv(self._sandbox, self._base, Relay(sources), self._progress, draft) as uv:
                uv.make_venv(self._base.executable, installers)
                install_packages(uv, wheels, pins, "--no-build")
                self._compile(uv, f"{CACHE}/bytecode")
            for layer in apart:
                _link_files(layer.venv, draft)
            draft.rename(venv)

    def _apart(self, name: str, package: Locked, pins: Sequence[str], stack: Stack) -> Layer:
        """An environment that holds only this package. It is kept, so a source package is built once."""
        address = [pin for pin in pins if pin_name(pin) == name and "@" in pin]
        content = ["apart", self._base, self._sandbox.is_confined, name, package, address]
        return stack.once(content, partial(self._install_apart, name, package, pins))

    def _install_apart(self, name: str, package: Locked, pins: Sequence[str], layer: Layer) -> Inventory:
        layer.venv.mkdir()
        relay = Relay(Sources(self._pool_wheels), is_granted=self._has_network)
        with open_uv(self._sandbox, self._base, relay, self._progress, layer.venv) as uv:
            uv.make_venv(self._base.executable, ())
            install_packages(uv, {name: package}, pins)
            self._compile(uv, "/nonexistent")
        return Inventory(uv.python, self._base.version, "", {})

    def _compile(self, uv: Uv, store: str) -> None:
        self._progress.detail("compiling bytecode")
        venv = uv.python.removesuffix("/bin/python")
        uv.workshop.ask(self._base.executable, "share_bytecode", store, doing="compiling bytecode", venv=venv)


def _wheels_among(packages: Mapping[str, Locked], sources: Sources) -> dict[str, Locked]:
    """Those that an index or a folder has as wheels."""
    public = {name: package for name, package in packages.items() if package.origin == "index"}
    try:
        with ThreadPoolExecutor(_PAGES_AT_ONCE) as pool:
            answers = list(pool.map(partial(_has_wheel, sources), public, public.values()))
    except IndexFault as fault:
        raise IndexFault(f"the locked packages did not install, as an index failed: {fault}") from None
    return {name: package for (name, package), has in zip(public.items(), answers, strict=True) if has}


def _has_wheel(sources: Sources, name: str, package: Locked) -> bool:
    sources.narrow_to(name, package.sha256)
    offers = sources.offers(name, sources.public_places(name))
    return any(offer.file.filename.endswith(".whl") and str(offer.version) == package.version for offer in offers)


def _package_of(wheel: str) -> str:
    return canonical_name(os.path.basename(wheel).partition("-")[0])


def _link_files(source: Path, target: Path) -> None:
    """Plain files only: a wheel has no others, and a link that a package's build left must lead us nowhere."""
    for parent, _, names in os.walk(source):
        folder = target / os.path.relpath(parent, source)
        folder.mkdir(exist_ok=True)
        for name in names:
            file = Path(parent, name)
            if stat.S_ISREG(file.lstat().st_mode):
                (folder / name).unlink(missing_ok=True)
                os.link(file, folder / name)
