"""Scripts that really fail, in real containers."""

import pytest

from tests.temp_workspace import log_of

pytestmark = pytest.mark.docker


def test_the_expected_exception_is_reproduced_and_its_log_is_the_scripts_alone(workspace):
    workspace.scenario("print('开始')\nint('x')", bug={"exception": "ValueError", "message": "invalid literal"})
    output = workspace.cli("repro", workspace.name, "--json")
    answer = output.json
    assert (output.code, answer["verdict"], answer["runs"], answer["seen"]) == (0, "reproduced", 1, 1)
    assert (answer["setup"], answer["stand_in"], answer["runner"], answer["devices"]) == ("reported", None, "local", [])
    assert set(answer["failure"]) == {"kind", "type", "message", "fingerprint"}
    with open(answer["log"]) as log:
        lines = log.read().splitlines()
    assert (lines[0], lines[-1]) == ("开始", "ValueError: invalid literal for int() with base 10: 'x'")


def test_a_healthy_script_is_clean_and_exits_1(workspace):
    workspace.scenario("print('fine')")
    output = workspace.cli("repro", workspace.name)
    assert output.code == 1
    assert output.out.startswith("clean")


def test_expected_text_in_a_quoted_source_line_is_another_failure(workspace):
    workspace.scenario("raise ValueError('no kernel ' + missing)", bug={"log": "no kernel"})
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.type) == ("different", "NameError")


def test_a_segmentation_fault_is_a_signal_with_its_python_stack(workspace):
    workspace.scenario("import ctypes\ndef crash(): ctypes.string_at(0)\ncrash()", bug={"signal": "SIGSEGV"})
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.kind, summary.failure.type) == ("reproduced", "signal", "SIGSEGV")
    assert "in crash" in log_of(summary)


def test_a_worker_that_crashed_is_not_clean_though_its_parent_exits_0(workspace):
    workspace.scenario("import ctypes, os\nif not os.fork(): ctypes.string_at(0)\nos.wait()")
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.type) == ("different", "SIGSEGV")


def test_a_hang_shows_every_stuck_stack_and_the_agents_kill_is_no_signal(workspace):
    script = """
        import os, threading
        def parent_waits(): threading.Event().wait()
        def child_waits(): threading.Event().wait()
        print("sent")
        parent_waits() if os.fork() else child_waits()
    """
    workspace.scenario(script, bug={"hang": True, "log": "sent"}, timeout=3)
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.kind) == ("reproduced", "hang")
    assert "in parent_waits" in log_of(summary)
    assert "in child_waits" in log_of(summary)

    workspace.scenario(script, bug={"signal": "SIGABRT"}, timeout=1)
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.kind) == ("different", "hang")


def test_a_process_that_lingers_after_the_bug_is_stopped(workspace):
    script = """
        import signal, threading, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Thread(target=int, args=["x"]).start()
        time.sleep(600)
    """
    workspace.scenario(script, timeout=300)
    result = workspace.result(workspace.repro())
    assert (result.verdict, result.evidence.ended_by, result.evidence.exit_code) == ("reproduced", "bug-seen", None)


def test_a_bug_with_an_exit_code_is_waited_for(workspace):
    workspace.scenario("import time\nprint('bad state')\ntime.sleep(2)\nexit(7)", bug={"log": "bad state", "exit": 7})
    assert workspace.repro().verdict == "reproduced"


def test_an_out_of_memory_kill_is_named(workspace):
    workspace.scenario("hoard = [b'x' * 2**20 + bytes([n % 256]) for n in range(999)]", memory="64m")
    summary = workspace.repro()
    assert summary.verdict == "different"
    assert "out of memory" in summary.reason


def test_a_flood_keeps_its_head_its_tail_and_the_bug(workspace):
    script = """
        import sys
        def flood(megabytes): sys.stdout.write(("x" * 1023 + "\\n") * 1024 * megabytes)
        print("head"); flood(16); print("the bug"); flood(16); print("tail"); exit(3)
    """
    workspace.scenario(script, bug={"log": "the bug", "exit": 3})
    summary = workspace.repro()
    log = log_of(summary)
    assert summary.verdict == "reproduced"
    assert log.startswith("head\n")
    assert log.endswith("tail\n")
    assert len(log) < 16 * 2**20
    assert any("too long" in warning for warning in summary.warnings)


def test_a_script_that_kills_the_agent_is_an_error_and_no_verdict(workspace):
    workspace.scenario(launch="kill -9 $PPID; sleep 60")
    summary = workspace.repro()
    assert (summary.verdict, summary.runs, summary.failure) == ("error", 0, None)


def test_a_run_sees_only_its_own_copy_and_variables(workspace, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hidden")
    script = """
        import os, sys
        assert "HOST_SECRET" not in os.environ and "LANG" not in os.environ
        assert os.environ["PYTHONPATH"] == "lib" and os.environ["MODE"] == "off"
        assert sys.stdin.read() == ""
        assert not os.path.exists("link")
        assert len(open("/proc/net/route").readlines()) <= 1
        os.remove("main.py")
    """
    # The agent imports json, and must not find the scenario's.
    env = {"PYTHONPATH": "lib", "MODE": "off", "LANG": None}
    workspace.scenario(script, env=env, files={"lib/json.py": "raise SystemExit(9)", "json.py": "raise SystemExit(9)"})
    (workspace.folder / "link").symlink_to(workspace.write("private.txt", "hidden"))
    summary = workspace.repro()
    assert summary.verdict == "clean", log_of(summary)
    assert (workspace.folder / "main.py").exists()
