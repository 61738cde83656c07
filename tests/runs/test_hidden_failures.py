"""Launches as people write them, run by the real bash and Python under the agent's hooks, and then judged."""

import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from reprofarm.agent import hidden_failures, python_hook
from reprofarm.agent.tracing import Tracing
from reprofarm.scenario.schema import Bug, Expect, Healthy, Setup
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.judge import judge

RUNS = "import subprocess, sys\nsubprocess.run([sys.executable, 'broken.py']{})\nprint('served')"
FILES = {
    "work.py": "print('served')",
    "broken.py": "import absent",
    "bug.py": "int('x')",
    "gives_up.py": "raise SystemExit(3)",
    "refuses.py": "import sys\nsys.exit('unknown flag')",
    "retries.py": "import sys\ntry: sys.exit(2)\nexcept SystemExit: pass\nprint('served')",
    "talks.py": "for number in range(10**6): print(number)",
    "handles.py": "import traceback\ntry: {}[0]\nexcept KeyError: traceback.print_exc()",
    "thread.py": "import threading\nthreading.Thread(target=lambda: {}[0]).start()\nprint('served')",
    "worker.py": "import multiprocessing\nmultiprocessing.get_context('fork').Process(target=lambda: {}[0]).start()",
    "task.py": "import asyncio\nasync def fail(): {}[0]\nasync def main():\n asyncio.create_task(fail())\n"
    " await asyncio.sleep(0)\nasyncio.run(main())",
    "ignores.py": RUNS.format(""),
    "probes.py": RUNS.format(", capture_output=True"),
    "piped.sh": "set -eux\npython broken.py 2>&1 | tee log\n",
    "fallback.sh": "python broken.py || python work.py\n",
    "check.sh": "python broken.py\n",
}


@pytest.fixture
def launched(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def launch(command, bug=Bug(exception="ValueError"), healthy=Healthy(), **env):  # noqa: B008
        path = f"{Path(sys.executable).parent}:{os.defpath}"
        tracing = Tracing(str(tmp_path / ".trace"), {"PATH": path, **env})
        tracing.install(Path(python_hook.__file__).read_text(), (), (), may_write=False)
        trace = tracing.new_trace()
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["/bin/bash", "-c", command], cwd=tmp_path, env=tracing.env | trace.env, **streams)
        evidence = {"ended_by": "exit", "exit_code": done.returncode, "judged_bytes": len(done.stdout)}
        evidence["hidden_failures"] = hidden_failures.CommandHistory(command, trace.read(), str(tmp_path)).failures({})
        setup = Setup("reported", "image", command, Expect(bug, healthy))
        return judge(setup, msgspec.convert(evidence, Evidence), done.stdout), done.stdout.decode()

    return launch


@pytest.mark.parametrize(
    ("command", "failure"),
    [
        ("python broken.py 2>&1 | tee log", "ModuleNotFoundError"),
        ("python broken.py\npython work.py", "ModuleNotFoundError"),
        ("python broken.py > log 2>&1; echo served", "ModuleNotFoundError"),
        ("python broken.py || true", "ModuleNotFoundError"),
        ("python broken.py && echo served; echo over", "ModuleNotFoundError"),
        ("python broken.py | head -1", "ModuleNotFoundError"),
        ("{ python broken.py; echo served; } | cat", "ModuleNotFoundError"),
        ("python broken.py & python work.py & wait", "ModuleNotFoundError"),
        ("bash piped.sh", "ModuleNotFoundError"),
        ("sh piped.sh", "ModuleNotFoundError"),
        ("python ignores.py", "ModuleNotFoundError"),
        ("python thread.py", "KeyError"),
        ("python worker.py", "KeyError"),
        ("python task.py", "KeyError"),
        ("A=$(echo 1) timeout 60 python gives_up.py | grep -v x | tee log", "Exit"),
        ("(cd . && python gives_up.py) 2>&1 | tee log", "Exit"),
        ("for _ in 1 2; do python gives_up.py; done; echo $?", "Exit"),
        ("python gives_up.py & wait", "Exit"),
        ("sh -c 'exit 3' | tee log; python work.py", "Exit"),
        ("main() { python gives_up.py 2>&1 | tee log; }; main", "Exit"),
        ("{ python gives_up.py; echo next; } 2>&1 | tee log", "Exit"),
        ("sh -c 'python refuses.py | tee log'", "Exit"),
        ("python refuses.py | head -100", "Exit"),
        ("cd absent && python work.py; echo over", "Exit"),
        ("python broken.py && echo served; python work.py", "ModuleNotFoundError"),
        ("trap 'echo failed' ERR; python broken.py; python work.py", "ModuleNotFoundError"),
        ("python gives_up.py & wait; pkill -x absent; echo over", "Exit"),
    ],
)
def test_a_failure_whose_exit_code_was_hidden_is_not_clean(launched, command, failure):
    judgement, _ = launched(command)
    assert (judgement.verdict, judgement.failure.type) == ("different", failure), judgement.reason


