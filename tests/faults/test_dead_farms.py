"""What a killed farm leaves goes with the next run, and what a living farm has stays."""

import os
import signal
import time

import pytest

from reprofarm.containers.container import UNSTARTED_SECONDS, await_background, container_name, is_orphan
from tests.faults.injection import start_farm_that_signals_itself, unfinished
from tests.temp_workspace import finish, wait_until


def warmed(workspace):
    """So that the next container is the scenario's own, and not one that looks into the base image."""
    farm = workspace.farm()
    scenario = farm.workspace.scenario(workspace.scenario("int('x')"))
    farm.runners()[0].prepare(scenario, scenario.setups[0], None)


def containers_of(process, engine):
    return [each for each in engine.api.containers(all=True) if f".{process.pid}." in each["Names"][0]]


@pytest.mark.docker
@pytest.mark.parametrize("step", ["docker.APIClient.start", "os.fsync"])
def test_the_next_run_clears_up_after_a_kill(workspace, engine, step):
    warmed(workspace)
    killed = start_farm_that_signals_itself(step, signal.SIGKILL, workspace.name)
    assert finish(killed).code == -signal.SIGKILL
    assert (workspace.farm().results.ids(), bool(unfinished(workspace))) == ([], True)
    summary = workspace.repro()
    await_background()
    wait_until(lambda: not containers_of(killed, engine))  # another test's farm may be the one that is removing it
    assert (summary.verdict, workspace.farm().results.ids(), unfinished(workspace)) == ("reproduced", [summary.id], [])


@pytest.mark.docker
def test_the_unstarted_container_and_the_draft_of_a_living_farm_stay(workspace, engine):
    warmed(workspace)
    paused = start_farm_that_signals_itself("docker.APIClient.start", signal.SIGSTOP, workspace.name)
    try:
        assert os.WIFSTOPPED(os.waitpid(paused.pid, os.WUNTRACED)[1])
        assert workspace.repro().verdict == "reproduced"
        await_background()
        assert [each["State"] for each in containers_of(paused, engine)] == ["created"]
    finally:
        paused.send_signal(signal.SIGCONT)
    assert finish(paused).json["verdict"] == "reproduced"
    assert (len(workspace.farm().results.ids()), unfinished(workspace)) == (2, [])


@pytest.mark.docker
@pytest.mark.slow
def test_a_kill_in_mid_build_leaves_no_image_that_the_next_run_would_take(workspace, engine):
    workspace.scenario("open('/second')\nint('x')", build=["touch /first", "touch /second"])
    killed = start_farm_that_signals_itself(
        "reprofarm.environment.images.layer_maker.ImageLayerMaker.commit_with_inventory", signal.SIGKILL, workspace.name
    )
    assert finish(killed).code == -signal.SIGKILL
    wait_until(lambda: not containers_of(killed, engine))
    summary = workspace.repro()
    assert (summary.verdict, summary.built) == ("reproduced", True)


@pytest.mark.docker
def test_a_build_whose_container_is_taken_away_is_an_error_and_not_blocked(workspace, engine):
    warmed(workspace)
    farm = workspace.start("repro", workspace.scenario(build=["sleep 600"]), "--json")

    def building():
        running = [each for each in containers_of(farm, engine) if each["State"] == "running"]
        return [each for each in running if "sleep 600" in str(engine.api.top(each)["Processes"])]

    wait_until(building)
    engine.api.kill(building()[0])
    answer = finish(farm).json
    assert answer["verdict"] == "error", answer["reason"]


@pytest.mark.docker
@pytest.mark.slow
def test_eight_farms_share_one_workspace_and_build_once(workspace, index):
    index.add("shared", "1.0")
    workspace.scenario("import shared\nint('x')", pins=["shared==1.0"])
    answers = [finish(farm).json for farm in [workspace.start("repro", workspace.name, "--json") for _ in range(8)]]
    assert [answer["verdict"] for answer in answers] == ["reproduced"] * 8
    assert sum(answer["built"] for answer in answers) == len({answer["image"] for answer in answers}) == 1
    assert (workspace.farm().results.ids(), unfinished(workspace)) == (sorted(answer["id"] for answer in answers), [])
    assert workspace.cli("check").code == 0


@pytest.mark.docker
@pytest.mark.slow
def test_a_container_ends_by_itself_when_its_farm_no_longer_listens(workspace, engine):
    farm = workspace.start(
        "repro", workspace.scenario("print('started')\nwhile True: print('x' * 999)", timeout=5), "--json"
    )
    wait_until(lambda: "started" in workspace.logs_under_way())
    first_process = engine.api.inspect_container(workspace.containers(engine)[0])["State"]["Pid"]
    farm.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: not os.path.exists(f"/proc/{first_process}"), seconds=300)
    finally:
        farm.kill()
        finish(farm)
    wait_until(lambda: not workspace.containers(engine))


def entry(name, state="running", age=0):
    return {"Names": [f"/{name}"], "State": state, "Created": time.time() - age}


def test_whose_containers_are_orphans():
    own, old = container_name("run"), UNSTARTED_SECONDS + 1
    elsewhere = "reprofarm-run-0123456789ab-00000000.1.1"
    assert not is_orphan(entry(own, "created", old))
    assert is_orphan(entry(own + "0"))  # the same process id, but another start
    assert is_orphan(entry(elsewhere, "created", old))
    assert not is_orphan(entry(elsewhere, "created"))
    assert not is_orphan(entry(elsewhere, "running", old))
    assert not is_orphan(entry("a-users-own", "exited", old))
