"""One case goes through every task. The exit codes, verdicts, JSON keys, stored files and cache keys must stay."""

import hashlib
import json
import re
import zipfile

import pytest
import yaml

from tests.contract.snapshot import assert_kept, leaves, values
from tests.temp_workspace import ROOT

pytestmark = [pytest.mark.docker, pytest.mark.slow]

SCENARIO = """
title: The otter cannot swim
image: python-3.11
pins: [otter==2.0, river==1.0]
env: {DEPTH: "3"}
launch: python main.py
artifacts: [out.txt]
expect:
  bug: {exception: ValueError, message: too deep}
fixes:
  upgrade: {pins: [otter==3.0]}
  patched: {patch: fix.diff}
"""
SCRIPT = "import otter\nopen('out.txt', 'w').write('wet')\notter.swim()\nprint('swam')\n"
BROKEN = "def swim():\n    raise ValueError('too deep')\n"
WORKING = "def swim():\n    pass\n"
PATCH = (
    "--- a/otter/__init__.py\n+++ b/otter/__init__.py\n"
    "@@ -1,2 +1,2 @@\n def swim():\n-    raise ValueError('too deep')\n+    pass\n"
)
SWITCHES = "switches: {shallow: {about: Less water, env: {DEPTH: '1'}, source: 'https://example.org'}}\n"
REPORT = ROOT / "tests/intake/reports/vllm-template-with-environment-dump.txt"

COMMANDS = [
    "check",
    "list",
    "show otter",
    "runners",
    "lock otter",
    "build otter",
    "repro otter --repeat 2",
    "repro otter --fix upgrade",
    "repro otter --hardware MI300X",
    "repro nothing",
    "verify otter",
    "verify otter --env DEPTH=1",
    "bisect otter --package otter",
    "minimize otter --good works.txt",
    "sweep otter --select shallow",
    "matrix --junit matrix.xml",
    "matrix --changed",
    "judge otter --log crash.log",
    "report",
    "export otter --out upstream",
    "gc --preview",
    "capture report.txt",
    "init another",
    "completion bash",
]
# What these hold differs from one machine, or one run, to the next. Only the key itself is a fact.
VARYING = re.compile(r"\.(packages|removed|devices|drivers|notes|warnings|nodes)(?=[.\[])")
# `gc` lists these stores only if something else has filled them.
OCCASIONAL_STORES = {f'gc --preview: .stores[].kind = "{kind}"' for kind in ("caches", "models", "venvs")}
# These are the same everywhere. The digests among them name caches, and decide what may be reused.
FIXED = re.compile(
    r"\.(verdict|expected|status|format|culprits\[\]|fingerprint|type|kind|first_bad|last_good|last_bad|first_good)$"
    r"|\.inputs\.(setup|change|files|image|recipe)$"
)


def write_wheel(folder, name, version, code=""):
    """Writes a wheel that has the same bytes every time."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)


@pytest.fixture
def case(workspace, index):
    for version, code in {"1.0": WORKING, "2.0": BROKEN, "3.0": WORKING}.items():
        write_wheel(workspace.root / "wheels", "otter", version, code)
    write_wheel(workspace.root / "wheels", "river", "1.0")
    workspace.write("scenarios/otter/scenario.yaml", SCENARIO)
    workspace.write("scenarios/otter/main.py", SCRIPT)
    (workspace.root / "scenarios/otter/fix.diff").write_text(PATCH)
    workspace.write("pool.yaml", "runners: {local: {}}\nwheels: [wheels]\n")
    workspace.write("switches.yaml", SWITCHES)
    workspace.write("works.txt", "otter==1.0\nriver==1.0\n")
    workspace.write("crash.log", "Traceback (most recent call last):\n  File 'a.py', line 1\nValueError: too deep\n")
    (workspace.root / "report.txt").write_bytes(REPORT.read_bytes())
    return workspace


def facts_of(content, label):
    """Returns each key of parsed JSON, and the values that are the same everywhere."""
    facts = set()
    for path, value in leaves(content, label):
        if varying := VARYING.search(path):
            facts.add(path[: varying.end()])
        elif FIXED.search(path):
            facts |= values(value, path)
        else:
            facts.add(path.removesuffix("[]"))
    return facts


def stored_facts(root):
    facts = set()
    for file in (root / "results").glob("*/result.json"):
        facts |= facts_of(json.loads(file.read_text()), "result")
        facts |= {f"result holds {entry.name}" for entry in file.parent.iterdir()}
    for kind in ("bisections", "verifications"):
        for file in (root / "results" / kind).rglob("*.json"):
            facts |= facts_of(json.loads(file.read_text()), kind)
    for file in (root / "results/matrices").glob("*.jsonl"):
        for line in file.read_text().splitlines():
            facts |= facts_of(json.loads(line), "journal")
    lock = yaml.safe_load((root / "scenarios/otter/reported.lock").read_text())
    facts |= values({key: lock[key] for key in ("format", "inputs", "basis")}, "lock")
    return facts | values(lock["packages"]["otter"], "lock.otter")


def test_each_task_keeps_its_answer_and_what_it_stores(case):
    facts = set()
    for command in COMMANDS:
        output = case.cli(*command.split(), "--json")
        facts.add(f"{command}: exit {output.code}")
        facts |= facts_of(output.json, f"{command}: ")
    runs = case.farm().results.ids()
    facts |= facts_of(case.cli("diff", runs[0], runs[2], "--json").json, "diff: ")
    facts |= facts_of(case.cli("doctor", "--json").json, "doctor: ")
    assert_kept("answers", facts - OCCASIONAL_STORES)
    assert_kept("stored", stored_facts(case.root))


def test_a_layer_keeps_its_name_so_that_no_image_is_built_again(case, engine):
    """A layer's name depends on its parent's id, which differs between machines. So the formula is what is kept."""

    def name_for(parent, content):
        text = json.dumps([parent, content], separators=(",", ":"))
        return "reprofarm/env:" + hashlib.sha256(text.encode()).hexdigest()[:20]

    def built(*flags):
        image = engine.inspect(case.cli("build", "otter", *flags, "--json").json["image"])
        return image, image["Config"]["Labels"]

    packages, labels = built()
    locked = yaml.safe_load((case.root / "scenarios/otter/reported.lock").read_text())["packages"]
    installed = {name: locked[name] for name in ("otter", "river")}
    assert name_for(labels["reprofarm.root"], ["packages", installed, []]) in packages["RepoTags"]

    patched, _ = built("--fix", "patched")
    lines = [[" ", "def swim():\n"], ["-", "    raise ValueError('too deep')\n"], ["+", "    pass\n"]]
    hunk = {"lines": lines, "start": 0, "title": "@@ -1,2 +1,2 @@"}
    file = "otter/__init__.py"
    diff = {"how": "edit", "hunks": [hunk], "is_binary": False, "is_executable": False, "new": file, "old": file}
    assert name_for(packages["Id"], ["patch", [diff]]) in patched["RepoTags"]