@pytest.mark.parametrize(
    "command",
    [
        "python talks.py | head -1",
        "python talks.py 2>&1 | head -1",
        "python handles.py 2>&1 | tee log; echo over",
        "python probes.py",
        "python broken.py || python work.py",
        "if python broken.py; then echo has it; fi; python work.py",
        "python broken.py; if [ $? != 0 ]; then python work.py; fi",
        "bash check.sh || python work.py",
        "sh fallback.sh",
        "either() { python broken.py || python work.py; }; either",
        "for code in 1 0; do python -c 'import sys; exit(int(sys.argv[1]))' $code && break; done",
        "absent-tool --version; ls | grep vllm; python work.py; grep -c Error work.py; true",
        "python work.py; grep x work.py | while read -r _; do :; done; true",
        "python work.py; absent-cleanup || true",
        "python -c 'import time; time.sleep(60)' & python work.py; kill $!; wait",
        "python work.py & python work.py & wait",
        "python -m pip show absent; python work.py",
        "has_it() { python broken.py; }; has_it || python work.py",
        "sh -c 'python broken.py && exit; python work.py'",
        "echo \"flash_attn: $(python -c 'import absent' 2>/dev/null)\"; python work.py",
        "python work.py; python -c 'import absent' 2>/dev/null || echo no plot",
        "python work.py; (grep -q x work.py); echo over",
        "timeout .1 python -c 'import time; time.sleep(60)' & python work.py; wait",
        "sh -c 'python retries.py | cat'",
    ],
)
def test_a_healthy_launch_stays_clean(launched, command):
    judgement, _ = launched(command)
    assert judgement.verdict == "clean", judgement.reason


def test_the_sign_of_health_excuses_only_a_failure_that_the_launch_checked(launched):
    healthy = Healthy(log="served")
    assert launched("python work.py; python broken.py || true", healthy=healthy)[0].verdict == "clean"


def test_the_sign_of_health_does_not_excuse_a_crash(launched):
    assert launched("python broken.py; echo served", healthy=Healthy(log="served"))[0].verdict == "different"


def test_the_bug_is_seen_though_its_output_was_thrown_away(launched):
    judgement, log = launched("python bug.py 2>/dev/null | cat", Bug(exception="ValueError", exit=1))
    assert (judgement.verdict, judgement.line, log) == ("reproduced", None, "")


def test_the_hooks_change_nothing_that_a_script_sees(launched, tmp_path):
    (tmp_path / "own-env").write_text("OWN=read")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/sitecustomize.py").write_text("print('own sitecustomize')")
    command = """set -eu; IFS=,
        mkdir -p a && echo "$_ $OWN"
        (exit 4) | true; echo "${PIPESTATUS[*]}"
        (exit 5) || echo $?
        python -c 'import os; print(os.environ["BASH_ENV"])'
        tidy() { trap 'echo tidied' RETURN; echo working; }; tidy
        set -x; true"""
    _, log = launched(command, BASH_ENV="own-env", PYTHONPATH="lib")
    assert log.splitlines() == ["a read", "4,0", "5", "own sitecustomize", "own-env", "working", "tidied", "+ true"]


def test_the_hook_leaves_the_exit_code_of_an_uncaught_ctrl_c_as_python_gives_it(launched):
    _, log = launched("python -c 'raise KeyboardInterrupt' | cat; echo code ${PIPESTATUS[0]}")
    assert "code 130" in log
