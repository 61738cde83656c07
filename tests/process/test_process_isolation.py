"""What a run on the process runner can reach, and what happens on machines that cannot isolate it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pool.endless_run import endless_process_ids
from tests.temp_workspace import ROOT, finish, log_of, wait_until

REPORT_ACCESS = """
    import glob, json, os, sys
    def can_write(folder):
        try:
            open(os.path.join(folder, "written-by-a-run"), "w").close()
            return True
        except OSError:
            return False
    def text_of(path):
        return open(path).read() if os.access(path, os.R_OK) else ""
    folders = ["/", "/usr", "/etc", "/opt", "/dev", sys.prefix, sys.base_prefix, "/tmp", ".", "/dev/shm", "/root"]
    status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines() if ":\\t" in line)
    print(json.dumps({
        "writable": [folder for folder in folders if can_write(folder)],
        "sees_home": os.path.exists(os.environ["PRIVATE"]),
        "shadow": text_of("/etc/shadow"),
        "may_set_sysctls": os.access("/proc/sys/kernel/domainname", os.W_OK),
        "capabilities": int(status["CapEff"], 16) | int(status["CapBnd"], 16),
        "sees_the_farm": any("tasks.py" in text_of(file) for file in glob.glob("/proc/[0-9]*/cmdline")),
    }))
"""
ISOLATED = {
    "writable": ["/tmp", ".", "/dev/shm", "/root"],
    "sees_home": False,
    "shadow": "",
    "may_set_sysctls": False,
    "capabilities": 0,
    "sees_the_farm": False,
}
# Machines of other kinds, each made in a user namespace of the test's own.
NO_MORE = "echo 0 > /proc/sys/user/max_user_namespaces"
MACHINES = {
    "this-user": [],
    "ordinary-user": ["unshare", "--map-user=1000", "--map-group=1000"],
    "root-without-user-namespaces": ["unshare", "-r", "sh", "-c", f'{NO_MORE} && exec "$@"', "sh"],
    "no-namespaces": ["unshare", "-r", "sh", "-c", f'{NO_MORE} && exec setpriv --bounding-set=-all "$@"', "sh"],
    "pod": ["unshare", "-rm", "sh", "-c", 'mount --bind /dev/null /proc/uptime && exec "$@"', "sh"],
}


def on(machine, workspace, *words):
    if subprocess.run(["env", *MACHINES[machine], "true"], capture_output=True).returncode:
        pytest.skip("needs util-linux's unshare, and user namespaces")
    command = [*MACHINES[machine], sys.executable, ROOT / "tasks.py", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=workspace.root)


def repro_on(machine, workspace):
    return finish(on(machine, workspace, "repro", workspace.name, "--json")).json


@pytest.fixture
def access_report(workspace, monkeypatch):
    private = workspace.write("home/.netrc", "a password")
    monkeypatch.setenv("HOME", str(private.parent))
    workspace.scenario(REPORT_ACCESS, env={"PRIVATE": str(private)})


@pytest.mark.parametrize("machine", ["this-user", "ordinary-user", "root-without-user-namespaces"])
def test_a_run_writes_only_its_scratch_and_sees_nothing_private(workspace, here, access_report, machine):
    answer = repro_on(machine, workspace)
    assert answer["verdict"] == "clean", answer
    assert json.loads(Path(answer["log"]).read_text()) == ISOLATED


def test_a_pod_that_covers_part_of_proc_runs_only_with_partial_isolation(workspace, here, access_report):
    refused = repro_on("pod", workspace)
    assert (refused["verdict"], "isolation: partial" in refused["reason"]) == ("blocked", True), refused
    here(isolation="partial")
    answer = repro_on("pod", workspace)
    assert json.loads(Path(answer["log"]).read_text()) == {**ISOLATED, "sees_the_farm": True}
    assert any("isolation: partial" in warning for warning in answer["warnings"])


def test_a_machine_without_namespaces_runs_only_when_the_pool_says_so(workspace, here):
    workspace.scenario("import os\nprint(os.getcwd(), 'REPROFARM_CACHE' in os.environ)")
    refused = repro_on("no-namespaces", workspace)
    assert (refused["verdict"], "isolation: none" in refused["reason"]) == ("blocked", True), refused
    here(isolation="none", python=sys.executable)
    answer = repro_on("no-namespaces", workspace)
    assert any("NOT isolated" in warning for warning in answer["warnings"]), answer
    folder, has_host_variable = Path(answer["log"]).read_text().split()
    assert (os.path.exists(folder), has_host_variable) == (False, "False")


@pytest.mark.parametrize("isolation", ["full", "none"])
def test_a_killed_farm_leaves_no_daemon_and_no_scratch(workspace, here, tmp_path, monkeypatch, isolation):
    here(isolation=isolation, python=sys.executable)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    daemon = f"(setsid python -c 'import time; time.sleep(600)' lingering-{workspace.salt} &)"
    workspace.scenario(launch=f"mkdir -p shut/in && chmod 0 shut; {daemon}; sleep 600")
    farm = workspace.start("repro", workspace.name)
    try:
        wait_until(lambda: farm.poll() is not None or endless_process_ids(workspace), 300)
    finally:
        farm.kill()
    assert finish(farm).code == -signal.SIGKILL
    wait_until(lambda: not endless_process_ids(workspace) and not list(temporary.iterdir()), 300)


def test_assets_are_read_only_and_caches_last_even_below_the_systems_folders(workspace, here):
    here(assets={"weights": str(workspace.write("weights/w", "7").parent)})
    launch = "cat /usr/share/weights/w; touch /usr/share/weights/x || echo ' read-only'; ls ~/jit; touch ~/jit/kernel"
    workspace.scenario(
        launch=f"exec 2>/dev/null; {launch}", assets={"/usr/share/weights": "pool:weights"}, caches=["~/jit"]
    )
    first, second = workspace.repro(), workspace.repro()
    assert (log_of(first), first.caches) == ("7 read-only\n", "cold")
    assert (log_of(second), second.caches) == ("7 read-only\nkernel\n", "warm")
    assert not os.path.exists("/usr/share/weights")


def test_the_isolated_network_has_an_address_for_the_host_name(workspace, here):
    script = (
        "import os, socket\nsocket.create_server((socket.gethostname(), 8000))\nprint(os.listdir('/sys/class/net'))"
    )
    workspace.scenario(script, network="isolated")
    assert "'eth0'" in log_of(workspace.repro())


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"image": "rocm-7.0.0"}, "vendor image rocm-7.0.0"),
        ({"image": "example/server:1"}, "no container for the image example/server:1"),
        ({"apt": ["bash", "no-such-package | nor-this"]}, "apt-get install no-such-package)"),
        ({"apt": ["bash=0.1"]}, "apt-get install bash=0.1"),
        ({"memory": "128m"}, "cannot limit a run's `memory`"),
        ({"network": "open"}, "does not grant network"),
    ],
)
def test_what_needs_a_container_is_blocked(workspace, here, keys, cause):
    workspace.scenario(**keys)
    summary = workspace.repro()
    assert (summary.verdict, cause in summary.reason) == ("blocked", True), summary.reason


def test_any_alternative_meets_an_apt_need(workspace, here):
    workspace.scenario(apt=["no-such-package | bash"])
    assert workspace.repro().verdict == "clean"
