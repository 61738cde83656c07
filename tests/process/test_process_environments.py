"""Locks, changes, patches and build steps without an image; and existing environments."""

import gc
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from reprofarm.environment.venvs.layers import VenvLayer, trim_venvs, trim_wheel_caches
from reprofarm.scenario.schema import Change
from tests.package_index import PASSWORD, save_wheel
from tests.temp_workspace import log_of

PATCH = "--- a/otter/__init__.py\n+++ b/otter/__init__.py\n@@ -1 +1 @@\n-VERSION = '1.0'\n+VERSION = 'patched'\n"
VERSIONS = "import otter, fish\nprint(otter.VERSION, fish.VERSION)"
BOTH = ["full", pytest.param("none", marks=pytest.mark.slow)]


@pytest.fixture
def otters(index):
    index.add("otter", "1.0", requires=["fish"])
    index.add("otter", "2.0", requires=["fish"], day="2024-03-01")
    index.add("fish", "1.0")
    index.add("fish", "2.0", day="2024-06-01")
    return index


def write(workspace, script=VERSIONS, **keys):
    # The salt keeps the remembered locks of other tests, which have the same pins, away.
    files = {"snapshot.txt": f"salt-{workspace.salt}==1\n"}
    workspace.scenario(script, pins=["otter==1.0"], as_of="2024-02-01", snapshot="snapshot.txt", files=files, **keys)


def output(summary):
    assert summary.verdict == "clean", (summary.reason, summary.log and log_of(summary))
    return log_of(summary).strip()


@pytest.mark.parametrize("isolation", BOTH)
def test_a_lock_is_built_once_and_changes_leave_it_alone(workspace, here, otters, isolation):
    here(isolation=isolation)
    write(workspace)
    assert output(workspace.repro()) == "1.0 1.0"
    lock = (workspace.folder / "reported.lock").read_text()
    assert output(workspace.repro(pins=["otter==2.0"])) == "2.0 1.0"
    assert output(workspace.repro(patch=str(workspace.write("fix.diff", PATCH)))) == "patched 1.0"
    otters.is_down = True
    again = workspace.repro()
    assert (output(again), workspace.result(again).environment.built) == ("1.0 1.0", False)
    assert (workspace.folder / "reported.lock").read_text() == lock
    assert PASSWORD not in lock


@pytest.mark.slow
def test_a_lock_of_another_platform_is_followed_and_not_rewritten(workspace, here, otters):
    workspace.scenario(VERSIONS, pins=["otter==1.0"])
    farm = workspace.farm()
    scenario = farm.workspace.scenario(workspace.name)
    basis = farm.runners()[0].builder.lock(scenario, scenario.setups[0]).basis
    packages = "{otter: {version: '1.0'}, fish: {version: '1.0'}}"
    foreign = f"format: 1\ninputs: elsewhere\nbasis: '{basis}'\npackages: {packages}\n"
    (workspace.folder / "reported.lock").write_text(foreign)
    assert output(workspace.repro()) == "1.0 1.0"
    assert (workspace.folder / "reported.lock").read_text() == foreign


@pytest.mark.parametrize("isolation", BOTH)
def test_build_steps_change_only_their_own_copy(workspace, here, otters, isolation):
    here(isolation=isolation)
    step = """echo "VERSION = 'built'" >> "$(python -c 'import otter; print(otter.__file__)')"; echo made > left"""
    write(workspace, f"{VERSIONS}\nprint(open('left').read())", build=[step])
    assert output(workspace.repro()) == "built 1.0\nmade"
    write(workspace)
    assert output(workspace.repro()) == "1.0 1.0"


