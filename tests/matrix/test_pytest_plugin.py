"""`pytest scenarios/`, in a team's own project."""

import subprocess
import sys

import pytest

from tests.temp_workspace import ROOT


def run_pytest(workspace, monkeypatch, *words):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-m", "pytest", "-p", "reprofarm.pytest_plugin", "-v", "-rs", *words]
    return subprocess.run(command, cwd=workspace.root, capture_output=True, text=True, timeout=600)


@pytest.mark.docker
def test_cells_pass_fail_and_skip(workspace, monkeypatch):
    workspace.scenario("int('x')", tags=["lora"], fixes={"useless": {"env": {"A": "1"}}})
    workspace.scenario("int('x')", name="on-cards", title="LoRA on a DCU", hardware={"model": "K100_AI"})
    workspace.scenario("int('x')", name="unrelated")
    workspace.write("scenarios/bad-lora/scenario.yaml", "launch: x\n")
    output = run_pytest(workspace, monkeypatch, "scenarios/", "-k", "lora").stdout
    assert "2 failed, 1 passed, 1 skipped, 1 deselected" in output
    assert "reported/unchanged/CPU PASSED" in output
    assert "expected clean, got reproduced" in output
    assert "no runner has a Hygon K100_AI" in output
    assert "missing key 'title'" in output
    assert "1 failed" in run_pytest(workspace, monkeypatch, "scenarios/on-cards", "--reprofarm-strict").stdout


def test_it_is_inert_in_a_project_without_our_scenarios(workspace, monkeypatch):
    workspace.write("scenarios/login/scenario.yaml", "steps: [click]\n")
    workspace.write("test_theirs.py", "import sys\ndef test_it(): assert 'reprofarm.scenario' not in sys.modules\n")
    output = run_pytest(workspace, monkeypatch)
    assert (output.returncode, "1 passed" in output.stdout, (workspace.root / "results").exists()) == (0, True, False)
