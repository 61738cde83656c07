"""Checks a setup's `apt` needs against this machine, where the farm installs nothing."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from reprofarm.sandbox.launcher import SYSTEM_PATH
from reprofarm.scenario.values import apt_alternatives


def missing_packages(needs: Sequence[str]) -> list[str]:
    """The first choice of each need that nothing here meets."""
    choices = [apt_alternatives(need) for need in needs]
    return [packages[0] for packages in choices if not any(map(_is_installed, packages))]


def _is_installed(package: str) -> bool:
    name, _, version = package.partition("=")
    name = name.partition(":")[0]
    if installed := _installed():
        return name in installed and fnmatchcase(installed[name], version or "*")
    return not version and bool(shutil.which(name, path=SYSTEM_PATH))  # not Debian: only a program can be told


@cache
def _installed() -> dict[str, str]:
    """Name -> version. What a package only provides has none."""
    if not (query := shutil.which("dpkg-query", path=SYSTEM_PATH)):
        return {}
    command = [query, "--show", "--showformat=${db:Status-Status}\t${Package}\t${Version}\t${Provides}\n"]
    said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout.decode(errors="replace")
    rows = [line.split("\t") for line in said.splitlines() if line.startswith("installed\t")]
    provided = {name: "" for row in rows for name in re.findall(r"(?:^|, )([^\s,]+)", row[3])}
    return provided | {name: version for _, name, version, _ in rows}
