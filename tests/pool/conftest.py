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


class RunnersUnderTest:
    """The runners under test in a workspace's pool. Each is named after the engine: `ssh`, `ssh-dcu`."""

    def __init__(self, workspace, engine):
        self.workspace = workspace
        self.engine = engine

    def runners(self):
        return [runner for runner in self.workspace.farm().runners() if runner.config.name.startswith(self.engine)]

    def runner(self, vendor=None):
        """Returns the name of the first runner that has this vendor's cards."""
        names = (runner.config.name for runner in self.runners() if vendor is None or vendor in _vendors(runner))
        return next(names)

    def repro(self, vendor=None, **choices):
        return self.workspace.repro(runner=self.runner(vendor), **choices)


def _vendors(runner):
    return {device.vendor for machine in runner.machines() for device in machine.devices}


@pytest.fixture
def lab_pool(monkeypatch):
    """Makes the workspace use the lab's pool, and returns its file."""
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
def backend(request, workspace, tmp_path):
    if request.param == "lab":
        request.getfixturevalue("lab_pool")
        return RunnersUnderTest(workspace, LAB_ENGINE)
    backend = RunnersUnderTest(workspace, request.param)
    roots = {f"{backend.engine}-{vendor}": make_host(tmp_path / vendor, *cards) for vendor, cards in CARDS.items()}
    workspace.pool(
        runners={name: {"engine": backend.engine, "stand_in_root": str(root)} for name, root in roots.items()}
    )
    if backend.engine == "process":
        _require_isolation(backend)
    return backend


def _require_isolation(backend):
    runner = backend.runners()[0]
    workspace = backend.workspace
    status = runner.status()
    if status.state != "ready":
        pytest.skip(f"the process runner cannot work here: {' '.join(status.notes)}")
    scenario = workspace.farm().workspace.scenario(workspace.scenario())
    reason = runner.why_unsupported(scenario.setups[0])
    if reason:
        pytest.skip(f"the process runner {reason}")
