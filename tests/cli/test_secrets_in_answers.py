"""A scenario's secrets reach none of the outputs that describe its runs."""

import os
import subprocess
import sys

import pytest

from tests.temp_workspace import ROOT

SECRETS = ["of the variable", "of-the-flag", "of-the-fix-" + "z" * 40, "of-the-change"]
SCRIPT = "import os, sys\nraise KeyError('refused ' + os.environ['MY_API_KEY'] + ' and ' + sys.argv[2])"


@pytest.mark.docker
@pytest.mark.slow
def test_no_output_shows_a_secret_that_a_failure_repeats(workspace):
    launch, fixes = f"python main.py --api-key {SECRETS[1]}", {"other": {"env": {"MY_API_KEY": SECRETS[2]}}}
    name = workspace.scenario(SCRIPT, launch=launch, env={"MY_API_KEY": SECRETS[0]}, fixes=fixes)
    changed = workspace.cli("repro", name, "--env", f"MY_API_KEY={SECRETS[3]}", "--json")
    assert changed.json["failure"]["message"] == "'refused REDACTED and REDACTED'"
    assert changed.json["change"] == "MY_API_KEY=REDACTED"
    matrix = workspace.cli("matrix", "--junit", "junit.xml")
    runs = workspace.farm().results.ids()
    others = [workspace.cli("diff", runs[0], runs[-1]), workspace.cli("show", name, "--json"), workspace.cli("report")]
    plugin = [sys.executable, "-m", "pytest", "-p", "reprofarm.pytest_plugin", "-k", "not other"]
    tested = subprocess.run(
        plugin, cwd=workspace.root, env={**os.environ, "PYTHONPATH": str(ROOT)}, capture_output=True
    )
    repeating = [(workspace.root / "junit.xml").read_text(), tested.stdout.decode(), others[0].out]
    assert all("refused REDACTED and REDACTED" in text for text in repeating)
    pages = [page.read_text() for page in workspace.root.glob("results/site/**/*.html")]
    outputs = [*repeating, *pages, *(output.out + output.err for output in (changed, matrix, *others))]
    assert [text for text in outputs if "of the variable" in text or "of-the-" in text] == []
