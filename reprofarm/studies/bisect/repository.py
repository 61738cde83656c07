"""A git repository, read on the host. None of its code runs here."""

import configparser
import os
import re
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path

from reprofarm.environment.host_settings import HostSettings
from reprofarm.errors import BadInput, Blocked, FarmFault
from reprofarm.scenario.messages import quoted
from reprofarm.scenario.pins import NAME, canonical_name


class Repository:
    def __init__(self, address: str, folder: Path) -> None:
        """Even a local one is cloned: that leaves its hooks and its configuration behind, which can name commands."""
        self._folder = folder
        cloning = _git("clone", "--bare", "--quiet", "--", os.path.expanduser(address), str(folder))
        if cloning.returncode:
            said = HostSettings(index=address if "://" in address else None).redact(cloning.stderr.strip())
            raise BadInput(
                f"--commits: {quoted(address)} cannot be cloned; give a git repository's path or URL\n{said}"
            )

    def commit(self, name: str) -> str | None:
        """The commit that a hash, a tag or a branch stands for."""
        return self._ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self._ask("merge-base", "--is-ancestor", older, newer) is not None

    def history(self, tip: str, since: str | None = None) -> list[str]:
        """Oldest first, along first parents: a merged branch is one step, as its own commits need not even build."""
        bounds = [tip] if since is None else ["--ancestry-path", f"{since}..{tip}"]
        commits = (self._ask("rev-list", "--first-parent", "--reverse", *bounds) or "").split()
        return commits if since is None else [since, *commits]

    def subject(self, commit: str) -> str:
        return self._ask("log", "-1", "--format=%s", commit) or ""

    def package_name(self, commit: str) -> str | None:
        """As the build files state it."""
        pyproject, config, script = (
            self._ask("cat-file", "blob", f"{commit}:{file}") or ""
            for file in ("pyproject.toml", "setup.cfg", "setup.py")
        )
        names = []
        with suppress(tomllib.TOMLDecodeError, AttributeError):
            tables = tomllib.loads(pyproject)
            names += [tables.get("project", {}).get("name"), tables.get("tool", {}).get("poetry", {}).get("name")]
        with suppress(configparser.Error):
            (parser := configparser.RawConfigParser()).read_string(config)
            names.append(parser.get("metadata", "name"))
        names += re.findall(rf"\bsetup\(\s*name\s*=\s*['\"]({NAME})['\"]", script)
        return next((canonical_name(name) for name in names if re.fullmatch(NAME, str(name or ""))), None)

    def export(self, commit: str, package: str, target: Path) -> None:
        """Writes the commit as a source archive. Its PKG-INFO serves build tools that would ask git for a version."""
        info = target.with_name("PKG-INFO")
        info.write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: {self._version(commit)}\n")
        if self._ask("archive", f"--prefix={package}/", f"--add-file={info}", f"--output={target}", commit) is None:
            raise FarmFault(f"git could not export the commit {commit}")

    def _version(self, commit: str) -> str:
        tag = self._ask("describe", "--tags", "--long", "--match=*[0-9]*", commit) or ""
        found = re.fullmatch(r"\D*(\d+(?:\.\d+)*).*-(\d+)-g\w+", tag)
        return "0" if found is None else found[1] if found[2] == "0" else f"{found[1]}.post{found[2]}"

    def _ask(self, *arguments: str) -> str | None:
        answer = _git(f"--git-dir={self._folder}", *arguments)
        return None if answer.returncode else answer.stdout.strip()


def _git(*arguments: str) -> subprocess.CompletedProcess[str]:
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    try:
        return subprocess.run(
            ["git", *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", env=env
        )
    except FileNotFoundError:
        raise Blocked("--commits needs git on this machine's PATH") from None
