"""A sample of each format 1 file must always open. Never edit a sample."""

import re
import shutil

import pytest

from reprofarm import BadInput, read_result
from reprofarm.environment.locks.lock import read_lock
from reprofarm.scenario.pool_loading import load_pool
from reprofarm.store.matrices import Matrices
from tests.temp_workspace import ROOT

TESTS = ROOT / "tests"
RUN, MATRIX = "20260101T000000.000Z-old-0000", "20260101T000000.000000Z"
# Where each lies in a workspace, and a fact that it holds.
FILES = {
    "scenarios/old/scenario.yaml": lambda workspace: workspace.farm().workspace.scenario("old").status == "fixed",
    "scenarios/old/reported.lock": lambda workspace: (
        "httpx" in read_lock(workspace.root / "scenarios/old/reported.lock").packages
    ),
    "pool.yaml": lambda workspace: load_pool(workspace.root / "pool.yaml").builder == "desk",
    f"results/{RUN}/result.json": lambda workspace: (
        read_result(workspace.root / "results" / RUN).verdict == "reproduced"
    ),
    f"results/matrices/{MATRIX}.jsonl": lambda workspace: (
        Matrices(workspace.root / "results").last().cells[0].summary.seen == 1
    ),
}


@pytest.fixture
def old(workspace):
    folder = shutil.copytree(TESTS / "scenario/samples/format-1", workspace.root / "scenarios/old")
    shutil.copy(TESTS / "environment/samples/format-1.lock", folder / "reported.lock")
    for name in ("pool.yaml", "fix.diff"):
        shutil.copy(folder / name, workspace.root)
    shutil.copytree(TESTS / "runs/samples/format-1", workspace.root / "results" / RUN)
    workspace.write(f"results/matrices/{MATRIX}.jsonl", (TESTS / "faults/samples/matrix-format-1.jsonl").read_text())
    return workspace


def test_a_workspace_of_format_1_files_passes_its_check(old):
    assert old.cli("check", "--json").json == {"valid": ["old"], "problems": []}


@pytest.mark.parametrize("file", FILES)
def test_format_1_opens_and_a_newer_one_asks_for_an_upgrade(old, file):
    assert FILES[file](old)
    text = (old.root / file).read_text("utf-8")
    # With a key that this version does not know, which must not be what it complains of.
    newer, count = re.subn(r"(?m)^format: 1$", "invented: later\nformat: 2", text)
    newer, more = re.subn(r'"format": ?1\b', '"invented": "later", "format": 2', newer)
    (old.root / file).write_text(newer, "utf-8")
    assert count + more
    with pytest.raises(BadInput, match=r"2 is newer than this reprofarm reads.*upgrade") as refusal:
        FILES[file](old)
    assert refusal.value.file == old.root / file
