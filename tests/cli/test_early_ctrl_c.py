"""Ctrl-C before a task has started. A module that is put first on the path sends it, so that nothing is timed."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tomllib

import pytest

from tests.temp_workspace import ROOT

SEND = "import os, signal\nos.kill(os.getpid(), signal.SIGINT)\n"
SEND_IN_A_CALLBACK = """import os, signal, time
class Callback:
    def __del__(self):
        os.kill(os.getpid(), signal.SIGINT)
Callback()
time.sleep(60)
"""
ENTRY_POINT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["reprofarm"]
INSTALLED = [sys.executable, "-c", "from {} import {} as main; main()".format(*ENTRY_POINT.split(":"))]
TASKS = [sys.executable, ROOT / "tasks.py"]


def assert_interrupted(command, **env):
    done = subprocess.run(
        [*command, "list", "--json"],
        env={**os.environ, **env},
        cwd=ROOT,
        capture_output=True,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job starts with it ignored
    )
    assert "Traceback" not in done.stderr
    assert done.stderr.endswith("error: interrupted\n")
    assert (done.returncode, json.loads(done.stdout)) == (130, {"error": "interrupted"})


@pytest.mark.parametrize(
    ("command", "module", "code"),
    [(INSTALLED, "msgspec", SEND), (TASKS, "msgspec", SEND), (TASKS, "yaml", SEND_IN_A_CALLBACK)],
    ids=["installed", "tasks.py", "in-a-callback"],
)
def test_during_imports(tmp_path, command, module, code):
    (tmp_path / f"{module}.py").write_text(code)
    assert_interrupted(command, PYTHONPATH=str(tmp_path))


def test_while_python_starts(tmp_path):
    if subprocess.run(["env", "--block-signal=INT", "true"]).returncode or not (ROOT / ".venv").exists():
        pytest.skip("needs GNU env, and the checkout's .venv")
    (tmp_path / "sitecustomize.py").write_text(SEND)
    assert_interrupted([ROOT / "invoke"], PYTHONPATH=str(tmp_path))


def test_while_the_launcher_installs_packages(tmp_path):
    shutil.copy(ROOT / "invoke", tmp_path)
    (tmp_path / "requirements.lock").touch()
    python = tmp_path / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\n[ "$3" = --version ] || { echo Traceback >&2; kill -INT 0; }\n')
    python.chmod(0o755)
    assert_interrupted([tmp_path / "invoke"])
