"""Connections that are refused, and connections that drop."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from reprofarm import repro
from tests.lab.hosts import Lab, run
from tests.lab.ssh_pool import OTHER_USER, PORT, USER, USER_WITHOUT_DOCKER, USER_WITHOUT_FORWARDING, USER_WITHOUT_PYTHON
from tests.pool.endless_run import endless_process_ids, held_render_nodes, write_endless_scenario
from tests.pool.ssh_lab import GIVE_UP_SECONDS, ONE_DCU, ONLY_IN_THE_LAB, holding_a_run, use_host
from tests.temp_workspace import finish, wait_until

pytestmark = ONLY_IN_THE_LAB


def refusal(workspace):
    (status,) = (runner.status() for runner in workspace.farm().runners("far"))
    assert status.state == "unreachable"
    return status.notes[0]


def configure(workspace, monkeypatch, edit):
    settings = Path(os.environ["REPROFARM_SSH_CONFIG"]).read_text()
    monkeypatch.setenv("REPROFARM_SSH_CONFIG", str(workspace.write("ssh_config", edit(settings))))


@pytest.mark.parametrize(
    ("user", "host", "cause"),
    [
        (USER_WITHOUT_DOCKER, "dcu-1", "`docker` group"),
        (USER_WITHOUT_PYTHON, "dcu-1", "has no `python3`"),
        (USER, "dcu-1/run/absent.sock", "no Docker engine answers on dcu-1"),
        (USER, f"dcu-1:{PORT + 1}", "no SSH server listens"),
    ],
)
def test_a_refusal_names_its_cause(workspace, user, host, cause):
    use_host(workspace, host, user)
    assert cause in refusal(workspace)


def test_a_host_whose_sshd_forwards_nothing_can_be_used(workspace):
    use_host(workspace, "dcu-1", USER_WITHOUT_FORWARDING)
    assert workspace.farm().runners("far")[0].status().state == "ready"


@pytest.mark.parametrize(("jump_user", "state"), [(USER, "ready"), (USER_WITHOUT_FORWARDING, "unreachable")])
def test_a_jump_host_in_ssh_config_is_used(workspace, monkeypatch, tmp_path, jump_user, state):
    # Not in the workspace, whose path has a space: ssh passes this path to the jump's ssh unquoted.
    config = tmp_path / "ssh_config"
    settings = Path(os.environ["REPROFARM_SSH_CONFIG"]).read_text()
    config.write_text(f"Host dcu-1\n  ProxyJump {jump_user}@amd-1\n{settings}")
    monkeypatch.setenv("REPROFARM_SSH_CONFIG", str(config))
    use_host(workspace, "dcu-1")
    status = workspace.farm().runners("far")[0].status()
    assert status.state == state, status.notes
    assert any("AllowTcpForwarding" in note for note in status.notes) == (state == "unreachable")


def test_a_wrong_key_is_an_error_that_names_the_remedy(workspace, monkeypatch, tmp_path):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "wrong")
    configure(
        workspace, monkeypatch, lambda text: text.replace(f"{Lab.current().folder}/ssh/user_key", f"{tmp_path}/wrong")
    )
    use_host(workspace, "dcu-1")
    output = workspace.cli("repro", workspace.scenario(), "--runner", "far", "--json")
    assert (output.code, output.json["verdict"]) == (3, "error")
    assert "ssh-copy-id" in output.json["reason"]


def test_an_unknown_host_key_is_not_accepted(workspace, monkeypatch):
    configure(workspace, monkeypatch, lambda text: f"UserKnownHostsFile {os.devnull}\n{text}")
    use_host(workspace, "dcu-1")
    assert "the host key of farm1@dcu-1 is not known" in refusal(workspace)


def test_settings_meant_for_a_login_do_not_get_in_the_way(workspace, monkeypatch):
    login = "RequestTTY force\nRemoteCommand tmux\nControlMaster auto\nControlPersist 10m\nLogLevel QUIET\n"
    noise = "PermitLocalCommand yes\nLocalCommand printf welcome\n"
    configure(workspace, monkeypatch, lambda text: login + noise + text)
    use_host(workspace, "dcu-1")
    (status,) = (runner.status() for runner in workspace.farm().runners("far"))
    assert (status.state, [device.model for device in status.devices]) == ("ready", ["K100_AI"]), status.notes


def test_a_run_goes_to_another_runner_when_a_host_is_down(workspace):
    use_host(workspace, f"dcu-1:{PORT + 1}", stand_in_root=None)
    workspace.scenario()
    summary = workspace.repro()
    assert (summary.verdict, summary.runner) == ("clean", "local"), summary.reason


def test_a_broken_connection_is_an_error_and_the_next_run_connects_again(workspace):
    host = Lab.current().host("dcu-1")
    use_host(workspace, "dcu-1", OTHER_USER)
    write_endless_scenario(workspace, **ONE_DCU)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(workspace.repro, runner="far")
        wait_until(lambda: running.done() or held_render_nodes(workspace), GIVE_UP_SECONDS)
        sessions = host.run("sh", "-c", f"grep -l '^sshd: {OTHER_USER}@' /proc/[0-9]*/cmdline; true").stdout.split()
        host.run("sh", "-c", 'kill -9 "$@"', "kill", *(file.split("/")[2] for file in sessions))
    assert running.result().verdict == "error" and "SSH connection to farm2@dcu-1 dropped" in running.result().reason
    wait_until(lambda: not endless_process_ids(workspace), GIVE_UP_SECONDS)
    workspace.scenario(**ONE_DCU)
    assert workspace.repro(runner="far").verdict == "clean"


def test_a_pulled_cable_is_an_error_and_the_host_ends_the_container_and_the_lease_by_itself(workspace, monkeypatch):
    host = Lab.current().host("dcu-1")
    use_host(workspace, "dcu-1", OTHER_USER)
    write_endless_scenario(workspace, **ONE_DCU)
    with holding_a_run(workspace) as farm:
        host.unplug()
        try:
            output = finish(farm)
            wait_until(lambda: not host.run("docker", "ps", "-aq").stdout, GIVE_UP_SECONDS)
        finally:
            host.plug_in()
    assert (output.code, output.json["verdict"]) == (3, "error")
    assert "dropped" in output.json["reason"] and not endless_process_ids(workspace)
    workspace.scenario(**ONE_DCU)
    assert workspace.cli("repro", workspace.name, "--runner", "far", "--json").json["verdict"] == "clean"


def test_a_killed_farm_leaves_no_ssh_and_no_file_at_either_end(workspace, monkeypatch):
    there, here = Lab.current().host("amd-1").path("/tmp"), Lab.current().folder / workspace.salt
    here.mkdir()
    monkeypatch.setenv("TMPDIR", str(here))
    use_host(workspace, "amd-1")
    write_endless_scenario(workspace)
    before = set(there.glob("reprofarm-ssh-*"))
    with holding_a_run(workspace) as farm:
        assert list(here.glob("*/engine"))
        farm.send_signal(signal.SIGKILL)
        finish(farm)
    wait_until(lambda: not list(here.iterdir()) and set(there.glob("reprofarm-ssh-*")) <= before, GIVE_UP_SECONDS)


def test_one_connection_carries_more_runs_than_sshd_allows_sessions(workspace):
    log = Lab.current().host("amd-1").log("sshd")
    use_host(workspace, "amd-1")
    name, farm = write_endless_scenario(workspace), workspace.farm()
    farm.runners("far")[0].status()
    logins = log.read_text().count("Accepted publickey")
    with ThreadPoolExecutor(12) as threads:
        runs = [threads.submit(repro, farm, name, runner="far") for _ in range(12)]
        try:
            wait_until(
                lambda: any(future.done() for future in runs) or len(held_render_nodes(workspace)) == 12,
                GIVE_UP_SECONDS,
            )
            assert (len(held_render_nodes(workspace)), log.read_text().count("Accepted publickey")) == (12, logins)
        finally:
            farm.cancelled.set()
