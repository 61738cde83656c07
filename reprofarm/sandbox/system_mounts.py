"""Chooses what a confined command sees of this machine: its software, and none of its users' files or secrets."""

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
_SETTINGS_WITH_PASSWORDS = (
    *("pip.conf", "xdg/pip", "uv", "conda", "apt", "yum.conf", "yum.repos.d", "dnf", "npmrc", "gitconfig"),
    *("environment", "profile.d", "default", "systemd", "docker", "kubernetes", "slurm", "jupyter"),
)
_NEVER_SHOWN_WHOLE = ("/tmp", "/var", "/root", "/run", "/dev", "/proc", "/sys")


class MountEntry(NamedTuple):
    """One step in filling the sandbox's root. `target` is the path inside."""

    kind: Literal["read", "write", "hide", "link", "text"]
    target: str
    source: str = ""  # a real path on the host, a link's content, or a file's text


def is_too_wide(path: str) -> bool:
    """Returns whether showing a folder would show a home folder, or cover a place that the run needs for itself."""
    real = os.path.realpath(path)
    if real in SYSTEM:
        return False
    return real in _NEVER_SHOWN_WHOLE or any(_is_within(home, [real]) for home in _homes())


def system_entries(private: Sequence[str]) -> list[MountEntry]:
    """Returns the entries that show the system's folders, and hide the secrets and `private` folders in them."""
    folders = []
    links = []
    for path in filter(os.path.exists, SYSTEM):
        real = os.path.realpath(path)
        if os.path.islink(path) and _is_within(real, SYSTEM):
            links.append(MountEntry("link", path, os.readlink(path)))
        else:
            folders.append(MountEntry("read", path, real))
    hidden = [MountEntry("hide", path) for path in (*_secrets_in_etc(), *_private_system_folders(private))]
    return [*folders, *links, *hidden]


def software_entries(paths: Iterable[str], private: Sequence[str]) -> list[MountEntry]:
    """Returns the entries that show each path under its own name and its real one, unless it is visible already."""
    hidden = _private_system_folders(private)
    names: set[str] = set()
    for path in paths:
        names.update((path, os.path.realpath(path)))
    shown: list[str] = []
    for path in sorted(names):
        is_visible_in_system = _is_within(path, SYSTEM) and not _is_within(path, hidden)
        if not is_visible_in_system and not _is_within(path, shown) and os.path.exists(path):
            shown.append(path)
    return [_software_entry(path) for path in shown]


def network_entries(network: Network) -> list[MountEntry]:
    """Returns the sandbox's /etc/hosts and /etc/resolv.conf."""
    if network == "open":
        hosts = f"{_text_of('/etc/hosts')}\n127.0.0.1 {HOSTNAME}\n"
        resolver = _text_of("/etc/resolv.conf")
    else:
        own_address = ADDRESS if network == "isolated" else "127.0.0.1"
        hosts = f"127.0.0.1 localhost\n::1 localhost\n{own_address} {HOSTNAME}\n"
        resolver = "nameserver 127.0.0.1\n"  # so that a lookup fails at once
    return [MountEntry("text", "/etc/hosts", hosts), MountEntry("text", "/etc/resolv.conf", resolver)]


def _software_entry(path: str) -> MountEntry:
    """Returns the entry for one path. A link to a file stays a link, as an interpreter follows it to its library."""
    if os.path.islink(path) and os.path.isfile(path):
        return MountEntry("link", path, os.path.realpath(path))
    return MountEntry("read", path, os.path.realpath(path))


def _homes() -> set[str]:
    """Returns the user's home folder by $HOME and by the user database, which may differ."""
    homes = {os.path.expanduser("~")}
    with suppress(KeyError):  # a pod may run under a user id that has no entry
        homes.add(pwd.getpwuid(os.getuid()).pw_dir)
    return {os.path.realpath(home) for home in homes}


def _is_within(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def _text_of(path: str) -> str:
    try:
        with open(path, encoding="ascii", errors="ignore") as file:
            return file.read()
    except OSError:
        return ""


def _private_system_folders(private: Sequence[str]) -> list[str]:
    """Returns the home folders and `private` folders that lie inside a system folder, and so must be hidden."""
    folders = {*_homes(), *map(os.path.realpath, private)}
    return sorted(folder for folder in folders if _is_within(folder, SYSTEM) and folder not in SYSTEM)


@cache
def _secrets_in_etc() -> list[str]:
    settings = [f"/etc/{name}" for name in _SETTINGS_WITH_PASSWORDS]
    readable_settings = [path for path in settings if os.access(path, os.R_OK)]
    return [*readable_settings, *_closed_to_others("/etc")]


def _closed_to_others(folder: str) -> Iterator[str]:
    """Yields what this user can read and others cannot. Root without capabilities can still read /etc/shadow."""
    for entry in os.scandir(folder):
        if entry.is_symlink():
            continue
        needed_access = os.R_OK
        if entry.is_dir():
            needed_access |= os.X_OK
        if not os.access(entry.path, needed_access):
            continue
        if not entry.stat().st_mode & stat.S_IROTH:
            yield entry.path
        elif entry.is_dir():
            yield from _closed_to_others(entry.path)
