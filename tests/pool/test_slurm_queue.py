"""Slurm's queue, its refusals and scancel, on a real cluster with stand-in devices."""

import os
import signal
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from reprofarm.studies.trial import Trial
from tests.lab.hosts import STAND_IN_ROOT, run
from tests.pool.endless_run import endless_process_ids, held_render_nodes, write_endless_scenario
from tests.pool.slurm_cluster import (
    GIVE_UP_SECONDS,
    IN_THE_LAB,
    await_queued,
    containers,
    jobs,
    node,
    someone_elses_job,
    write_pool,
)
from tests.temp_workspace import finish, log_of, wait_until

pytestmark = IN_THE_LAB
DCU = {"hardware": {"model": "K100_AI"}, "network": "none"}
AMD = {"hardware": {"model": "MI308X"}, "network": "none"}


@pytest.fixture(autouse=True)
def _pool(workspace):
    write_pool(workspace)


def test_runners_lists_each_node_with_its_cards(workspace):
    (runner,) = workspace.cli("runners", "--json").json["runners"]
    assert (runner["name"], runner["engine"], runner["state"]) == ("slurm", "slurm", "ready")
    assert [device["model"] for device in runner["devices"]] == ["MI308X", "MI308X", "K100_AI"]
    assert {machine["name"]: machine["drivers"] for machine in runner["nodes"]} == {
        "n1": {"amd": "6.14.14"},
        "n2": {"hygon": "6.2.18"},
    }


def test_a_node_too_busy_to_look_at_is_known_by_its_gres_and_features(workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("REPROFARM_CACHE", str(tmp_path / "empty"))
    with someone_elses_job("--nodelist=n2", "--exclusive"):
        (device,) = workspace.farm().runners()[0].machines()[1].devices
    assert (device.vendor, device.model, device.arch, device.vram_bytes) == ("hygon", "K100_AI", "gfx928", None)


def test_the_card_is_the_one_that_slurm_allotted_not_the_first(workspace):
    workspace.scenario(launch="ls /dev/dri", **AMD)
    with someone_elses_job("--gres=gpu:1"):
        summary = workspace.repro()
    assert (summary.node, log_of(summary)) == ("n1", "renderD129\n"), summary.reason


def test_a_job_keeps_to_the_nodes_that_it_names(workspace):
    farm = workspace.farm()
    scenario = farm.workspace.scenario(workspace.scenario())
    trial = Trial(farm, scenario, scenario.setups[0], None, farm.runners()[0])
    trial.job = replace(trial.job, nodes=("n2",))
    assert trial.run().node == "n2"
    write_pool(workspace, features=["dtk"])
    assert workspace.repro().node == "n2"


def test_time_in_the_queue_is_shown_and_does_not_count_against_the_timeout(workspace):
    workspace.scenario(launch="true", timeout=4, **DCU)
    with someone_elses_job("--gres=dcu:1"):
        farm = workspace.start("repro", workspace.name, "--json")
        await_queued(workspace, farm)
        time.sleep(5)
    output = finish(farm)
    assert output.json["verdict"] == "clean", output
    assert output.json["timings"]["wait"] > 4
    assert "Waiting in Slurm's queue" in output.err


def test_a_job_that_waits_too_long_is_withdrawn(workspace):
    write_pool(workspace, queue_timeout=1)
    workspace.scenario(**DCU)
    with someone_elses_job("--gres=dcu:1"):
        summary = workspace.repro()
        assert jobs(workspace) == []
    assert summary.verdict == "error"
    assert "withdrawn after 1 s in Slurm's queue" in summary.reason


@pytest.mark.parametrize("ending", ["ctrl-c", "kill-9", "scancel"])
def test_a_waiting_job_leaves_the_queue(workspace, ending):
    workspace.scenario(**DCU)
    with someone_elses_job("--gres=dcu:1"):
        farm = workspace.start("repro", workspace.name)
        await_queued(workspace, farm)
        if ending == "scancel":
            run("scancel", *jobs(workspace, "%i"))
        else:
            farm.send_signal(signal.SIGINT if ending == "ctrl-c" else signal.SIGKILL)
        output = finish(farm)
        wait_until(lambda: not jobs(workspace), GIVE_UP_SECONDS)
    assert output.code == {"ctrl-c": 130, "kill-9": -9, "scancel": 3}[ending]
    assert ("cancelled in Slurm" in " ".join(output.out.split())) == (ending == "scancel"), output


@pytest.mark.parametrize(
    ("option", "cause"),
    [("--mem=9T", "Memory specification can not be satisfied"), ("--cpus-per-task=99", "PartitionConfig")],
)
def test_a_request_that_slurm_could_never_serve_is_blocked(workspace, option, cause):
    write_pool(workspace, options=[option])
    workspace.scenario()
    summary = workspace.repro()
    assert (summary.verdict, jobs(workspace)) == ("blocked", []), summary.reason
    assert cause in summary.reason


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"partition": "absent"}, "to one of: cards"),
        ({"python": "python2.1"}, "lacks Python"),
        ({"host": "unix:///run/absent.sock"}, "the Docker engine on n1 cannot be reached"),
    ],
)
def test_a_mistake_in_the_pool_is_an_error_that_names_it(workspace, keys, cause):
    write_pool(workspace, **keys)
    workspace.scenario()
    summary = workspace.repro()
    assert summary.verdict == "error"
    assert cause in summary.reason


def test_scancel_removes_even_a_container_that_is_frozen(workspace):
    farm = workspace.start("repro", write_endless_scenario(workspace, **AMD), "--json")
    wait_until(lambda: farm.poll() is not None or held_render_nodes(workspace), GIVE_UP_SECONDS)
    (script,) = endless_process_ids(workspace)
    agent = int(Path(f"/proc/{script}/stat").read_text().rpartition(")")[2].split()[1])
    os.kill(agent, signal.SIGSTOP)
    run("scancel", *jobs(workspace, "%i"))
    answer = finish(farm).json
    assert answer["verdict"] == "error"
    assert "on n1 was cancelled in Slurm" in answer["reason"]
    wait_until(lambda: not (endless_process_ids(workspace) or containers()), GIVE_UP_SECONDS)


@pytest.fixture
def take_memory():
    """Has a card of n1 report memory in use, as it would for a program outside Slurm."""
    files = []

    def take(minor):
        files.append(node("n1").path(STAND_IN_ROOT) / f"sys/class/drm/renderD{minor}/device/mem_info_vram_used")
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        files[-1].write_text(f"{100 * 2**30}\n")

    yield take
    for file in files:
        file.unlink()


def test_a_card_whose_memory_is_taken_is_not_used(workspace, take_memory):
    workspace.scenario(launch="ls /dev/dri", **AMD)
    take_memory(128)
    assert log_of(workspace.repro()) == "renderD129\n"
    take_memory(129)
    write_pool(workspace, queue_timeout=1)
    summary = workspace.repro()
    assert (summary.verdict, summary.node) == ("error", "n1")
    assert "100.0 GiB of its memory is taken" in summary.reason
    wait_until(lambda: not jobs(workspace), GIVE_UP_SECONDS)
