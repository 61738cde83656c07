"""The scenarios of examples/cuda on a real card, in the Python that runs the tests. They skip without one."""

import shutil
import sys
from importlib.util import find_spec

import pytest

from reprofarm.hardware.discovery import discover
from tests.temp_workspace import ROOT

pytestmark = pytest.mark.heavy


@pytest.fixture(autouse=True)
def _examples(workspace):
    if not (any(device.vendor == "nvidia" for device in discover().devices) and find_spec("torch")):
        pytest.skip("needs an NVIDIA GPU, and PyTorch in this environment")
    shutil.copytree(ROOT / "examples/cuda/scenarios", workspace.root / "scenarios", dirs_exist_ok=True)
    workspace.pool(runners={"here": {"engine": "process", "python": sys.executable}})


@pytest.mark.parametrize(
    ("name", "fix"),
    [("index-out-of-range", "in-range"), ("allocation-too-large", "smaller"), ("illegal-access", "filled")],
)
def test_the_mistake_is_reproduced_and_its_fix_is_clean(workspace, name, fix):
    before, after = workspace.repro(name), workspace.repro(name, fix=fix)
    assert (before.verdict, after.verdict) == ("reproduced", "clean"), (before.reason, before.failure, after.reason)
    assert (before.stand_in, before.devices[0].vendor) == (None, "nvidia")


def test_a_fault_that_was_not_expected_is_different(workspace):
    script = (workspace.root / "scenarios/index-out-of-range/embed.py").read_text()
    workspace.scenario(
        script, hardware={"vendor": "nvidia"}, env={"TOKEN": "1000"}, bug={"exception": "OutOfMemoryError"}
    )
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.kind, summary.failure.type) == (
        "different",
        "gpu-fault",
        "Device assertion",
    )
