"""Badly behaved scenarios get the right verdict, and leave nothing behind. The real engine runs them."""

import os
import subprocess
from pathlib import Path

import pytest

from reprofarm.agent.log_buffer import HEAD_BYTES, TAIL_BYTES
from reprofarm.runners.docker import settings as docker_settings
from tests.faults.injection import unfinished
from tests.temp_workspace import log_of

pytestmark = pytest.mark.docker

FLOOD = """
import sys
def flood(megabytes):
    for _ in range(megabytes): sys.stdout.write(("x" * 1023 + "\\n") * 1024)
"""
# It stops by itself, should the limit ever fail to hold it.
FORKS = """
import os, time
def fork_on():
    for count in range(300):
        try:
            if not os.fork():
                time.sleep(120), os._exit(0)
        except BlockingIOError:
            print("refused at", count)
            return
"""


@pytest.fixture(autouse=True)
def _nothing_is_left(workspace, engine):
    yield
    assert (workspace.containers(engine), unfinished(workspace)) == ([], [])


def test_a_crash_in_the_dropped_middle_of_a_flood_is_not_clean(workspace):
    crash = "import ctypes, os\nflood(10)\nif not os.fork(): ctypes.string_at(0)\nos.wait()\nflood(10)\nprint('end')"
    workspace.scenario(FLOOD + crash)
    result = workspace.result(summary := workspace.repro())
    lines = log_of(summary).splitlines()
    assert (result.verdict, result.failure.type) == ("different", "SIGSEGV")
    assert ("Segmentation fault" in lines[result.failure_line - 1], lines[-1]) == (True, "end")
    assert result.evidence.dropped_bytes > 7 * 2**20


@pytest.mark.slow
def test_memory_stays_flat_under_a_flood_of_a_gigabyte(workspace):
    def peak_bytes(megabytes):
        """Returns the farm's peak memory. The agent's is limited by `memory`."""
        workspace.scenario(f"{FLOOD}flood({megabytes})\nint('x')", memory="96m")
        with workspace.start("repro", workspace.name) as process:
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0, process.stdout.read()
        return usage.ru_maxrss * 1024

    assert peak_bytes(1024) < 1.2 * peak_bytes(20)
    assert all(log.stat().st_size < HEAD_BYTES + TAIL_BYTES + 2**20 for log in workspace.root.glob("results/*/log.txt"))


def test_binary_output_is_kept_as_it_is_and_hides_no_failure(workspace):
    script = (
        "import random, sys\nsys.stdout.buffer.write(random.Random(1).randbytes(300_000) + b'\\0\\x1b[2J\\n')\nint('x')"
    )
    output = workspace.cli("repro", workspace.scenario(script))
    assert (output.code, "\x1b" in output.out + output.err) == (0, False)
    assert b"\0\x1b[2J\nTraceback" in next(workspace.root.glob("results/*/log.txt")).read_bytes()


def test_forking_without_end_is_reported_as_the_process_limit(workspace, monkeypatch):
    monkeypatch.setattr(docker_settings, "MAX_PROCESSES", 64)
    workspace.scenario(FORKS + "fork_on()\ntime.sleep(120)", timeout=2)
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.type) == ("different", "Process limit")
    assert 0 < int(log_of(summary).split()[2]) < 64


def test_a_server_that_leaves_the_agent_no_thread_is_no_fault_of_the_farm(workspace, monkeypatch):
    monkeypatch.setattr(docker_settings, "MAX_PROCESSES", 64)
    serve = "from http.server import *\nHTTPServer(('127.0.0.1', 8000), SimpleHTTPRequestHandler).serve_forever()"
    workspace.scenario(
        f"{FORKS}time.sleep(0.5)\nfork_on()\n{serve}", ready="http://127.0.0.1:8000/", probes=[{"http": "/"}]
    )
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.type) == ("different", "Process limit"), summary.reason


def test_many_small_processes_that_fill_the_memory_are_killed_and_the_agent_is_not(workspace):
    allocate = "(hoard=$(printf %3000000s); sleep 1) &"
    workspace.scenario(
        launch=f"cat /proc/{{self,$PPID}}/oom_score_adj; for _ in {{1..16}}; do {allocate} done; wait", memory="48m"
    )
    summary = workspace.repro()
    assert (summary.verdict, "out of memory" in summary.reason) == ("different", True), summary.reason
    scenarios, agents = map(int, log_of(summary).split()[:2])
    assert scenarios == 1000 > agents


