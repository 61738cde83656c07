"""What can go wrong in a cluster, each made to happen in a real one. Devices are stand-ins."""

import json
import threading

import pytest
from msgspec.structs import replace

from reprofarm import Farm, Workspace, repro
from reprofarm.errors import FarmFault
from reprofarm.progress import Progress
from reprofarm.runners.kubernetes import api, runner
from reprofarm.runners.kubernetes.api import ApiFault
from reprofarm.studies.trial import Trial
from tests.lab.kubernetes_pool import await_api_server, await_nodes
from tests.pool.endless_run import endless_process_ids, held_render_nodes, write_endless_scenario
from tests.pool.kubernetes_lab import IN_THE_LAB, WAIT_SECONDS, cluster  # noqa: F401
from tests.temp_workspace import log_of, wait_until

# ruff: noqa: F811
pytestmark = IN_THE_LAB
DCU = {"model": "K100_AI"}


class Notes(Progress):
    def __init__(self):
        self.output = ""

    def note(self, text):
        self.output += f"{text}\n"


def trial_of(workspace):
    farm = workspace.farm()
    scenario = farm.workspace.scenario(workspace.name)
    return Trial(farm, scenario, scenario.setups[0], None, farm.runners()[0])


def fault_of(trial, folder):
    with pytest.raises(FarmFault) as raised:
        trial.runner.run(trial.job, folder, threading.Event())
    return raised.value


def test_a_pod_that_no_node_could_hold_is_blocked(workspace, cluster):
    workspace.scenario(memory="4000g")
    summary = workspace.repro()
    assert summary.verdict == "blocked", summary.reason
    assert "unschedulable" in summary.reason and "Insufficient memory" in summary.reason
    assert cluster.scenario_objects("jobs") == []


def test_a_node_that_was_cordoned_meanwhile_is_that_nodes_fault(workspace, cluster, tmp_path):
    workspace.scenario(hardware=DCU)
    trial = trial_of(workspace)
    assert len(trial.runner.machines()) == 2
    cluster.kubectl("cordon", "dcu-node")
    cluster.afterwards(await_nodes, cluster.lab)
    cluster.afterwards(cluster.kubectl, "uncordon", "dcu-node")
    fault = fault_of(trial, tmp_path)
    assert (fault.node, "is cordoned" in str(fault)) == ("dcu-node", True), fault
    assert "dcu-node is cordoned" in workspace.repro().reason


def test_time_spent_pending_is_reported_and_is_not_the_scenarios(workspace, cluster):
    write_endless_scenario(workspace, hardware=DCU)
    waiter = workspace.scenario(name=f"{workspace.name}-next", launch="true", hardware=DCU, timeout=3)
    holder = workspace.farm()
    notes = Notes()
    farm = Farm(Workspace(workspace.root), notes)
    with (
        cluster.background_run(lambda: held_render_nodes(workspace), holder),
        cluster.background_run(lambda: "Insufficient hygon.com/dcunum" in notes.output, farm, waiter) as run,
    ):
        holder.cancelled.wait(3)
        holder.cancelled.set()
        result = workspace.result(run.result(WAIT_SECONDS))
    assert result.verdict == "clean", result.reason
    assert result.timings.wait > 3
    assert result.evidence.ended_by == "exit"  # it would have timed out if the wait counted against its 3 s
    assert cluster.scenario_objects("jobs") == []


def test_a_failed_pull_is_an_error_of_the_node(workspace, cluster, tmp_path, monkeypatch):
    workspace.scenario()
    trial = trial_of(workspace)
    push = runner.push_by_digest
    monkeypatch.setattr(runner, "push_by_digest", lambda *given: push(*given)[:-64] + "0" * 64)
    trial.job = replace(trial.job, nodes=("dcu-node",))
    fault = fault_of(trial, tmp_path)
    assert fault.node == "dcu-node"
    assert "could not pull the image" in str(fault) and f"@sha256:{'0' * 64}" in str(fault)


def test_a_quota_blocks_a_run_that_exceeds_it_and_delays_one_that_fits(workspace, cluster):
    cluster.create("ResourceQuota", hard={"requests.amd.com/gpu": "1"})
    workspace.scenario(hardware={"vendor": "amd", "count": 2})
    summary = workspace.repro()
    assert summary.verdict == "blocked", summary.reason
    assert "quota" in summary.reason and "requests.amd.com/gpu=2" in summary.reason

    write_endless_scenario(workspace, hardware={"vendor": "amd"})
    waiter = workspace.scenario(name=f"{workspace.name}-next", launch="true", hardware={"vendor": "amd"})
    holder = workspace.farm()
    notes = Notes()
    with (
        cluster.background_run(lambda: held_render_nodes(workspace), holder),
        cluster.background_run(
            lambda: "quota is in use" in notes.output, Farm(Workspace(workspace.root), notes), waiter
        ) as run,
    ):
        holder.cancelled.set()
        assert run.result(WAIT_SECONDS).verdict == "clean"


