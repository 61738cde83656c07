"""Work and servers that outlive their launch, the files that a run writes, and pauses. In real containers."""

import json
import signal
import time
from pathlib import Path

import pytest

from tests.temp_workspace import finish, log_of, wait_until

pytestmark = pytest.mark.docker

SERVER = (Path(__file__).parent / "samples/toy-server/server.py").read_text()
READY = "http://127.0.0.1:8000/health"
LATE = "import sys, time\ntime.sleep(1.2)\n"  # later than the agent waits for remaining processes


def test_work_in_the_background_is_waited_for_with_its_exit_code(workspace):
    launch = "python -V\n(python -V; nohup python main.py >out 2>&1) &\nsleep 0.1"
    workspace.scenario(LATE + "sys.exit(7)", launch=launch, bug={"exit": 7})
    assert workspace.repro().verdict == "reproduced"


def test_a_helper_that_is_left_running_is_not_waited_for(workspace):
    script = "import subprocess\nsubprocess.Popen(['python', '-m', 'http.server', '81'], start_new_session=True)"
    launch = "python -m http.server 80 & python main.py; pkill -f 'server 82'; python -V & tail -f /dev/null &"
    workspace.scenario(script, launch=launch, timeout=60)
    result = workspace.result(workspace.repro())
    assert (result.verdict, result.evidence.ended_by) == ("clean", "exit")


def test_a_server_in_a_session_of_its_own_is_probed_and_its_log_file_is_read(workspace):
    launch = "setsid nohup python main.py > server.log 2>&1 &"
    bug = {"exception": "ZeroDivisionError", "status": 500}
    workspace.scenario(SERVER, launch=launch, ready=READY, probes=[{"http": "/divide"}], bug=bug)
    assert workspace.repro().verdict == "reproduced"


@pytest.mark.slow
def test_the_probes_wait_for_what_the_launch_does_after_starting_its_server(workspace):
    files = {"load_model.py": LATE + "open('absent')"}
    launch = "python main.py &\nsleep 1\npython load_model.py\nwait"
    workspace.scenario(SERVER, launch=launch, files=files, ready=READY, probes=[{"http": "/health"}], ready_timeout=60)
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.type) == ("different", "FileNotFoundError")


@pytest.mark.slow
def test_a_server_in_the_foreground_is_not_waited_for_nor_blamed_for_an_earlier_exit_code(workspace):
    launch = "python -m http.server 80 &\nls absent\npython main.py 2>&1 | tee log"
    workspace.scenario(SERVER, launch=launch, ready=READY, probes=[{"http": "/health"}], ready_timeout=60)
    summary = workspace.repro()
    assert (summary.verdict, summary.warnings) == ("clean", ())


@pytest.mark.slow
def test_a_secret_that_a_script_sets_is_in_no_output(workspace):
    key = f"Zx9{workspace.salt}Qw7"
    files = {"run.sh": f"export VLLM_API_KEY={key}\npython main.py"}
    workspace.scenario("import os\nint(os.environ['VLLM_API_KEY'])", launch="bash run.sh", files=files)
    output = workspace.cli("repro", workspace.name, "--json")
    assert ("REDACTED" in output.json["failure"]["message"], workspace.cli("report", "--out", "site").code) == (True, 0)
    assert not [page for page in workspace.root.glob("site/**/*.html") if key in page.read_text()]


def test_a_scripts_log_file_is_judged_but_not_its_earlier_lines_or_a_file_of_data(workspace):
    launch = "python main.py first >> run.log; python main.py data > data.json; python main.py shown > b.log; cat b.log"
    workspace.scenario(
        "import sys\nprint(sys.argv[1])", launch=launch, files={"run.log": "earlier\n"}, bug={"log": "first"}
    )
    summary = workspace.repro()
    assert (summary.verdict, log_of(summary)) == ("reproduced", "shown\nfirst\n")


def test_a_probe_fails_on_an_error_body_and_on_a_client_whose_crash_is_piped_away(workspace):
    probes = [{"http": "/echo", "json": {"error": "no blocks"}}, {"run": "python -c 'import absent' | cat"}]
    workspace.scenario(SERVER, ready=READY, probes=[*probes, {"run": "yes | head -1"}])
    problems = [exchange.problem for exchange in workspace.result(workspace.repro()).evidence.exchanges]
    assert problems == ['answered with an error: {"error": "no blocks"}', "ran a command that exited with code 1", None]


@pytest.mark.slow
def test_a_crash_that_leaves_a_thread_running_is_no_hang(workspace):
    script = "import threading\nthreading.Timer(600, print).start()\nopen('absent')"
    workspace.scenario(script, bug={"hang": True}, timeout=2)
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.type) == ("different", "FileNotFoundError")


@pytest.mark.slow
def test_a_run_that_warns_of_the_bug_is_given_time_to_show_its_health(workspace):
    script = """
        import logging, time
        try:
            int("x")
        except ValueError:
            logging.warning("using the plain kernel", exc_info=True)
        time.sleep(2)
        print("served")
    """
    workspace.scenario(script, expect={"healthy": {"log": "served"}})
    assert workspace.repro().verdict == "clean"


def test_only_what_the_run_wrote_counts_as_its_replies_and_artifacts(workspace):
    looping, sound = (json.dumps({"response": text}) + "\n" for text in ("好的" * 200, "Two and two make four."))
    files = {"out/old.jsonl": looping, "out/touched.jsonl": looping, "out/grown.jsonl": looping, "sound": sound}
    keys = {"replies": {"file": "out/*"}, "bug": {"reply": "degenerate"}, "artifacts": ["out/old*", "*.txt"]}
    names = "".join(f"open({(name + '.txt').encode('gbk')!r}, 'w')\n" for name in ("日志", "结果"))
    launch = "touch out/touched.jsonl; cat sound >> out/grown.jsonl; python main.py"
    workspace.scenario(names, launch=launch, files=files, **keys)
    summary = workspace.repro()
    assert (summary.verdict, workspace.result(summary).evidence.reply_files) == ("clean", (sound,))
    assert len(list(Path(summary.log).parent.glob("artifacts/*"))) == 2
    assert "The artifact out/old* was there before the run, which did not write it." in summary.warnings


@pytest.mark.slow
def test_a_file_that_a_build_step_removed_stays_removed(workspace):
    workspace.scenario(launch="ls", build=["rm main.py"])
    assert log_of(workspace.repro()).split() == ["salt", "scenario.yaml"]


def stalled(workspace, pause, resume):
    script = "import time\nprint('started')\ntime.sleep(1)\nfor _ in range(60_000): print('.' * 99)"
    process = workspace.start("repro", workspace.scenario(script, bug={"hang": True}, timeout=10), "--json")
    wait_until(lambda: "started" in workspace.logs_under_way())
    pause(process)
    time.sleep(12)
    resume(process)
    return finish(process).json["verdict"]


@pytest.mark.slow
def test_a_suspended_farm_is_not_the_scenarios_hang(workspace):
    pause, resume = (lambda farm, sent=sent: farm.send_signal(sent) for sent in (signal.SIGSTOP, signal.SIGCONT))
    assert stalled(workspace, pause, resume) == "clean"


@pytest.mark.slow
def test_a_paused_container_is_not_the_scenarios_hang(workspace, engine):
    def container():
        return workspace.containers(engine)[0]["Id"]

    assert (
        stalled(workspace, lambda _: engine.api.pause(container()), lambda _: engine.api.unpause(container()))
        == "clean"
    )