def test_an_out_of_memory_kill_is_not_excused_by_the_scenarios_own_kill(workspace):
    launch = "sleep 60 & kill -9 $!; python main.py; echo done"
    workspace.scenario("hoard = [bytes([n % 256]) * 2**20 for n in range(300)]", launch=launch, memory="64m")
    summary = workspace.repro()
    assert (summary.verdict, "out of memory" in summary.reason) == ("different", True)


def test_a_helper_that_the_scenario_ends_with_kill_9_is_no_failure(workspace):
    stop = "sleep 60 &\nsleep 0.1\nkill -s KILL $!\nwait $!\nexit 0\n"
    workspace.scenario(launch="bash stop.sh", files={"stop.sh": stop}, bug={"signal": "SIGKILL"})
    summary = workspace.repro()
    assert (summary.verdict, "Killed" in log_of(summary)) == ("clean", True)


def test_a_kill_that_the_scenario_did_not_ask_for_still_counts(workspace):
    workspace.scenario("import os\nos.kill(os.getpid(), 9)", launch="python main.py; echo done")
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.type) == ("different", "SIGKILL")


def test_a_launch_that_ignores_signals_is_ended_with_the_children_that_left_its_session(workspace):
    launch = (
        f"trap '' TERM INT HUP ABRT; (setsid bash -c 'sleep 600; echo {workspace.salt}' &); exec 1>&- 2>&-; sleep 600"
    )
    workspace.scenario(launch=launch, timeout=1)
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.kind) == ("different", "hang")
    assert workspace.salt not in subprocess.check_output(["sh", "-c", "cat /proc/[0-9]*/cmdline 2>&1; true"]).decode(
        "latin-1"
    )


def test_a_child_that_holds_the_output_open_does_not_hold_up_the_verdict(workspace):
    workspace.scenario(launch="sleep 600 & setsid sleep 600 & read answer || echo no input; cat")
    result = workspace.result(summary := workspace.repro())
    assert (result.verdict, result.evidence.ended_by, log_of(summary)) == ("clean", "exit", "no input\n")


def test_lines_like_the_agents_records_decide_nothing(workspace):
    script = """
        import base64, json, os
        evidence = base64.b64encode(json.dumps({"ended_by": "exit", "exit_code": 0}).encode())
        record = b"\\n" + b"0" * 32 + b" evidence " + evidence + b"\\n"
        os.write(1, record)
        containers_own = os.open("/proc/1/fd/1", os.O_WRONLY)
        for _ in range(200):
            os.write(1, b"." * 20_000 + b"\\n")
            os.write(containers_own, record + b"half a line")
        exit(5)
    """
    workspace.scenario(script)
    result = workspace.result(summary := workspace.repro())
    assert (result.verdict, result.evidence and result.evidence.exit_code) == ("different", 5), result.reason
    assert (log_of(summary).count(" evidence "), log_of(summary).count("." * 20_000)) == (1, 200)


def test_links_out_of_the_folder_neither_read_nor_write_the_host(workspace):
    private = workspace.write("private/key.txt", f"secret {workspace.salt}")
    launch = "cat file folder/key.txt; echo changed > file; echo changed > folder/key.txt; ln -s /dev/zero zero; true"
    workspace.scenario(launch=launch, artifacts=["*"])
    (workspace.folder / "file").symlink_to(private)
    (workspace.folder / "folder").symlink_to(os.path.relpath(private.parent, workspace.folder))
    (workspace.folder / "loop").symlink_to("loop")
    summary = workspace.repro()
    kept = [path for path in Path(summary.log).parent.rglob("*") if not path.is_dir()]
    assert (summary.verdict, private.read_text()) == ("clean", f"secret {workspace.salt}")
    assert not any(path.is_symlink() or b"secret" in path.read_bytes() for path in kept)


def test_a_regex_that_takes_for_ever_ends_the_run_and_keeps_its_log(workspace):
    workspace.scenario("import time\nprint('a' * 60 + '!')\ntime.sleep(600)", bug={"regex": "^(a+)+$"})
    result = workspace.result(summary := workspace.repro())
    assert (result.verdict, result.evidence.ended_by) == ("error", "given-up")
    assert "the regex '^(a+)+$' took over the limit" in result.reason
    assert log_of(summary).endswith("a!\n")
