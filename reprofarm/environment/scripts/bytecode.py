"""Compiles installed files to bytecode, which only the environment's own Python can write.

As a program it compiles a whole virtual environment. Its files are hard links into uv's cache, so the bytecode of each
is kept in a shared folder, which is the program's argument, and is compiled once for all environments.
"""

from __future__ import annotations

import concurrent.futures
import os
import py_compile
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress

from .layer import send_answer
from .records import SITES

_MIN_FILES_FOR_A_POOL = 40


def bytecode_of(source: str) -> str:
    """Returns the path of a source file's bytecode."""
    folder, _, name = source.rpartition("/")
    return f"{folder}/__pycache__/{name[:-3]}.{sys.implementation.cache_tag}.pyc"


def compile_files(sources: Collection[str]) -> set[str]:
    """Compiles source files, and returns the paths that may have been written or removed."""
    if len(sources) < _MIN_FILES_FOR_A_POOL:
        for source in sources:
            _compile_file(source)
    else:
        workers = min(len(os.sched_getaffinity(0)), 32)
        with concurrent.futures.ProcessPoolExecutor(workers) as pool:
            list(pool.map(_compile_file, sorted(sources), chunksize=8))
    return set(map(bytecode_of, sources))


def _compile_file(source: str) -> None:
    warnings.simplefilter("ignore")
    try:
        py_compile.compile(source, bytecode_of(source), doraise=True, optimize=0)
    except (py_compile.PyCompileError, OSError):
        # Packages ship files for other versions of Python, so this is not an error. Stale bytecode must go.
        with suppress(OSError):
            os.unlink(bytecode_of(source))
            os.rmdir(os.path.dirname(bytecode_of(source)))


def main() -> None:
    """Compiles the virtual environment, and answers with how many files had no shared bytecode."""
    shared_folder = sys.argv[1]
    uncompiled = []
    for source in _installed_sources():
        if not _try_to_link(_shared_bytecode(shared_folder, source), bytecode_of(source)):
            uncompiled.append(source)
    compile_files(uncompiled)
    for source in uncompiled:
        if os.lstat(source).st_nlink > 1:
            _try_to_link(bytecode_of(source), _shared_bytecode(shared_folder, source))
    send_answer(len(uncompiled))


def _installed_sources() -> Iterator[str]:
    for site in SITES:
        for parent, _, names in os.walk(site):
            yield from (f"{parent}/{name}" for name in names if name.endswith(".py"))


def _shared_bytecode(shared_folder: str, source: str) -> str:
    """Returns the shared path of a file's bytecode, which is the same for every hard link to the file."""
    status = os.lstat(source)
    return f"{shared_folder}/{status.st_ino}-{status.st_mtime_ns}-{status.st_size}.{sys.implementation.cache_tag}"


def _try_to_link(existing: str, new: str) -> bool:
    if not os.path.exists(existing):
        return False
    try:
        os.makedirs(os.path.dirname(new), exist_ok=True)
        os.link(existing, new)
    except OSError:
        return False
    return True
