"""A scenario's secrets reach none of the outputs that tell of its runs."""

import os
import subprocess
import sys

import pytest

from tests.desk import ROOT

SECRETS = ["of the variable", "of-the-flag", "of-the-fix-" + "z" * 40, "of-the-change"]
SCRIPT = "import os, sys\nraise KeyError('refused ' + os.environ['MY_API_KEY'] + ' and ' + sys.argv[2])"


@pytest.mark.docker
@pytest.mark.slow
def test_no_output_shows_a_secret_that_a_failure_repeats(desk):
    launch, fixes = f"python main.py --api-key {SECRETS[1]}", {"other": {"env": {"MY_API_KEY": SECRETS[2]}}}
    name = desk.scenario(SCRIPT, launch=launch, env={"MY_API_KEY": SECRETS[0]}, fixes=fixes)
    changed = desk.cli("repro", name, "--env", f"MY_API_KEY={SECRETS[3]}", "--json")
    assert changed.json["failure"]["message"] == "'refused REDACTED and REDACTED'"
    assert changed.json["change"] == "MY_API_KEY=REDACTED"
    matrix = desk.cli("matrix", "--junit", "junit.xml")
    runs = desk.farm().results.ids()
    others = [desk.cli("diff", runs[0], runs[-1]), desk.cli("show", name, "--json"), desk.cli("report")]
    plugin = [sys.executable, "-m", "pytest", "-p", "reprofarm.pytest_plugin", "-k", "not other"]
    tested = subprocess.run(plugin, cwd=desk.root, env={**os.environ, "PYTHONPATH": str(ROOT)}, capture_output=True)
    told = [(desk.root / "junit.xml").read_text(), tested.stdout.decode(), others[0].out]
    assert all("refused REDACTED and REDACTED" in text for text in told)
    pages = [page.read_text() for page in desk.root.glob("results/site/**/*.html")]
    outputs = [*told, *pages, *(said.out + said.err for said in (changed, matrix, *others))]
    assert [text for text in outputs if "of the variable" in text or "of-the-" in text] == []
