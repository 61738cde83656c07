"""NVIDIA's discovery and mapping, on stand-ins."""

import shutil

import pytest

from reprofarm.hardware.access import container_access
from reprofarm.hardware.devices import Device
from reprofarm.hardware.discovery import discover
from reprofarm.hardware.selection import describe, mismatch
from reprofarm.scenario.schema import Hardware
from tests.stand_in import make_host
from tests.temp_workspace import log_of

INFORMATION = "proc/driver/nvidia/gpus/0000:4a:00.0/information"


def test_cards_are_found_beside_another_vendors(tmp_path):
    machine = discover(make_host(tmp_path, "H100", "MI308X", "A100", nodes=False))
    assert machine.devices[1:] == (
        Device("nvidia", "H100", "sm_90", 81559 * 2**20, "/dev/nvidia0", "0000:4a:00.0"),
        Device("nvidia", "A100", "sm_80", 40 * 2**30, "/dev/nvidia1", "0000:4b:00.0"),
    )
    assert machine.drivers == {"amd": "6.14.14", "nvidia": "580.178.04"}


def test_without_the_tool_what_the_kernel_does_not_say_is_unknown(tmp_path):
    shutil.rmtree(make_host(tmp_path, "H100", nodes=False) / "usr")
    shutil.rmtree(tmp_path / "sys/module")
    banner = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release Build\nGCC version: 16.2.0\n"
    (tmp_path / "proc/driver/nvidia/version").write_text(banner)
    machine = discover(tmp_path)
    assert machine.devices == (Device("nvidia", "H100", None, None, "/dev/nvidia0", "0000:4a:00.0"),)
    assert machine.drivers == {"nvidia": "580.178.04"}


def test_without_the_kernels_list_the_tool_gives_it(tmp_path):
    shutil.rmtree(make_host(tmp_path, "H100") / "proc")
    listing = "GPU 00000000:4A:00.0\n    Product Name    : NVIDIA H200\n    Minor Number    : 0\n"
    with (tmp_path / "usr/bin/nvidia-smi").open("a") as tool:
        tool.write(f"echo '{listing}'\n")
    assert [(device.model, device.render, device.arch) for device in discover(tmp_path).devices] == [
        ("H200", "/dev/nvidia0", "sm_90")
    ]


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("NVIDIA GeForce RTX 4090 D", "RTX 4090 D"),
        ("NVIDIA RTX A6000", "RTX A6000"),
        ("Tesla V100-SXM2-32GB", "V100"),
        ("NVIDIA L40S", "L40S"),
        ("NVIDIA TITAN V", "TITAN V"),
        ("Unknown", None),
    ],
)
def test_the_model_comes_from_the_drivers_name(tmp_path, name, model):
    (make_host(tmp_path, "H100", nodes=False) / INFORMATION).write_text(f"Model: \t {name}\nDevice Minor: \t 0\n")
    assert discover(tmp_path).devices[0].model == model


def test_cards_that_cannot_be_used_are_left_out_with_a_note(tmp_path):
    (make_host(tmp_path, "H100", "H100") / "dev/nvidia1").unlink()
    tool = tmp_path / "usr/bin/nvidia-smi"
    tool.write_text(tool.read_text().replace("Disabled", "Enabled", 1))
    machine = discover(tmp_path)
    assert machine.cards == ()
    assert "MIG" in machine.notes[0] and "dev/nvidia1" in machine.notes[1]


def test_requests_match_by_model_or_full_name(tmp_path):
    machine = discover(make_host(tmp_path, "H100", nodes=False))
    fitting = [{"vendor": "nvidia"}, {"model": "nvidia h100"}, {"model": "H100 80GB HBM3"}, {"min_vram": 80 * 2**30}]
    assert [mismatch(machine, Hardware(**keys)) for keys in fitting] == [None] * 4
    assert mismatch(machine, Hardware(vendor="amd")) == "has 1 H100"
    assert describe(Hardware(vendor="nvidia")) == "an NVIDIA GPU"


def test_a_machine_without_the_drivers_library_warns(tmp_path):
    shutil.rmtree(make_host(tmp_path, "H100") / "usr/lib64")
    machine = discover(tmp_path)
    assert "libcuda.so.1" in container_access(machine, machine.devices).warnings[0]


@pytest.fixture(params=[pytest.param("docker", marks=pytest.mark.docker), "process"])
def two_vendors(request, workspace, tmp_path):
    root = make_host(tmp_path / "host", "MI308X", "A100", "H100")
    workspace.pool(runners={"both": {"engine": request.param, "stand_in_root": str(root)}})
    if (status := workspace.farm().runners()[0].status()).state != "ready":
        pytest.skip(" ".join(status.notes))
    return request.param


def test_nvidia_is_the_control_for_an_amd_scenario(workspace, two_vendors):
    launch = "echo $(ls -d /dev/nvidia* /dev/kfd /dev/dri 2>/dev/null); cat /usr/local/nvidia/lib64/libcuda.so.1; true"
    workspace.scenario(launch=launch, hardware={"vendor": "amd", "model": "MI308X"}, network="none")
    summary = workspace.repro(hardware="vendor=nvidia,model=H100")
    assert summary.verdict == "clean", summary.reason
    assert log_of(summary).splitlines()[0] == "/dev/nvidia-uvm /dev/nvidia1 /dev/nvidiactl"
    assert two_vendors == "process" or "Stands for NVIDIA's driver library" in log_of(summary)
    assert "It ran on an NVIDIA H100 in place of an AMD MI308X." in summary.stand_in


def test_the_control_never_runs_the_other_vendors_build(workspace, two_vendors):
    workspace.scenario(hardware={"vendor": "amd"}, pins=["torch==2.8.0+rocm6.4"])
    summary = workspace.repro(hardware="vendor=nvidia")
    assert (summary.verdict, summary.reason.endswith("such as --pin torch==2.8.0")) == ("blocked", True), summary.reason


@pytest.mark.docker
def test_the_control_for_a_vendor_image_names_a_cuda_build(workspace, tmp_path):
    workspace.pool(runners={"both": {"stand_in_root": str(make_host(tmp_path / "host", "H100"))}})
    files = {"list": "vllm==0.10.1+rocm700\n"}
    workspace.scenario(image="rocm-7.0.0", hardware={"vendor": "amd"}, snapshot="list", files=files)
    assert workspace.repro(hardware="vendor=nvidia").reason.endswith("--image python-3.12 --pin vllm==0.10.1")
