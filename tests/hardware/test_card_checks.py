"""Busy and unhealthy cards, on stand-in machines whose sysfs readings the tests write."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from reprofarm.errors import BadInput, FarmFault
from reprofarm.hardware import host, lease_file
from reprofarm.hardware.discovery import discover
from reprofarm.hardware.health import CardChecks, watch_card_health
from reprofarm.hardware.leases import lease
from reprofarm.scenario.schema import Hardware
from tests.stand_in import StandInCard, make_host
from tests.temp_workspace import wait_until

GIB = 2**30
FIRST = "/dev/dri/renderD128"
SECOND = "/dev/dri/renderD129"
FAULT = "Memory access fault by GPU node-1 (Agent handle: 0x55d0) on address 0x7f00. Reason: Unknown."
SHORT_WAIT = CardChecks(wait_seconds=0.1)


class StandInMachine:
    """A stand-in machine whose sensors and logs a test writes."""

    def __init__(self, root, *cards):
        self.root = make_host(root, *cards, nodes=False)
        (root / "dev/dri").mkdir(parents=True)
        for name in ("kmsg", *(f"dri/renderD{minor}" for minor in range(128, 136))):
            (root / "dev" / name).touch()
        self.machine = discover(root)
        self.notes = []

    def sensor(self, name, minor=128):
        file = self.root / f"sys/class/drm/renderD{minor}/device" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    def lease(self, checks=SHORT_WAIT, cancelled=None, **request):
        return lease(self.machine, Hardware(**request), on_wait=self.notes.append, cancelled=cancelled, checks=checks)

    def given(self, checks=SHORT_WAIT, cancelled=None, **request):
        with self.lease(checks, cancelled, **request) as devices:
            return [device.render for device in devices]

    def run(self, log=FAULT, kernel="", **request):
        with self.lease(**request) as devices, watch_card_health(SHORT_WAIT, self.machine, devices, self.root / "log"):
            (self.root / "log").write_text(log + "\n")
            with (self.root / "dev/kmsg").open("a") as kmsg:
                kmsg.write(kernel)

    def unavailable(self):
        return [str(card) for card in SHORT_WAIT.unavailable_cards(self.machine)]


@pytest.fixture
def rack(tmp_path):
    return StandInMachine(tmp_path, "MI308X", "MI308X")


@pytest.mark.parametrize(("reading", "given"), [(150 * GIB, SECOND), (287 * 2**20, FIRST), ("", FIRST), ("n/a", FIRST)])
def test_a_card_whose_memory_is_taken_is_skipped(rack, reading, given):
    rack.sensor("mem_info_vram_used").write_text(f"{reading}\n")
    assert (rack.given(), rack.notes) == ([given], [])


def test_the_wait_for_a_busy_card_says_why_and_is_bounded(rack):
    rack.sensor("mem_info_vram_used").write_text(f"{150 * GIB}\n")
    with pytest.raises(FarmFault, match=r"Gave up .*renderD128 is busy: 150\.0 GiB of its memory is taken"):
        rack.given(count=2)
    assert len(rack.notes) == 1 and "renderD128 is busy" in rack.notes[0]


def test_a_run_that_waits_for_another_program_lets_others_by_and_starts_when_the_card_is_free(rack, monkeypatch):
    monkeypatch.setattr("reprofarm.hardware.leases._FREEING_SECONDS", 0)
    rack.sensor("mem_info_vram_used").write_text(f"{150 * GIB}\n")
    with ThreadPoolExecutor() as threads:
        both = threads.submit(rack.given, CardChecks(wait_seconds=60), count=2)
        wait_until(lambda: rack.notes)
        assert (rack.given(), both.done()) == ([SECOND], False)
        rack.sensor("mem_info_vram_used").write_text("0\n")
        assert both.result() == [FIRST, SECOND]


def test_the_wait_for_the_farms_own_run_is_not_bounded(rack):
    rack.sensor("mem_info_vram_used", 129).write_text(f"{150 * GIB}\n")
    cancelled = threading.Event()
    with rack.lease():
        rack.sensor("mem_info_vram_used").write_text(f"{150 * GIB}\n")
        threading.Timer(0.6, cancelled.set).start()
        with pytest.raises(FarmFault, match=r"Cancelled .* other runs are using"):
            rack.given(cancelled=cancelled)


def test_memory_that_a_neighbouring_partitions_run_takes_does_not_make_the_card_busy(tmp_path):
    rack = StandInMachine(tmp_path, StandInCard("MI308X", partitions=4))
    with rack.lease(partition=True):
        rack.sensor("mem_info_vram_used").write_text(f"{40 * GIB}\n")
        assert (rack.given(partition=True), rack.unavailable()) == ([SECOND], [])
    assert len(rack.unavailable()) == 1


@pytest.mark.parametrize("log", [FAULT, "RuntimeError: HIP error: an illegal memory access was encountered"])
def test_a_card_that_is_stuck_after_a_fault_is_kept_out_until_it_recovers(rack, log):
    rack.run(log)
    rack.sensor("gpu_busy_percent").write_text("100\n")
    assert rack.given() == [SECOND]
    (reason,) = rack.unavailable()
    assert "renderD128 is unhealthy: it is 100% busy" in reason and log[-20:] in reason
    rack.sensor("gpu_busy_percent").write_text("0\n")
    assert rack.given() == [FIRST]
    rack.sensor("gpu_busy_percent").write_text("100\n")
    assert rack.unavailable() == []


def test_another_failure_does_not_have_the_card_checked(rack):
    rack.run("ValueError: no")
    rack.sensor("gpu_busy_percent").write_text("100\n")
    assert rack.given() == [FIRST]


def test_a_card_that_left_the_bus_is_kept_out(rack):
    rack.run()
    (rack.root / FIRST[1:]).unlink()
    assert "its device file is gone" in rack.unavailable()[0]


def test_a_driver_that_refuses_is_unhealthy_unless_the_card_sleeps(rack):
    rack.run()
    rack.sensor("gpu_busy_percent").mkdir()
    assert "its driver does not answer" in rack.unavailable()[0]
    rack.sensor("power/runtime_status").write_text("suspended\n")
    assert rack.unavailable() == []


def test_a_reading_that_hangs_does_not_hang_the_farm(rack, monkeypatch):
    monkeypatch.setattr(host, "_READ_TIMEOUT_SECONDS", 0.1)
    rack.run()
    os.mkfifo(rack.sensor("gpu_busy_percent"))
    assert "timed out" in rack.unavailable()[0]
    os.close(os.open(rack.sensor("gpu_busy_percent"), os.O_RDWR))


def test_a_failed_reset_keeps_that_card_out_until_the_machine_boots(rack, monkeypatch):
    flood = "3,1,1,-;amdgpu 0000:0a:00.0: amdgpu: ring gfx timeout\n" * 500
    rack.run("", flood + "6,2,2,-;amdgpu 0000:0a:00.0: amdgpu: GPU reset(2) failed\n", count=2)
    assert rack.given() == [SECOND]
    with pytest.raises(FarmFault, match="renderD128 is unhealthy: the kernel could not reset it"):
        rack.given(CardChecks(), count=2)
    monkeypatch.setattr(lease_file, "_boot_id", lambda: b"next")
    assert rack.given() == [FIRST]


def test_a_scenario_cannot_mark_a_card_as_broken_by_what_it_prints(rack):
    rack.run("RuntimeError: HIP error: GPU reset(2) failed")
    assert rack.given() == [FIRST]


def test_each_vendors_device_files_have_regions_of_their_own():
    paths = ["/dev/nvidia0", "/dev/nvidia1", FIRST, SECOND]
    regions = {lease_file.MACHINE_REGION, lease_file.EXCLUSIVE_QUEUE, *map(lease_file.device_region, paths)}
    assert len(regions) == 6


def test_a_bad_limit_is_refused(workspace):
    workspace.pool(runners={"rack": {"busy_memory": "lots"}})
    with pytest.raises(BadInput, match="not a size"):
        workspace.farm().runners()


@pytest.mark.docker
def test_the_runner_checks_the_card_after_a_fault_and_runners_shows_why_it_is_out(workspace, tmp_path):
    root = make_host(tmp_path / "rack", "MI308X")
    workspace.pool(runners={"rack": {"stand_in_root": str(root), "busy_wait": 0.1}})
    workspace.scenario(f"print({FAULT!r})", hardware={"model": "MI308X"}, network="none")
    assert workspace.repro().verdict == "different"
    workspace.write(root / "sys/class/drm/renderD128/device/gpu_busy_percent", "100\n")
    refused = workspace.repro()
    assert refused.verdict == "error" and "renderD128 is unhealthy" in refused.reason
    (runner,) = workspace.cli("runners", "--json").json["runners"]
    assert runner["state"] == "ready" and "Memory access fault" in runner["notes"][0]
