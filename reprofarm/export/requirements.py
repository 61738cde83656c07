"""A lock as pip reads it. pip wants a hash for every line of a file or for none, so there may be several."""

from collections.abc import Sequence

from reprofarm.environment.locks.lock import Lock, Locked
from reprofarm.scenario.pins import is_vendor_pin, pin_name

_HEADERS = {
    "requirements.lock": "Exact packages, to be installed with --no-deps.",
    "requirements-direct.lock": "Exact packages that have no hash, to be installed with --no-deps.",
    "requirements-vendor.lock": "Vendor builds. They come from the base image or from ./wheels, never from an index.",
    "requirements.txt": "These were never resolved, so pip chooses what they depend on.",
}


def requirement_files(lock: Lock | None, pins: Sequence[str]) -> dict[str, str]:
    if lock is None:
        lines = [("requirements-vendor.lock" if is_vendor_pin(pin) else "requirements.txt", pin) for pin in pins]
    else:
        lines = [("requirements.lock", ""), *(_line(name, package, pins) for name, package in lock.packages.items())]
    return {
        file: "".join(f"{line}\n" for line in (f"# {header}", *(text for name, text in lines if name == file)) if line)
        for file, header in _HEADERS.items()
        if any(name == file for name, _ in lines)
    }


def _line(name: str, package: Locked, pins: Sequence[str]) -> tuple[str, str]:
    exact = f"{name}=={package.version}"
    hashed = " \\\n    ".join([exact, *(f"--hash=sha256:{value}" for value in package.sha256)])
    if package.origin == "pin":
        return "requirements-direct.lock", _at_commit(next(pin for pin in pins if pin_name(pin) == name), package)
    if package.origin == "wheels":
        return "requirements-vendor.lock", hashed
    if package.origin == "image":
        return "requirements.lock", f"# {exact} is the base image's own."
    return ("requirements.lock", hashed) if package.sha256 else ("requirements-direct.lock", exact)


def _at_commit(pin: str, package: Locked) -> str:
    if not package.commit:
        return pin
    address, hash_sign, fragment = pin.partition(";")[0].strip().partition("#")
    site, scheme, rest = address.partition("://")
    host, slash, path = rest.partition("/")
    return f"{site}{scheme}{host}{slash}{path.partition('@')[0]}@{package.commit}{hash_sign}{fragment}"