def test_an_eviction_is_an_error_even_where_a_kill_is_the_bug(workspace, cluster):
    write_endless_scenario(workspace, bug={"signal": "SIGKILL"})
    with cluster.background_run(lambda: held_render_nodes(workspace)) as run:
        (pod,) = cluster.scenario_objects("pods")
        name = pod["metadata"]["name"]
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
        cluster.kubectl("create", f"--raw=/api/v1/namespaces/reprofarm/pods/{name}/eviction", "-f-", input=eviction)
        summary = run.result(WAIT_SECONDS)
    assert summary.verdict == "error"
    assert f"the node {pod['spec']['nodeName']} evicted the pod" in summary.reason


@pytest.mark.parametrize("then", ["exit 137", "kill -9 $PPID"], ids=["alone", "with-the-agent-as-in-cgroup-v2"])
def test_being_killed_for_memory_is_different_and_keeps_the_log(workspace, cluster, then):
    workspace.scenario("print('filling')\nb'x' * 2**30", launch=f"python main.py; {then}", memory="96m")
    summary = workspace.repro()
    assert summary.verdict == "different", summary.reason
    assert "running out of memory at its limit of 96 MiB" in summary.reason
    assert log_of(summary).startswith("filling")


def test_a_lost_node_is_an_error_of_that_node_and_its_pod_ends_by_itself(workspace, cluster, tmp_path):
    cluster.configure(patience=10)
    write_endless_scenario(workspace, hardware=DCU)
    trial = trial_of(workspace)
    node = cluster.lab.host("dcu-node")
    cluster.afterwards(await_nodes, cluster.lab)
    cluster.afterwards(node.plug_in)
    threading.Thread(
        target=lambda: (wait_until(lambda: endless_process_ids(workspace), WAIT_SECONDS), node.unplug())
    ).start()
    fault = fault_of(trial, tmp_path)
    assert (fault.node, "was lost" in str(fault)) == ("dcu-node", True), fault
    wait_until(lambda: not endless_process_ids(workspace), WAIT_SECONDS)


def test_the_job_of_a_killed_farm_ends_and_is_removed(workspace, cluster):
    cluster.configure(patience=10)
    farm = workspace.start("repro", write_endless_scenario(workspace))
    try:
        wait_until(lambda: farm.poll() is not None or held_render_nodes(workspace), WAIT_SECONDS)
    finally:
        farm.kill()
        farm.communicate()
    assert len(cluster.scenario_objects("jobs,pods")) == 2
    wait_until(lambda: not endless_process_ids(workspace), WAIT_SECONDS)
    cluster.kubectl("wait", "--for=delete", "jobs,pods", f"-lreprofarm.scenario={workspace.name}", "--timeout=280s")
    assert cluster.scenario_objects("jobs,pods") == []


def test_a_log_is_whole_although_the_api_server_restarts_under_it(workspace, cluster):
    cluster.configure(patience=WAIT_SECONDS)
    script = """
        import time
        for n in range(7000):
            print(f"{n:0999}")
            time.sleep(0.001)
    """
    workspace.scenario(script)
    control = cluster.lab.host("control")
    with cluster.background_run(
        lambda: any(log.stat().st_size for log in workspace.root.glob("results/.*/log.txt"))
    ) as run:
        control.stop("api-server")
        seen_before = len(workspace.logs_under_way())
        control.start("api-server")
        await_api_server(cluster.lab)
        summary = run.result(WAIT_SECONDS)
    assert summary.verdict == "clean", summary.reason
    is_whole = log_of(summary) == "".join(f"{n:0999}\n" for n in range(7000))
    assert is_whole and seen_before < 7_000_000
    assert cluster.scenario_objects("jobs") == []


def test_an_expired_watch_is_started_again(workspace, cluster, monkeypatch):
    follow = api.ObjectWatch._watch
    refusals = []

    def from_too_long_ago_at_first(self, version):
        try:
            return follow(self, version if refusals else "1")
        except ApiFault as fault:
            refusals.append(fault.status)
            raise

    monkeypatch.setattr(api.ObjectWatch, "_watch", from_too_long_ago_at_first)
    monkeypatch.setattr(api, "_WATCH_SECONDS", 1)
    workspace.scenario()
    summary = repro(workspace.farm(), workspace.name)
    assert summary.verdict == "clean", summary.reason
    assert 410 in refusals
