"""Collects `scenarios/NAME/scenario.yaml` as tests. Every pytest run loads this module, so it imports nothing more."""

import re
from pathlib import Path

import pytest

_OUR_KEY = re.compile(rb"""(?:^|[{,])[\s"']*(?:launch|expect)["']?\s*:""", re.MULTILINE)


def pytest_addoption(parser: pytest.Parser) -> None:
    """Adds the plugin's flags to pytest."""
    group = parser.getgroup("reprofarm")
    group.addoption("--reprofarm-runner", metavar="NAME", help="run scenarios on this runner of the pool only")
    group.addoption("--reprofarm-strict", action="store_true", help="fail blocked and unsettled cells")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Returns a collector for a reprofarm scenario's file, and None for any other file."""
    if file_path.name not in ("scenario.yaml", "scenario.yml") or file_path.parent.parent.name != "scenarios":
        return None
    # Another tool may have a scenario.yaml too. Without its BOM and NULs, UTF-16 reads as ASCII.
    if not _OUR_KEY.search(file_path.read_bytes().replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")):
        return None
    from reprofarm.cli.pytest_items import ScenarioFile  # only now, since it imports the whole farm

    return ScenarioFile.from_parent(parent, path=file_path)