def test_a_build_step_is_isolated_as_a_run_is(workspace, here, index):
    private, port = workspace.write("private", "hidden"), index.server_port
    steps = [
        f"test ! -e '{private}' && test ! -w /usr",
        f"""python -c 'import socket; socket.create_connection(("127.0.0.1", {port}))'""",
    ]
    workspace.scenario(build=steps)
    summary = workspace.repro()
    assert summary.verdict == "blocked"
    assert "ConnectionRefusedError" in summary.reason and "`grants` has `network`" in summary.reason
    here(grants=["network"])
    assert workspace.repro().verdict == "clean"


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["full", "none"])
def test_vendor_builds_come_from_the_pools_wheels(workspace, here, index, isolation):
    save_wheel(workspace.root / "wheels", "otter", "1.0+das.1", requires=["fish"])
    save_wheel(workspace.root / "wheels", "fish", "3.0")
    here({"wheels": ["wheels"]}, isolation=isolation)
    workspace.scenario(
        VERSIONS, pins=["otter==1.0+das.1"], snapshot="list", files={"list": f"salt-{workspace.salt}==1\n"}
    )
    assert output(workspace.repro()) == "1.0+das.1 3.0"
    assert not index.was_asked_for("otter")


@pytest.mark.slow
def test_only_environments_that_nobody_holds_are_removed(workspace, here, otters, tmp_path, monkeypatch):
    monkeypatch.setenv("REPROFARM_CACHE", str(tmp_path / "cache"))
    write(workspace)
    farm = workspace.farm()
    scenario, builder = farm.workspace.scenario(workspace.name), farm.runners()[0].builder
    kept, passing = (builder.build(scenario, scenario.setups[0], c) for c in (None, Change(pins=("otter==2.0",))))
    builder.discard(passing)
    assert (trim_venvs(0, preview=False).removed, VenvLayer.named(passing.image).is_complete) == ((), False)
    assert trim_wheel_caches(0, preview=False).freed > 0
    assert output(workspace.repro()) == "1.0 1.0"
    del farm, builder
    gc.collect()
    assert kept.image in trim_venvs(0, preview=True).removed and VenvLayer.named(kept.image).is_complete
    stores = {store["kind"]: store for store in workspace.cli("gc", "--images", "0", "--json").json["stores"]}
    assert kept.image in stores["venvs"]["removed"] and not VenvLayer.named(kept.image).folder.exists()


def test_lock_and_build_need_no_engine(workspace, here, otters):
    write(workspace)
    assert workspace.cli("lock", workspace.name, "--json").json["packages"]["otter"] == "1.0"
    assert workspace.cli("build", workspace.name, "--json").json["packages"]["otter"] == "1.0"
    assert not workspace.repro().built


@pytest.fixture
def checkout(workspace):
    """An environment with an editable install, as pip leaves one."""
    module, venv = workspace.write("checkout/otter.py", "VERSION = 'mine'\n"), workspace.root / "venv"
    subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", sys.executable, venv], check=True)
    site = next(venv.glob("lib/*/site-packages")).relative_to(workspace.root)
    workspace.write(site / "otter.pth", f"{module.parent}\n")
    workspace.write(site / "otter-3.0.dist-info/METADATA", "Name: otter\nVersion: 3.0\n")
    return module


def test_an_existing_environment_is_used_as_it_is(workspace, here, checkout):
    here(python="venv", env={"MODE": "dev"})
    script = "import os, otter\nprint(otter.VERSION, os.environ['MODE'], os.access(otter.__file__, os.W_OK))"
    workspace.scenario(script, image="rocm-7.0.0", pins=["otter==1.0"])
    first = workspace.repro()
    assert output(first) == "mine dev False"
    assert any("it has 3.0 for otter==1.0" in warning for warning in first.warnings)
    checkout.write_text("VERSION = 'edited'\n")
    assert output(workspace.repro()) == "edited dev False"
    assert not list(Path(workspace.folder).glob("*.lock"))
    refused = workspace.repro(pins=["otter==2.0"])
    assert (refused.verdict, "cannot apply a change of `pins`" in refused.reason) == ("blocked", True)


@pytest.mark.parametrize(("python", "cause"), [("absent", "cannot be run"), ("/bin/true", "does not answer as")])
def test_a_python_that_does_not_work_is_named(workspace, here, python, cause):
    here(python=python)
    workspace.scenario()
    summary = workspace.repro()
    assert (summary.verdict, cause in summary.reason) == ("blocked", True), summary.reason
