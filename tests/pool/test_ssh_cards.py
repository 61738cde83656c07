"""One card and several farms, and the card checks, on a host whose files no farm sees."""

import json
import shutil
import subprocess
import sys

import pytest

from reprofarm.hardware.discovery import discover
from tests.lab.hosts import STAND_IN_ROOT, Lab
from tests.lab.ssh_pool import OTHER_USER
from tests.pool.endless_run import write_endless_scenario
from tests.pool.ssh_lab import ONE_DCU, ONLY_IN_THE_LAB, holding_a_run, read_until, started, use_host
from tests.stand_in import StandInCard, make_host
from tests.temp_workspace import ROOT, TempWorkspace, finish, log_of

pytestmark = ONLY_IN_THE_LAB

FAULT = "Memory access fault by GPU node-1 (Agent handle: 0x55d0) on address 0x7f00. Reason: Unknown."
LOCAL_FARM = f"""
import os, sys
from pathlib import Path
from reprofarm.hardware.discovery import discover
from reprofarm.hardware.leases import lease
from reprofarm.scenario.schema import Hardware
os.chroot(sys.argv[1])  # after the imports: the host cannot see a checkout under /tmp or /home
with lease(discover(Path("{STAND_IN_ROOT}")), Hardware(), on_wait=print):
    print("holding", flush=True)
    input()
"""


@pytest.fixture
def set_sensor():
    """Of the first MI308X."""
    sensors = Lab.current().host("amd-1").path(STAND_IN_ROOT) / "sys/class/drm"
    (sensors / "renderD128/device").mkdir(parents=True)
    yield lambda name, value: (sensors / "renderD128/device" / name).write_text(f"{value}\n")
    shutil.rmtree(sensors)


def test_two_users_with_nothing_in_common_take_turns_on_one_card(workspace, tmp_path, monkeypatch):
    use_host(workspace, "dcu-1")
    write_endless_scenario(workspace, **ONE_DCU)
    other = TempWorkspace(tmp_path / "other")
    use_host(other, "dcu-1", OTHER_USER)
    other.scenario(**ONE_DCU)
    with holding_a_run(workspace) as first:
        monkeypatch.setenv("REPROFARM_WORKSPACE", str(other.root))
        monkeypatch.setenv("REPROFARM_CACHE", str(tmp_path / "other-cache"))
        monkeypatch.setenv("REPROFARM_LEASE_DIR", str(tmp_path / "other-leases"))
        with started(other, "repro", other.name, "--runner", "far", "--json") as second:
            read_until(second, "which other runs are using")
            assert (first.poll(), other.logs_under_way()) == (None, "")
            first.kill()
            assert json.loads(second.stdout.read())["verdict"] == "clean"


def test_a_farm_on_the_host_itself_shares_the_leases(workspace):
    use_host(workspace, "dcu-1")
    workspace.scenario(**ONE_DCU)
    command = [sys.executable, "-c", LOCAL_FARM, f"/proc/{Lab.current().host('dcu-1').pid}/root"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={"PYTHONPATH": str(ROOT)}, text=True, **pipes) as local:
        assert local.stdout.readline() == "holding\n"
        with started(workspace, "repro", workspace.name, "--runner", "far", "--json") as remote:
            read_until(remote, "which other runs are using")
            local.communicate("\n")
            assert finish(remote).json["verdict"] == "clean"


def test_a_busy_card_is_skipped_shown_and_waited_for_only_so_long(workspace, set_sensor):
    use_host(workspace, "amd-1", busy_wait=1)
    set_sensor("mem_info_vram_used", 150 * 2**30)
    workspace.scenario(hardware={"model": "MI308X"}, network="none")
    assert [device.render for device in workspace.repro().devices] == ["/dev/dri/renderD129"]
    assert "renderD128 is busy: 150.0 GiB" in workspace.cli("runners", "--json").json["runners"][0]["notes"][0]
    workspace.scenario(hardware={"model": "MI308X", "count": 2}, network="none")
    refused = workspace.repro()
    assert refused.verdict == "error" and "renderD128 is busy" in refused.reason


def test_one_users_gpu_fault_has_the_card_checked_for_the_next(workspace, set_sensor):
    use_host(workspace, "amd-1")
    workspace.scenario(f"print({FAULT!r})", hardware={"model": "MI308X"}, network="none")
    assert workspace.repro().verdict == "different"
    use_host(workspace, "amd-1", OTHER_USER)
    workspace.scenario(hardware={"model": "MI308X"}, network="none")
    set_sensor("gpu_busy_percent", 100)
    assert [device.render for device in workspace.repro().devices] == ["/dev/dri/renderD129"]
    assert "renderD128 is unhealthy" in workspace.farm().runners("far")[0].status().notes[0]
    set_sensor("gpu_busy_percent", 0)
    assert [device.render for device in workspace.repro().devices] == ["/dev/dri/renderD128"]


def test_groups_libraries_and_assets_are_the_hosts(workspace):
    Lab.current().host("dcu-1").path(f"/home/{workspace.salt}").write_text("weights")
    use_host(workspace, "dcu-1", assets={"model": f"/home/{workspace.salt}", "lost": "/home/absent"})
    script = "import os\nprint(4242 in os.getgroups(), os.listdir('/opt/hyhal'), open('/model').read())"
    workspace.scenario(script, assets={"/model": "pool:model"}, **ONE_DCU)
    assert log_of(workspace.repro()) == "True ['STAND-IN'] weights\n"
    workspace.scenario(assets={"/model": "pool:lost"}, **ONE_DCU)
    refused = workspace.repro()
    assert refused.verdict == "blocked" and "has nothing at /home/absent" in refused.reason


def test_discovery_finds_what_it_would_find_on_the_host_itself(workspace):
    root = Lab.current().host("amd-1").path(f"/home/{workspace.salt}")
    make_host(root, StandInCard("MI308X", partitions=4, hive=7), "MI210", "Z100L")
    (root / "dev/dri/renderD132").unlink()
    use_host(workspace, "amd-1", stand_in_root=f"/home/{workspace.salt}")
    (found,), expected = workspace.farm().runners("far")[0].machines(), discover(root)
    assert (len(found.devices), found.cards, found.drivers) == (5, expected.cards, expected.drivers)
    assert f"/home/{workspace.salt}/dev/dri/renderD132 cannot be used" in found.notes[0]


def test_an_nvidia_card_comes_with_the_hosts_driver_library(workspace):
    make_host(Lab.current().host("amd-1").path(f"/home/{workspace.salt}"), "H100")
    use_host(workspace, "amd-1", stand_in_root=f"/home/{workspace.salt}")
    workspace.scenario(
        launch="echo /dev/nvidia*; cat /usr/lib/libcuda.so.1", hardware={"model": "H100"}, network="none"
    )
    nodes, library = log_of(workspace.repro()).splitlines()
    assert set(nodes.split()) == {"/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm"} and "Stands for" in library
