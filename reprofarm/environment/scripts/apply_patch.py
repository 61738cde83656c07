"""Applies parsed diffs to the installed packages, and answers with the changed files as a layer.

Its argument is a JSON file of what `patches.parse_patches` returned. A diff names its files by their paths in a
repository or on another machine, so each is first mapped to the installed file. A hunk applies at any offset, but only
where all of its context matches.
"""

from __future__ import annotations

import glob
import json
import os
import re
import sys
import sysconfig
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from typing import Any, Dict, NamedTuple

from .bytecode import bytecode_of, compile_files
from .layer import send_answer
from .records import SITES, folders_above

FileDiff = Dict[str, Any]
Hunk = Dict[str, Any]  # `title`, the `start` counted from 0, and `lines` of [" ", "+" or "-", text]

_SITE_NAMES = ("site-packages", "dist-packages")
_SOURCE_ROOTS = ("src", "python", "lib")
# A repository's tests often mirror the package's own paths, and a careless wheel may install a `tests` of its own.
_NEVER_INSTALLED = ("tests", "test", "docs", "doc", "examples", "benchmarks", "setup.py", "conftest.py")
_PIN_HINT = "pin the version that the patch was made for"


class PatchError(Exception):
    """A patch does not apply. `hint` says what the user can do."""

    def __init__(self, problem: str, hint: str | None = None) -> None:
        super().__init__(problem)
        self.hint = hint


class InstalledFile(NamedTuple):
    """Where a file that a diff names is installed, or would be."""

    path: str
    prefix: tuple[str, ...]  # the folders before the package's name in the diff's path
    is_certain: bool  # if not, a folder such as csrc/torch/ may only happen to have a package's name


def main() -> None:
    """Applies every diff, and answers with the skipped files or with the first problem."""
    with open(sys.argv[1]) as file:
        diffs = json.load(file)
    old_files = [locate(diff["old"]) for diff in diffs if diff["old"]]
    known_prefixes = {old.prefix for old in old_files if old and old.is_certain}
    changed: set[str] = set()
    skipped = []
    for diff in diffs:
        name = diff["new"] or diff["old"]
        try:
            paths = _apply_diff(diff, known_prefixes)
        except (PatchError, OSError) as error:
            send_answer({"problem": f"{name}: {error}", "hint": getattr(error, "hint", None)})
            return
        changed |= paths
        if not paths:
            skipped.append(name)
    changed |= compile_files([path for path in changed if path.endswith(".py") and os.path.isfile(path)])
    send_answer({"applied": bool(changed), "skipped": skipped}, changed)


def _apply_diff(diff: FileDiff, known_prefixes: set[tuple[str, ...]]) -> set[str]:
    """Applies the diff of one file. Returns the paths that changed, which are none if the file is not installed."""
    old = _installed_path(diff["old"], known_prefixes)
    new = _installed_path(diff["new"], known_prefixes)
    if diff["how"] == "edit" and diff["old"] and diff["new"]:
        # `diff -u` names a copy on one side, so the side that exists is the file to edit.
        existing = [path for path in (new, old) if path and os.path.isfile(path)]
        if existing:
            new = existing[0]
        old = new = new or old
    if diff["old"] and not (old and os.path.isfile(old)):
        if _should_be_installed(old):
            raise PatchError("the installed package has no such file", _PIN_HINT)
        return set()
    if not (old or new):
        return set()
    if diff["is_binary"]:
        raise PatchError("a binary change cannot be applied", "copy the file in a `build` step")
    if new and new != old and os.path.exists(new) and os.path.getsize(new):
        raise PatchError("the patch adds this file, but the installed package has it already")
    return _rewrite(diff, old, new)


def _installed_path(path: str | None, known_prefixes: set[tuple[str, ...]]) -> str | None:
    """Returns the real path of a diff's file. An uncertain match counts if a certain one has the same prefix."""
    if not path:
        return None
    file = locate(path)
    if file and (file.is_certain or file.prefix in known_prefixes):
        return os.path.realpath(file.path)
    return None


def _should_be_installed(path: str | None) -> bool:
    """Returns whether a missing file is code. A wheel often leaves out tests, documents and C sources."""
    return path is not None and path.endswith(".py") and set(path.split("/")).isdisjoint(_NEVER_INSTALLED)


def _rewrite(diff: FileDiff, old: str | None, new: str | None) -> set[str]:
    text = ""
    if old:
        with open(old, "rb") as source:
            text = source.read().decode("utf-8", "surrogateescape")
    text = apply_hunks(text, diff["hunks"])
    changed = set()
    if new:
        os.makedirs(os.path.dirname(new), exist_ok=True)
        _replace_file(new, text.encode("utf-8", "surrogateescape"))
        if diff["is_executable"]:
            os.chmod(new, 0o755)
        changed.add(new)
    elif text.strip() and diff["hunks"] and not diff["new"]:
        raise PatchError("the patch deletes this file, but the installed one has other lines too")
    if old and old != new and diff["how"] != "copy":
        changed |= _delete_file(old)
    return changed


def _replace_file(path: str, content: bytes) -> None:
    """Writes a file. A hard link is removed first, as it leads into the wheel cache that other environments share."""
    before = os.stat(path) if os.path.exists(path) else None
    if before and before.st_nlink > 1:
        os.unlink(path)
    with open(path, "wb") as file:
        file.write(content)
    if before:
        os.chmod(path, before.st_mode)


