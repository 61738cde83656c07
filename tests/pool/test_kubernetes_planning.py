"""The Kubernetes runner's pure parts, and what it says without a cluster."""

import ast
import sys
from pathlib import Path

import pytest

from reprofarm.errors import BadInput, Blocked, FarmFault
from reprofarm.runners.kubernetes import pod, pod_status
from reprofarm.runners.kubernetes.nodes import choose_node_group, read_node, why_no_node
from reprofarm.runners.kubernetes.pod_run import PodInfo
from reprofarm.scenario.pool_engines import ExtendedResource, KubernetesSettings
from reprofarm.scenario.schema import Bug, Expect, Hardware, Setup

GIB = 2**30
SETUP = Setup("reported", "python-3.11", "true", Expect(Bug(exit=1)))
MI300X = {"amd.com/gpu.device-id": "74a1", "amd.com/gpu.vram": "192G"}
CPX = {"amd.com/gpu.device-id": "74a1", "amd.com/gpu.vram": "24G", "amd.com/gpu.compute-memory-partition": "cpx_nps4"}
K100_AI = {"hygon.com/hcu.name": "K100_AI", "hygon.com/hcu.vram": "64G"}
H100 = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/gpu.memory": "81920"}


def node(resource, count, labels, name="n1", ready="True", settings=None, **spec):
    allocatable = {"cpu": "31600m", "memory": "256Gi", "hygon.com/dcumem": "0", resource: str(count)}
    status = {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": ready}]}
    item = {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}
    return read_node(item, settings or KubernetesSettings())


@pytest.mark.parametrize(
    ("resource", "labels", "device", "cards"),
    [
        ("amd.com/gpu", MI300X, ("amd", "MI300X", "gfx942", 192 * GIB), 8),
        ("amd.com/gpu", {"amd.com/gpu.product-name": "AMD_Instinct_MI210"}, ("amd", "MI210", "gfx90a", None), 8),
        ("amd.com/gpu", {}, ("amd", None, None, None), 8),
        ("amd.com/gpu", CPX, ("amd", "MI300X", "gfx942", 24 * GIB), 1),
        ("amd.com/cpx_nps4", {"amd.com/gpu.device-id": "74a2"}, ("amd", "MI308X", "gfx942", None), 2),
        ("amd.com/spx_nps1", MI300X, ("amd", "MI300X", "gfx942", 192 * GIB), 8),
        ("hygon.com/hcu", K100_AI, ("hygon", "K100_AI", "gfx928", 64 * GIB), 8),
        ("hygon.com/dcunum", {"hygon.com/dcu.name": "BW1000"}, ("hygon", "BW", "gfx936", None), 8),
        ("hygon.com/hcu-share-30c-16g", K100_AI, ("hygon", "K100_AI", "gfx928", 16 * GIB), 8),
        ("nvidia.com/gpu", H100, ("nvidia", "H100", None, 80 * GIB), 8),
    ],
)
def test_each_vendors_resources_and_labels_are_read(resource, labels, device, cards):
    machine = node(resource, 8, labels).machine
    assert {(unit.vendor, unit.model, unit.arch, unit.vram_bytes) for unit in machine.devices} == {device}
    assert (len(machine.devices), len(machine.cards), machine.cores) == (8, cards, 32)


def test_the_pool_can_say_what_a_resource_is():
    settings = KubernetesSettings(
        resources=(ExtendedResource("site.example/card", {"rack": "a"}, model="z100l", count=2),)
    )
    devices = node("site.example/card", 8, {"rack": "a"}, settings=settings).machine.devices
    assert [(device.vendor, device.model, device.arch) for device in devices] == [("hygon", "Z100L", "gfx906")] * 2
    assert node("site.example/card", 8, {"rack": "b"}, settings=settings).machine.devices == ()


@pytest.mark.parametrize(
    ("request_", "resource", "names", "selector"),
    [
        (Hardware(model="MI300X"), "amd.com/gpu", ["whole"], {"amd.com/gpu.device-id": "74a1"}),
        (Hardware(model="MI300X", partition=True), "amd.com/cpx_nps4", ["split"], {"amd.com/gpu.device-id": "74a1"}),
        (Hardware(vendor="amd"), "amd.com/gpu", ["whole", "old"], {}),
        (Hardware(min_vram=100 * GIB), "amd.com/gpu", ["whole"], {"amd.com/gpu.device-id": "74a1"}),
        (Hardware(arch="gfx928"), "hygon.com/hcu", ["dcu"], {"hygon.com/hcu.name": "K100_AI"}),
    ],
)
def test_a_request_becomes_a_resource_and_a_selector(request_, resource, names, selector):
    nodes = [
        node("amd.com/gpu", 8, MI300X, "whole"),
        node("amd.com/gpu", 8, MI300X, "down", ready="Unknown"),
        node("amd.com/cpx_nps4", 64, CPX, "split"),
        node("amd.com/gpu", 2, {"amd.com/gpu.device-id": "740f", "amd.com/gpu.vram": "64G"}, "old"),
        node("hygon.com/hcu", 4, K100_AI, "dcu"),
    ]
    group = choose_node_group(nodes, SETUP, request_)
    assert (group.offer.resource.name, list(group.offers), group.selector) == (resource, names, selector)


def test_missing_hardware_says_what_keeps_each_node_from_serving():
    own_taint, other_taint = ([{"key": key, "effect": "NoSchedule"}] for key in ("amd.com/gpu", "team"))
    nodes = [node("amd.com/gpu", 8, CPX, "split"), node("amd.com/gpu", 8, MI300X, "theirs", taints=other_taint)]
    reason = why_no_node(nodes, Hardware(model="MI300X"))
    assert "split offers those cards only as partitions" in reason and "theirs has the taint team" in reason
    assert why_no_node([node("amd.com/gpu", 8, MI300X, taints=own_taint)], Hardware(model="MI300X")) is None


def test_without_a_topology_the_labels_describe_the_mapped_devices():
    info = PodInfo(0, ("/dev/nvidia3",), {}, 0, True)
    (device,) = info.devices(node("nvidia.com/gpu", 8, H100).offers[0], info.machine())
    assert (device.render, device.model) == ("/dev/nvidia3", "H100")
    assert info.device_files((device,)) == ["/dev/nvidiactl", "/dev/nvidia3"]


@pytest.mark.parametrize(
    ("status", "message"),
    [
        ({"phase": "Failed", "reason": "Evicted", "message": "low on ephemeral-storage"}, "n1 evicted the pod"),
        ({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no healthy devices"}, "n1 refused"),
        ({"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}]}, "lost"),
    ],
)
def test_what_a_node_does_to_a_pod_is_its_fault_even_after_an_oom_kill(status, message):
    killed = {"containerStatuses": [{"state": {"terminated": {"reason": "OOMKilled"}}}]}
    with pytest.raises(FarmFault, match=message) as raised:
        pod_status.check_pod({"metadata": {}, "spec": {"nodeName": "n1"}, "status": status | killed}, is_gone=False)
    assert raised.value.node == "n1"


def test_a_quota_is_waited_for_only_if_the_run_fits_it():
    refusal = (
        "exceeded quota: q, requested: limits.memory={},pods=1, "
        "used: limits.memory=1Gi,pods=2, limited: limits.memory=2Gi,pods=2"
    )
    assert "in use" in pod_status.check_refusal(refusal.format("2000Mi"))
    with pytest.raises(Blocked, match="larger than the namespace's quota"):
        pod_status.check_refusal(refusal.format("3G"))


def test_the_pods_programs_are_python_3_8():
    for program in ("supervisor", "relay", "reserve_devices"):
        assert ast.parse((Path(pod.__file__).parent / f"{program}.py").read_text(), feature_version=(3, 8)).body


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"claims": {"lora": "models/../other"}}, "CLAIM/FOLDER"),
        ({"claims": {"lora": "/data/lora"}}, "CLAIM/FOLDER"),
        ({"resources": [{"name": "gpu"}]}, "an extended resource"),
        ({"resources": [{"model": "MI300X"}]}, "missing key 'name'"),
        ({"node_selector": {"pool": "a,b"}}, "a label's value"),
        ({"patience": "1s"}, "at least 10 s"),
    ],
)
def test_a_wrong_key_is_refused_with_its_line(workspace, keys, message):
    workspace.pool(runners={"k8s": {"engine": "kubernetes", **keys}})
    with pytest.raises(BadInput, match=rf"pool.yaml:\d+: .*{message}"):
        workspace.farm().runners()


def test_without_the_client_the_runner_names_the_extra_and_raises_nothing(workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    workspace.pool(runners={"k8s": {"engine": "kubernetes"}}, registry="registry.invalid/farm")
    (runner,) = workspace.farm().runners()
    assert (runner.status().state, runner.has_hardware(Hardware())) == ("unsupported", False)
    workspace.scenario()
    summary = workspace.repro()
    assert (summary.verdict, "reprofarm[kubernetes]" in summary.reason) == ("blocked", True)


def test_without_a_registry_a_run_is_blocked_before_any_build(workspace):
    workspace.pool(runners={"k8s": {"engine": "kubernetes", "kubeconfig": "absent"}})
    workspace.scenario()
    summary = workspace.repro()
    assert (summary.verdict, "`registry` in pool.yaml" in summary.reason) == ("blocked", True)


@pytest.mark.parametrize(("text", "message"), [(None, "there is no kubeconfig"), ("token: [SECRET", "not a valid")])
def test_an_unusable_kubeconfig_is_named_and_never_quoted(workspace, text, message):
    workspace.pool(runners={"k8s": {"engine": "kubernetes", "kubeconfig": "farm.conf"}})
    if text:
        workspace.write("farm.conf", text)
    status = workspace.farm().runners()[0].status()
    (note,) = status.notes
    assert (status.state, message in note, "farm.conf" in note, "SECRET" in note) == ("unreachable", True, True, False)
