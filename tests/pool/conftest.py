"""The runners that the conformance suite is run on, and the lab that `tests/lab/with-pool` may have started."""

import os
from pathlib import Path

import pytest

from tests.stand_in import make_host

# Read at import: the session's own fixture takes REPROFARM_POOL away.
LAB_ENGINE = os.environ.get("REPROFARM_LAB_ENGINE")
LAB_POOL = os.environ.get("REPROFARM_POOL") if LAB_ENGINE else None
# The machines of every lab, and so of the pools made here.
CARDS = {"amd": ("MI308X", "MI308X"), "hygon": ("K100_AI",)}


class Rig:
    """A desk whose pool holds the runners under test, each named after the engine: `ssh`, `ssh-dcu`."""

    def __init__(self, workspace, engine):
        self.workspace, self.engine = workspace, engine

    def runners(self):
        return [each for each in self.workspace.farm().runners() if each.config.name.startswith(self.engine)]

    def runner(self, vendor=None):
        """The name of the first that has this vendor's cards."""
        names = (each.config.name for each in self.runners() if vendor is None or vendor in _vendors(each))
        return next(names)

    def repro(self, vendor=None, **choices):
        return self.workspace.repro(runner=self.runner(vendor), **choices)


def _vendors(runner):
    return {device.vendor for machine in runner.machines() for device in machine.devices}


@pytest.fixture
def lab_pool(monkeypatch):
    """Makes the lab's pool the desk's, and gives its file."""
    if not LAB_POOL:
        pytest.skip("needs a lab: run it under tests/lab/with-pool")
    monkeypatch.setenv("REPROFARM_POOL", LAB_POOL)
    return Path(LAB_POOL)


@pytest.fixture(
    params=[
        pytest.param("docker", marks=pytest.mark.docker),
        "process",
        pytest.param("lab", marks=pytest.mark.pool, id=LAB_ENGINE or "lab"),
    ]
)
def rig(request, workspace, tmp_path):
    if request.param == "lab":
        request.getfixturevalue("lab_pool")
        return Rig(workspace, LAB_ENGINE)
    rig = Rig(workspace, request.param)
    roots = {f"{rig.engine}-{vendor}": make_host(tmp_path / vendor, *cards) for vendor, cards in CARDS.items()}
    workspace.pool(runners={name: {"engine": rig.engine, "stand_in_root": str(root)} for name, root in roots.items()})
    if rig.engine == "process":
        _require_isolation(rig)
    return rig


def _require_isolation(rig):
    runner, workspace = rig.runners()[0], rig.workspace
    status = runner.status()
    if status.state != "ready":
        pytest.skip(f"the process runner cannot work here: {' '.join(status.notes)}")
    if why_unsupported := runner.why_unsupported(workspace.farm().workspace.scenario(workspace.scenario()).setups[0]):
        pytest.skip(f"the process runner {why_unsupported}")
