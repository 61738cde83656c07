"""What a pod is given in a real cluster, and a matrix on it. Devices are stand-ins."""

import json

from tests.lab.hosts import wait_for
from tests.lab.kubernetes_pool import MANIFESTS
from tests.pool.endless_run import held_render_nodes, write_endless_scenario
from tests.pool.kubernetes_lab import IN_THE_LAB, cluster  # noqa: F401
from tests.temp_workspace import log_of

# ruff: noqa: F811
pytestmark = IN_THE_LAB
DCU = {"model": "K100_AI"}


def printed(summary):
    assert summary.verdict == "clean", (summary.reason, summary.log and log_of(summary))
    return json.loads(log_of(summary))


def enforce_the_baseline(cluster):
    cluster.kubectl("label", "namespace", "reprofarm", "pod-security.kubernetes.io/enforce=baseline")
    cluster.afterwards(cluster.kubectl, "label", "namespace", "reprofarm", "pod-security.kubernetes.io/enforce-")


def test_runners_lists_each_node_with_its_devices(workspace, cluster):
    (runner,) = workspace.cli("runners", "--json").json["runners"]
    nodes = {node["name"]: [card["devices"][0]["model"] for card in node["cards"]] for node in runner["nodes"]}
    assert nodes == {"amd-node": ["MI308X", "MI308X"], "dcu-node": ["K100_AI"]}
    assert (runner["state"], runner["stand_in"], runner["notes"]) == ("ready", True, [])


def test_a_pod_has_no_token_and_no_privileges_and_its_shared_memory_is_sized(workspace, cluster):
    script = """
        import json, os, resource
        status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines() if ":\\t" in line)
        shm = os.statvfs("/dev/shm")
        print(json.dumps({
            "token": os.path.exists("/var/run/secrets"),
            "variables": [name for name in os.environ if name.startswith("KUBERNETES")],
            "confinement": [status["NoNewPrivs"], status["Seccomp"], status["CapEff"]],
            "core": resource.getrlimit(resource.RLIMIT_CORE),
            "shm": shm.f_blocks * shm.f_frsize,
        }))
    """
    enforce_the_baseline(cluster)
    workspace.scenario(script, shm="300m")
    assert printed(workspace.repro()) == {
        "token": False,
        "variables": [],
        "confinement": ["1", "2", "00000000a80425fb"],  # Docker's default capabilities
        "core": [0, 0],
        "shm": 300 * 2**20,
    }


def test_a_grant_that_the_cluster_forbids_is_blocked(workspace, cluster):
    enforce_the_baseline(cluster)
    cluster.configure(grants=["ipc-host"])
    workspace.scenario(needs=["ipc-host"])
    summary = workspace.repro()
    assert (summary.verdict, "hostIPC=true" in summary.reason) == ("blocked", True), summary.reason


def test_a_namespace_without_the_policy_runs_nothing(workspace, cluster):
    cluster.kubectl("delete", "networkpolicy", "reprofarm-no-network")
    cluster.afterwards(cluster.kubectl, "apply", "-f", MANIFESTS)
    workspace.scenario()
    summary = workspace.repro()
    assert (summary.verdict, "has no NetworkPolicy" in summary.reason) == ("blocked", True), summary.reason


def test_the_policies_cut_off_all_but_a_granted_open_network(workspace, cluster):
    node = cluster.lab.host("dcu-node")
    node.start(
        "listener",
        "/usr/bin/python3",
        "-c",
        "import socket, time; s = socket.create_server(('', 8700)); time.sleep(900)",
    )
    cluster.afterwards(node.stop, "listener")
    wait_for(lambda: node.run("ss", "-Hltn", "sport = 8700").stdout, "the listener")
    cluster.configure(grants=["network"])
    script = f"import socket\nprint(socket.socket().connect_ex(({node.address!r}, 8700)))"
    workspace.scenario(script, hardware=DCU, network="open")
    assert printed(workspace.repro()) == 0
    workspace.scenario(script, hardware=DCU)
    assert printed(workspace.repro()) != 0


