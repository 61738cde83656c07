"""Nodes of a real Slurm cluster that lose power, or are taken out of service."""

import pytest

from tests.lab.hosts import run
from tests.lab.slurm_pool import NODES, await_idle, revive
from tests.pool.endless_run import held_render_nodes, write_endless_scenario
from tests.pool.slurm_cluster import GIVE_UP_SECONDS, IN_THE_LAB, containers, jobs, node, write_pool
from tests.temp_workspace import finish, wait_until

pytestmark = IN_THE_LAB
WAITS_FOR_A_FILE = """
    import os, time
    print("holding")
    while not os.path.exists("/cue/go"):
        time.sleep(0.2)
    int("x")
"""


@pytest.fixture(autouse=True)
def _every_node_comes_back():
    yield
    for name in NODES:
        if not node(name).pid:
            revive(node(name))


def test_a_drained_node_is_an_error_and_not_missing_hardware(workspace):
    write_pool(workspace)
    workspace.scenario(hardware={"model": "K100_AI"})
    run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=new fan")
    try:
        summary, status = workspace.repro(), workspace.farm().runners()[0].status()
    finally:
        run("scontrol", "update", "NodeName=n2", "State=RESUME")
        await_idle()  # a resumed node counts as not responding until its next ping
    assert summary.verdict == "error"
    assert "out of service: n2 (drained: new fan)" in summary.reason
    assert ([machine.name for machine in status.nodes], status.notes) == (
        ["n1"],
        ("n2 is out of service (drained: new fan).",),
    )


def test_a_node_that_is_lost_in_mid_run_is_an_error_that_names_it(workspace):
    write_pool(workspace)
    farm = workspace.start(
        "repro", write_endless_scenario(workspace, hardware={"model": "K100_AI"}, network="none"), "--json"
    )
    wait_until(lambda: farm.poll() is not None or held_render_nodes(workspace), GIVE_UP_SECONDS)
    node("n2").kill()
    output = finish(farm)
    assert (output.code, output.json["verdict"], output.json["node"]) == (3, "error", "n2"), output
    assert "the node n2 was lost" in output.json["reason"]
    revive(node("n2"))
    assert (jobs(workspace), containers()) == ([], [])


def test_a_matrix_runs_the_cells_of_a_killed_node_on_another(workspace, tmp_path):
    write_pool(workspace, assets={"cue": str(tmp_path)})
    for number in range(4):
        workspace.scenario(WAITS_FOR_A_FILE, name=f"{workspace.name}-{number}", assets={"/cue": "pool:cue"})
    matrix = workspace.start("matrix", "--json", "--jobs", 2)
    wait_until(lambda: matrix.poll() is not None or len(held_render_nodes(workspace)) == 2, GIVE_UP_SECONDS)
    victim = jobs(workspace, "%N")[0]
    node(victim).kill()
    (tmp_path / "go").touch()
    output = finish(matrix)
    assert output.code == 0, output
    (survivor,) = set(NODES) - {victim}
    assert [(cell["verdict"], cell["node"]) for cell in output.json["cells"]] == [("reproduced", survivor)] * 4
    assert f"the node {victim} was lost" in " ".join(output.err.split())
