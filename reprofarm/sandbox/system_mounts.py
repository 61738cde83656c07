"""What a confined command sees of this machine: its software, and none of its users' files or secrets."""

import os
import pwd
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Literal, NamedTuple

from reprofarm.agent.isolated_interface import ADDRESS
from reprofarm.isolation import HOSTNAME
from reprofarm.scenario.schema import Network

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store")
# Anyone may read these, but they hold the passwords of indexes, mirrors and proxies.
_SETTINGS = (
    *("pip.conf", "xdg/pip", "uv", "conda", "apt", "yum.conf", "yum.repos.d", "dnf", "npmrc", "gitconfig"),
    *("environment", "profile.d", "default", "systemd", "docker", "kubernetes", "slurm", "jupyter"),
)
_NEVER_WHOLE = ("/tmp", "/var", "/root", "/run", "/dev", "/proc", "/sys")


class Entry(NamedTuple):
    kind: Literal["read", "write", "hide", "link", "text"]
    target: str
    source: str = ""  # a real path on the host, a link's content, or a file's text


def homes() -> set[str]:
    """By the variable and by the user database, which may differ."""
    found = {os.path.expanduser("~")}
    with suppress(KeyError):  # a pod may run under any number
        found.add(pwd.getpwuid(os.getuid()).pw_dir)
    return {os.path.realpath(home) for home in found}


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def is_too_wide(path: str) -> bool:
    """Whether showing it would show a home folder, or cover a place that the run needs for itself."""
    real = os.path.realpath(path)
    return real not in SYSTEM and (real in _NEVER_WHOLE or any(is_within(home, [real]) for home in homes()))


def system_entries(private: Sequence[str]) -> list[Entry]:
    """`private` are the folders to hide if they lie among the system's."""
    present = [path for path in SYSTEM if os.path.exists(path)]
    links = [path for path in present if os.path.islink(path) and is_within(os.path.realpath(path), SYSTEM)]
    return [
        *(Entry("read", path, os.path.realpath(path)) for path in present if path not in links),
        *(Entry("link", path, os.readlink(path)) for path in links),
        *(Entry("hide", path) for path in (*_secrets(), *_among_the_systems(private))),
    ]


def software_entries(paths: Iterable[str], private: Sequence[str]) -> list[Entry]:
    """Each under its own name and its real one, unless it shows already."""
    hidden = _among_the_systems(private)
    shown: list[str] = []
    for path in sorted({name for given in paths for name in (given, os.path.realpath(given))}):
        shows = is_within(path, shown) or (is_within(path, SYSTEM) and not is_within(path, hidden))
        if not shows and os.path.exists(path):
            shown.append(path)
    return [_software_entry(path) for path in shown]


def _software_entry(path: str) -> Entry:
    """An interpreter finds its library by following its links, so they stay links."""
    return Entry("link" if os.path.islink(path) and os.path.isfile(path) else "read", path, os.path.realpath(path))


def network_entries(network: Network) -> list[Entry]:
    if network == "open":
        hosts = f"{_text_of('/etc/hosts')}\n127.0.0.1 {HOSTNAME}\n"
        names = _text_of("/etc/resolv.conf")
    else:
        hosts = f"127.0.0.1 localhost\n::1 localhost\n{ADDRESS if network == 'isolated' else '127.0.0.1'} {HOSTNAME}\n"
        names = "nameserver 127.0.0.1\n"  # so that a lookup fails at once
    return [Entry("text", "/etc/hosts", hosts), Entry("text", "/etc/resolv.conf", names)]


def _text_of(path: str) -> str:
    try:
        with open(path, encoding="ascii", errors="ignore") as file:
            return file.read()
    except OSError:
        return ""


def _among_the_systems(private: Sequence[str]) -> list[str]:
    folders = {*homes(), *map(os.path.realpath, private)}
    return sorted(folder for folder in folders if is_within(folder, SYSTEM) and folder not in SYSTEM)


@cache
def _secrets() -> list[str]:
    named = [path for name in _SETTINGS if os.access(path := f"/etc/{name}", os.R_OK)]
    return [*named, *_closed_to_others("/etc")]


def _closed_to_others(folder: str) -> Iterator[str]:
    """Root without capabilities still reads root's files, such as /etc/shadow."""
    for entry in os.scandir(folder):
        if entry.is_symlink() or not os.access(entry.path, os.R_OK | os.X_OK * entry.is_dir()):
            continue
        if not entry.stat().st_mode & stat.S_IROTH:
            yield entry.path
        elif entry.is_dir():
            yield from _closed_to_others(entry.path)