def test_a_namespace_that_was_not_set_up_is_an_error_that_says_so(workspace, cluster):
    cluster.configure(namespace="default")
    workspace.scenario()
    summary = workspace.repro()
    assert summary.verdict == "error"
    assert "cannot get resource" in summary.reason and "manifests" in summary.reason


def test_assets_come_from_paths_and_claims_and_a_claim_keeps_caches(workspace, cluster):
    store = cluster.lab.folder / workspace.name
    for folder in ("lora", "qwen"):
        (store / folder).mkdir(parents=True)
        (store / folder / "name").write_text(folder)
    volume = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    cluster.create("PersistentVolume", **volume, capacity={"storage": "1Gi"}, hostPath={"path": str(store)})
    cluster.create(
        "PersistentVolumeClaim", **volume, volumeName=workspace.name, resources={"requests": {"storage": "1Gi"}}
    )
    cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Bound", "--timeout=120s", f"pvc/{workspace.name}")
    paths = {"lora": str(store / "lora"), "absent": str(store / "absent")}
    cluster.configure(assets=paths, claims={"hf:Qwen/Qwen2-7B": f"{workspace.name}/qwen"}, cache_claim=workspace.name)
    launch = "cat /lora/name /model/name; touch /lora/x /model/x 2>&1 | grep -c Read-only; ls ~/jit; touch ~/jit/kernel"
    workspace.scenario(launch=launch, assets={"/lora": "pool:lora", "/model": "hf:Qwen/Qwen2-7B"}, caches=["~/jit"])
    runs = [workspace.repro(), workspace.repro()]
    assert [log_of(run) for run in runs] == ["loraqwen2\n", "loraqwen2\nkernel\n"], runs[0].reason
    assert [workspace.result(run).caches for run in runs] == ["cold", "warm"]

    workspace.scenario(assets={"/lora": "pool:absent"})
    summary = workspace.repro()
    assert (summary.verdict, f"has no folder {store}/absent" in summary.reason) == ("blocked", True), summary.reason


def test_an_exclusive_run_holds_every_card_of_its_node_and_sees_one(workspace, cluster):
    write_endless_scenario(workspace, hardware={"vendor": "amd", "exclusive": True})
    with cluster.background_run(lambda: held_render_nodes(workspace)):
        assert [len(held) for held in held_render_nodes(workspace)] == [1]
        allocated = cluster.kubectl("describe", "node", "amd-node").partition("Allocated resources")[2]
        assert ["amd.com/gpu", "2", "2"] in [line.split() for line in allocated.splitlines()]
    assert cluster.scenario_objects("jobs") == []


def test_a_card_that_is_not_what_the_pool_says_is_an_error(workspace, cluster):
    cluster.configure(resources=[{"name": "amd.com/gpu", "model": "MI300X"}])
    workspace.scenario(hardware={"model": "MI300X"})
    summary = workspace.repro()
    assert summary.verdict == "error"
    assert "amd-node is labelled MI300X, but gave the pod a MI308X" in summary.reason


def test_a_matrix_runs_on_every_model_and_names_the_nodes(workspace, cluster):
    bug = {"launch": "exit $CODE", "env": {"CODE": "7"}, "bug": {"exit": 7}}
    workspace.scenario(name="any-card", hardware={"count": 1}, **bug)
    workspace.scenario(name="both-cards", hardware={"vendor": "amd", "count": 2}, **bug)
    workspace.scenario(name="no-card", **bug)
    workspace.scenario(name="absent-card", hardware={"model": "MI355X"}, **bug)
    output = workspace.cli("matrix", "--json")
    assert output.code == 0, output
    cells = [(c["scenario"], c["outcome"], c["node"], [d["model"] for d in c["devices"]]) for c in output.json["cells"]]
    on_cpu = next(cell for cell in cells if cell[0] == "no-card")
    assert on_cpu[1:] in [("as-expected", node, []) for node in ("amd-node", "dcu-node")]
    assert sorted(cell for cell in cells if cell is not on_cpu) == [
        ("absent-card", "skipped", None, []),
        ("any-card", "as-expected", "amd-node", ["MI308X"]),
        ("any-card", "as-expected", "dcu-node", ["K100_AI"]),
        ("both-cards", "as-expected", "amd-node", ["MI308X", "MI308X"]),
    ]
