"""From a path in a diff, which is a repository's or another machine's, to the installed file."""

from __future__ import annotations

import glob
import os
import sys
import sysconfig
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from typing import NamedTuple

from .records import SITES

SITE_NAMES = ("site-packages", "dist-packages")
SOURCE_ROOTS = ("src", "python", "lib")
# A repository's tests often mirror the package's own paths, and a careless wheel may install a `tests` of its own.
NEVER_INSTALLED = ("tests", "test", "docs", "doc", "examples", "benchmarks", "setup.py", "conftest.py")


class Target(NamedTuple):
    path: str
    prefix: tuple[str, ...]  # what the diff has before the package's name
    is_certain: bool  # False: a folder such as csrc/torch/ may only share a package's name


def locate(path: str) -> Target | None:
    """Where the file is or would be, if its package is installed."""
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/") and os.path.isfile(path):
        return Target(path, (), True)
    site = max((place + 1 for place, part in enumerate(parts) if part in SITE_NAMES), default=0)
    for place in range(site, site + 1 if site else len(parts)):
        prefix, rest = tuple(parts[:place]), parts[place:]
        if not rest or ".." in rest or (rest[0] in NEVER_INSTALLED and not path.startswith("/")):
            break
        found = _in_package(rest)
        # A checkout is often named as its package is: vllm/vllm/config.py.
        if found and (os.path.exists(found) or rest[0] not in rest[1:] or os.path.isdir(os.path.dirname(found))):
            return Target(found, prefix, place == site or prefix[-1] in SOURCE_ROOTS or os.path.exists(found))
    return None


def _in_package(parts: list[str]) -> str | None:
    is_module = len(parts) == 1
    name = parts[0][: -len(".py")] if is_module and parts[0].endswith(".py") else "" if is_module else parts[0]
    try:
        spec = _find(name) if name.isidentifier() else None
    except (ImportError, ValueError):
        return None
    if spec is None or is_module == bool(spec.submodule_search_locations):
        return None
    places = [os.path.join(folder, *parts[1:]) for folder in spec.submodule_search_locations or ()]
    places = [place for place in places or [spec.origin or ""] if _is_third_party(place)]
    return next((place for place in places if os.path.exists(place)), places[0] if places else None)


def _find(name: str) -> ModuleSpec | None:
    if not sys.flags.no_site:
        return find_spec(name)  # which also finds an editable install
    folders = sorted(SITES)
    for site in SITES:
        for path in sorted(glob.glob(f"{glob.escape(site)}/*.pth")):
            with open(path, encoding="utf-8", errors="replace") as lines:
                folders += [os.path.join(site, line.strip()) for line in lines if not line.startswith(("#", "import"))]
    return PathFinder.find_spec(name, folders)


def _is_third_party(path: str) -> bool:
    in_standard_library = path.startswith(sysconfig.get_path("stdlib") + "/")
    return os.path.isabs(path) and (not in_standard_library or any(f"/{name}/" in path for name in SITE_NAMES))