def _delete_file(path: str) -> set[str]:
    """Deletes a file, its bytecode, and the folders left empty, which would import as namespace packages."""
    files = {path}
    if path.endswith(".py"):
        files.add(bytecode_of(path))
    for file in files:
        with suppress(FileNotFoundError):
            os.unlink(file)
    for folder in sorted(folders_above(files) - SITES, reverse=True):
        with suppress(OSError):  # it is not empty
            os.rmdir(folder)
    return files


# Finding the installed file


def locate(path: str) -> InstalledFile | None:
    """Returns where the file at a diff's path is or would be, if its package is installed."""
    if path.startswith("/") and os.path.isfile(path):
        return InstalledFile(path, (), True)
    parts = [part for part in path.split("/") if part not in ("", ".")]
    # The package's name follows the last site-packages. Without one, any part may be the name.
    after_site = max((index + 1 for index, part in enumerate(parts) if part in _SITE_NAMES), default=0)
    starts = [after_site] if after_site else range(len(parts))
    for start in starts:
        prefix = tuple(parts[:start])
        rest = parts[start:]
        if not rest or ".." in rest:
            break
        if rest[0] in _NEVER_INSTALLED and not path.startswith("/"):
            break
        found = _path_in_package(rest)
        if not found:
            continue
        exists = os.path.exists(found)
        # A checkout is often named as its package is, as in vllm/vllm/config.py.
        may_be_the_checkout = rest[0] in rest[1:]
        if exists or not may_be_the_checkout or os.path.isdir(os.path.dirname(found)):
            return InstalledFile(found, prefix, start == after_site or prefix[-1] in _SOURCE_ROOTS or exists)
    return None


def _path_in_package(parts: list[str]) -> str | None:
    """Returns the installed path for parts that start with the name of a third-party package or module."""
    name = parts[0]
    is_module = len(parts) == 1
    if is_module:
        if not name.endswith(".py"):
            return None
        name = name[: -len(".py")]
    if not name.isidentifier():
        return None
    try:
        spec = _find_spec(name)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    folders = list(spec.submodule_search_locations or ())
    if is_module == bool(folders):  # the path means a module and a package is installed, or the reverse
        return None
    paths = [os.path.join(folder, *parts[1:]) for folder in folders] or [spec.origin or ""]
    paths = [path for path in paths if _is_third_party(path)]
    for path in paths:
        if os.path.exists(path):
            return path
    return paths[0] if paths else None


def _find_spec(name: str) -> ModuleSpec | None:
    if not sys.flags.no_site:
        return find_spec(name)  # which also finds an editable install
    # Without `site`, the paths in .pth files are read here, and their code is not run.
    folders = sorted(SITES)
    for site in SITES:
        for path in sorted(glob.glob(f"{glob.escape(site)}/*.pth")):
            with open(path, encoding="utf-8", errors="replace") as lines:
                folders += [os.path.join(site, line.strip()) for line in lines if not line.startswith(("#", "import"))]
    return PathFinder.find_spec(name, folders)


def _is_third_party(path: str) -> bool:
    under_standard_library = path.startswith(sysconfig.get_path("stdlib") + "/")
    in_site = any(f"/{name}/" in path for name in _SITE_NAMES)
    return os.path.isabs(path) and (in_site or not under_standard_library)


# Applying hunks


def apply_hunks(text: str, hunks: list[Hunk]) -> str:
    """Returns a file's text with the hunks applied. Raises PatchError if one does not match.

    Pasting a diff changes line endings and trailing blanks, so they are ignored in matching, and the file's are kept.
    """
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    comparable = [_comparable(line) for line in lines]
    ending = "\n"
    if lines and lines[0].endswith("\r\n"):
        ending = "\r\n"
    result: list[str] = []
    position = 0  # in `lines`
    offset = 0  # of the last hunk, from where the diff placed it
    for number, hunk in enumerate(hunks, 1):
        start = _find_lines(comparable, _side(hunk, "-"), hunk["start"] + offset, position)
        if start is None:
            raise _mismatch(number, hunk, comparable)
        result += lines[position:start]
        position = start
        offset = start - hunk["start"]
        for kind, line in hunk["lines"]:
            if kind == "+":
                result.append(line.replace("\n", ending))
                continue
            if kind == " ":
                result.append(lines[position])
            position += 1
    result += lines[position:]
    for index, line in enumerate(result[:-1]):  # only the last line may lack an ending
        if not line.endswith("\n"):
            result[index] = line + ending
    return "".join(result)


def _comparable(line: str) -> str:
    return line.rstrip().lstrip("\ufeff")


def _side(hunk: Hunk, sign: str) -> list[str]:
    """Returns a hunk's lines before the change, for "-", or after it, for "+"."""
    return [_comparable(line) for kind, line in hunk["lines"] if kind in (" ", sign)]


def _find_lines(lines: list[str], wanted: list[str], expected: int, lowest: int) -> int | None:
    """Returns the index nearest to `expected`, and not below `lowest`, at which the wanted lines start."""
    starts = range(lowest, len(lines) - len(wanted) + 1)
    for start in sorted(starts, key=lambda start: abs(start - expected)):
        if lines[start : start + len(wanted)] == wanted:
            return start
    return None


def _mismatch(number: int, hunk: Hunk, lines: list[str]) -> PatchError:
    """Returns the error that says why a hunk does not match a file's lines."""
    name = f"hunk {number} ({hunk['title']})"
    patched = _side(hunk, "+")
    if patched and _find_lines(lines, patched, hunk["start"], 0) is not None:
        return PatchError(f"{name} is there already: the installed version has this change")
    problem = f"{name} does not match the installed file"
    missing = [line for line in _side(hunk, "-") if line not in lines]
    if missing and missing[0]:
        problem += f", which has no line `{missing[0].strip()[:100]}`"
    return PatchError(problem, _PIN_HINT)
