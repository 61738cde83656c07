"""Brings the packages of a build container to those of a lock."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from reprofarm.environment.images.parents import Plan
from reprofarm.environment.images.session import SCRATCH, Output
from reprofarm.environment.inventory import Installed
from reprofarm.environment.locks.lock import Lock, Locked
from reprofarm.environment.uv import Uv
from reprofarm.errors import Blocked
from reprofarm.files import human_size
from reprofarm.scenario.pins import pin_name


class Changed(NamedTuple):
    packages: dict[str, Installed]  # those that came
    layer: bytes  # empty where only a commit can tell what changed


def change_packages(uv: Uv, plan: Plan, lock: Lock, pins: Sequence[str]) -> Changed | None:
    """None if, from this container's image, the outcome would not equal a build from nothing."""
    workshop, locked = uv.workshop, lock.to_install
    ask = partial(workshop.ask, uv.python, "change_packages", SCRATCH, doing="changing the image's packages")
    workshop.put({"plan.json": msgspec.json.encode(plan)})
    coming = {name: locked[name] for name in plan.coming}
    answer, layer = None, b""
    title = f"Installing {describe_packages(coming)}" if coming else f"Removing {', '.join(plan.going)}"
    with workshop.progress.step(title):
        if _is_worth_staging(plan, coming):
            install_packages(uv, coming, pins, f"--prefix={SCRATCH}/stage")
            answer, layer = ask("swap")
        if not answer:
            if not ask("begin")[0]:
                return None
            install_packages(uv, coming, pins)
            workshop.progress.detail("compiling bytecode")
            answer, layer = ask("finish")
        if rivals := answer.get("rivals"):
            for name in rivals:
                install_packages(uv, {name: locked[name]}, pins, "--reinstall")
            answer, layer = ask("finish", *rivals)
    return Changed(msgspec.convert(answer["packages"], dict[str, Installed]), layer)


def _is_worth_staging(plan: Plan, coming: Mapping[str, Locked]) -> bool:
    """Two releases share most of their files. But a base's package is uv's to remove, and a vendor's RECORD may lie."""
    replaces_the_base = any(name in plan.base and name not in plan.going for name in coming)
    is_public = all(package.origin == "index" for package in coming.values())
    return is_public and not replaces_the_base and not coming.keys().isdisjoint(plan.going)


def install_packages(uv: Uv, packages: Mapping[str, Locked], pins: Sequence[str], *options: str) -> None:
    """Into the image's own prefix: a virtual environment would hide the vendor's torch."""
    lines = {name: _requirement(uv, name, package, pins) for name, package in packages.items()}
    for name in (name for name, package in packages.items() if package.origin == "wheels"):
        _install_vendor_build(uv, lines[name], options)
    if public := [lines[name] for name, package in packages.items() if package.origin != "wheels"]:
        _require(uv.install(public, [*uv.public_sources(), *options]), "the locked packages did not install")


def describe_packages(packages: Mapping[str, Locked]) -> str:
    named = ", ".join(f"{name} {package.version}" for name, package in packages.items())
    size = sum(package.size for package in packages.values())
    download = f" ({human_size(size)} to download, less what is cached)" if size > 50e6 else ""
    return (named if len(packages) <= 3 else f"{len(packages)} packages") + download


def at_commit(pin: str, commit: str | None) -> str:
    """A pin of a repository, with this commit in place of its branch."""
    return re.sub(r"(\+\w+://[^/]*/[^@#\s]*)(@[^#\s]*)?", rf"\1@{commit}", pin) if commit else pin


def _requirement(uv: Uv, name: str, package: Locked, pins: Sequence[str]) -> str:
    wanted = f"{name}=={package.version}"
    if package.origin == "pin":
        pin = next(pin for pin in pins if pin_name(pin) == name)
        wanted = uv.relayed(at_commit(pin, package.commit), next(iter(package.sha256), None))
    return " ".join([wanted, *(f"--hash=sha256:{value}" for value in package.sha256)])


def _require(output: Output, problem: str) -> None:
    if output.status and "Hash mismatch" in output.tail:
        said = "\n".join(output.tail.splitlines()[-20:])
        raise Blocked(
            f"{problem}, as a file no longer has the hash that it was locked with. "
            f"If it was rebuilt on purpose, `lock NAME --fresh` takes the new one.\n{said}"
        )
    output.require(problem)


def _install_vendor_build(uv: Uv, requirement: str, options: Sequence[str]) -> None:
    output: Output | None = None
    for sources in uv.vendor_sources():
        output = uv.install([requirement], [*sources, *options])
        if "No solution found" not in output.tail:
            break
    wanted = requirement.split()[0]
    if output is None:
        raise Blocked(f"{wanted} is a vendor build: add its wheel to `wheels` in pool.yaml")
    _require(output, f"the vendor build {wanted} did not install from the pool's `wheels`")
