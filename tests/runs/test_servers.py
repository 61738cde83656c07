"""Real servers in real containers, probed from inside."""

import json
from pathlib import Path

import pytest

from reprofarm import verify
from reprofarm.scenario.changes import change_from_flags
from tests.temp_workspace import log_of

pytestmark = pytest.mark.docker

SERVER = (Path(__file__).parent / "samples/toy-server/server.py").read_text()
READY = "http://127.0.0.1:8000/health"
LOOP = "你好，我是助手。" * 40


def served(workspace, *probes, **keys):
    workspace.scenario(SERVER, **{"ready": READY, "probes": list(probes), "bug": {"exception": "MemoryError"}, **keys})
    return workspace.repro()


def client(path):
    return f"python -c \"import urllib.request as u; print(u.urlopen('http://127.0.0.1:8000/{path}').read())\""


def test_every_kind_of_probe_passes_and_is_kept_as_evidence(workspace):
    summary = served(
        workspace,
        {"chat": "你是谁？", "contains": "我是", "params": {"seed": 7}},
        {"chat": "你是谁？", "contains": "小模型", "params": {"stream": True}},
        {"http": "/echo", "json": {"a": [1]}, "contains": "[1]"},
        {"run": client("health"), "contains": "ok"},
        {"http": "/together", "repeat": 8, "concurrency": 4},
        launch="python main.py &",
    )
    assert (summary.verdict, summary.probes.passed) == ("clean", 12), summary.reason
    whole, streamed, _, command, *_ = workspace.result(summary).evidence.exchanges
    assert (whole.request["model"], whole.request["seed"], whole.status) == ("toy", 7, 200)
    assert whole.reply.text == streamed.reply.text == "我是一个小模型。"
    assert command.exit_code == 0
    assert whole.seconds > 0


def test_a_status_is_reproduced_with_the_servers_own_error_and_ends_the_probes(workspace):
    summary = served(workspace, {"http": "/divide"}, {"http": "/stuck"}, bug={"status": 500})
    assert (summary.verdict, summary.failure.type, summary.probes.made) == ("reproduced", "ZeroDivisionError", 1)


def test_a_probe_that_times_out_is_a_hang_with_the_servers_stack(workspace):
    summary = served(workspace, {"http": "/stuck", "timeout": 1}, bug={"hang": True})
    assert (summary.verdict, summary.failure.kind) == ("reproduced", "hang")
    assert "in stuck" in log_of(summary)


def test_a_server_that_dies_is_judged_from_its_log(workspace):
    summary = served(workspace, {"http": "/crash"}, bug={"signal": "SIGSEGV"})
    assert (summary.verdict, workspace.result(summary).evidence.ended_by) == ("reproduced", "exit")
    summary = served(workspace, launch="python -c 'import absent'")
    assert (summary.verdict, summary.failure.type) == ("different", "ModuleNotFoundError")


def test_a_server_that_is_never_ready_is_not_clean(workspace):
    assert "was not ready" in served(workspace, launch="sleep 600", ready_timeout=1).reason


@pytest.mark.parametrize("path", ["poison", "kill"])
def test_a_worker_that_died_behind_a_successful_probe_is_not_clean(workspace, path):
    summary = served(workspace, {"run": client(path)})
    assert (summary.verdict, summary.probes.passed) == ("different", 1)
    assert "lost a worker" in summary.reason


def test_a_stream_that_breaks_off_is_not_clean(workspace):
    summary = served(workspace, {"chat": "你好", "params": {"stream": True}}, env={"BREAK_OFF": "1"})
    assert summary.verdict == "different"
    assert "broke off" in summary.reason


def test_a_server_with_no_probes_proves_no_fix_of_a_failure_after_its_start(workspace):
    script = SERVER.replace('return "ok"', 'threading.Timer(0.5, int, [os.environ["N"]]).start()')
    workspace.scenario(script, ready=READY, env={"N": "x"})
    answer = verify(workspace.farm(), workspace.name, change=change_from_flags(env=["N=1"]))
    assert answer.verdict == "unproven"
    assert "no probes" in answer.reason


def test_a_degenerate_reply_is_the_bug_or_else_unhealthy(workspace):
    summary = served(workspace, {"chat": "你好"}, env={"REPLY": LOOP}, bug={"reply": "degenerate"})
    assert (summary.verdict, summary.failure.kind) == ("reproduced", "wrong-output")
    assert "characters" in summary.failure.message
    assert served(workspace, {"chat": "你好"}, env={"REPLY": LOOP}).verdict == "different"


def test_a_scripts_replies_are_judged_and_their_absence_is_not_clean(workspace):
    files = {"made.jsonl": json.dumps({"response": LOOP})}
    keys = {"replies": {"file": "out/*.jsonl"}, "bug": {"reply": "degenerate"}, "files": files}
    workspace.scenario(launch="mkdir out && cp made.jsonl out/", **keys)
    assert workspace.repro().verdict == "reproduced"
    workspace.scenario(launch="true", **keys)
    assert "wrote no replies" in workspace.repro().reason


def test_a_recorded_reference_catches_a_fluent_but_wrong_reply(workspace):
    keys = {"reference": {"file": "reference.json"}, "bug": {"reply": "diverged"}, "env": {"REPLY": "Lyon is it."}}
    assert "record" in served(workspace, {"chat": "The capital of France?"}, **keys).reason
    assert workspace.cli("record", workspace.name, "--env", "REPLY=Paris is the capital.").code == 0
    summary = workspace.repro()
    assert (summary.verdict, summary.failure.type) == ("reproduced", "DivergentReply")
    assert workspace.repro(env=["REPLY=Paris is the capital."]).verdict == "clean"


def test_a_cache_is_cold_then_warm_and_never_shared_with_other_variables(workspace, engine):
    image = workspace.image("unprivileged", "FROM python-3.11\nUSER 1234")
    workspace.scenario(launch="ls /jit; touch /jit/kernel", caches=["/jit"], image=image)
    runs = [workspace.repro(), workspace.repro(), workspace.repro(env=["USE_AITER=0"])]
    assert [(run.caches, log_of(run)) for run in runs] == [("cold", ""), ("warm", "kernel\n"), ("cold", "")]
    for volume in engine.api.volumes({"label": f"reprofarm.scenario={workspace.name}"})["Volumes"]:
        engine.api.remove_volume(volume["Name"])
