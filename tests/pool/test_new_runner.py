"""A new runner takes one module, `example_runner.py`, and one entry in ENGINES. Devices are stand-ins."""

import subprocess
import sys

import pytest

from reprofarm.errors import BadInput
from reprofarm.scenario.pool_engines import ENGINES, EngineEntry
from reprofarm.scenario.readers import scalar
from reprofarm.value import Value
from tests.stand_in import make_host
from tests.temp_workspace import ROOT, Output

RUNNER_CLASS = "tests.pool.example_runner:ExampleRunner"
ADD_THE_ENTRY_AND_RUN_A_TASK = f"""
import runpy, sys
from reprofarm.scenario.pool_engines import ENGINES, EngineEntry
ENGINES["example"] = EngineEntry("{RUNNER_CLASS}")
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class ExampleSettings(Value, frozen=True):
    colour: str = "red"


def task(*words):
    command = [sys.executable, "-c", ADD_THE_ENTRY_AND_RUN_A_TASK, ROOT / "tasks.py", *words, "--json"]
    done = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    return Output(done.returncode, done.stdout, done.stderr)


@pytest.fixture
def example_pool(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    monkeypatch.setenv("REPROFARM_CACHE", str(tmp_path / "cache"))
    root = make_host(tmp_path / "host", "MI308X")
    workspace.pool(runners={"mine": {"engine": "example", "stand_in_root": str(root)}})
    workspace.scenario("int('x')", hardware={"model": "MI308X"})


def test_repro_runs_on_a_leased_card(workspace, example_pool):
    output = task("repro", workspace.name)
    assert output.code == 0, output
    summary = output.json
    assert (summary["verdict"], summary["runner"], summary["driver"]) == ("reproduced", "mine", "6.14.14")
    assert [device["model"] for device in summary["devices"]] == ["MI308X"]


@pytest.mark.slow
def test_the_other_tasks_know_nothing_of_its_class(workspace, example_pool, index):
    (status,) = task("runners").json["runners"]
    assert (status["engine"], status["state"], len(status["devices"])) == ("example", "ready", 1)

    doctor = task("doctor")
    checks = {check["check"]: check["state"] for check in doctor.json["checks"] if check["runner"] == "mine"}
    assert checks == {"engine": "ok", "devices": "ok", "driver": "ok"}

    matrix = task("matrix")
    assert [(cell["runner"], cell["outcome"]) for cell in matrix.json["cells"]] == [("mine", "as-expected")]

    gc = task("gc", "--preview")
    assert (gc.code, gc.json["problems"]) == (0, [])

    shell = task("shell", workspace.name)
    assert shell.code == 3
    assert "'mine' is a example runner" in shell.out + shell.err


def test_its_own_keys_are_read_and_are_refused_for_other_engines(workspace, monkeypatch):
    entry = EngineEntry(RUNNER_CLASS, ExampleSettings, lambda folder: {"colour": scalar(str)})
    monkeypatch.setitem(ENGINES, "example", entry)
    workspace.pool(runners={"plain": {"engine": "example"}, "blue": {"engine": "example", "colour": "blue"}})
    colours = [runner.config.settings_as(ExampleSettings).colour for runner in workspace.farm().runners()]
    assert colours == ["red", "blue"]

    workspace.pool(runners={"local": {"colour": "blue"}})
    with pytest.raises(BadInput, match="is for example runners only"):
        workspace.farm().runners()
