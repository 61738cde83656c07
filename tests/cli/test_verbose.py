"""`--verbose`: the log that a user sends with a bug report."""

import logging
import os
import pty
import re
import subprocess
import sys
from collections import namedtuple

import pytest

from reprofarm import VERSION, repro
from reprofarm.errors import Blocked
from reprofarm.verbose import get_logger
from tests.temp_workspace import ROOT


@pytest.fixture(autouse=True)
def _no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")


@pytest.mark.parametrize("words", [["list", "--json", "--verbose"], ["--verbose", "list", "--json"]], ids=" ".join)
def test_the_log_opens_with_the_context_and_leaves_the_answer_alone(workspace, words):
    workspace.scenario()
    workspace.pool(runners={"local": {}})
    quiet = workspace.cli("list", "--json")
    verbose = workspace.cli(*words)
    assert (verbose.code, verbose.out, quiet.err) == (0, quiet.out, "")
    version, command_line, root, pool = verbose.err.splitlines()[:4]
    assert f"reprofarm {VERSION}, Python 3." in version
    assert command_line.endswith(" ".join(words))
    assert root.endswith(f"workspace: {workspace.root}")
    assert pool.endswith(f"pool file: {workspace.root}/pool.yaml")


def test_an_error_is_logged_with_the_place_that_raised_it(workspace):
    output = workspace.cli("show", "absent", "--verbose")
    assert output.code == 2
    assert re.search(r"BadInput: no scenario is named .* \(raised at .*workspace.py:\d+\)", output.err)
    assert output.err.splitlines()[-1].startswith("error: no scenario is named")


def test_the_log_shows_no_secret_and_no_control_code(workspace, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "of-the-machine")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:of-the-index@index.invalid/simple")
    name = workspace.scenario(env={"MY_API_KEY": "of-the-scenario"})
    flags = ["--env", "DB_PASSWORD=two of-the-flag", "--env=MY_TOKEN=two of-the-other", "--env", "A=\x1b[2J\x07"]
    flags += ["--env", "B=of-the-machine", "--pin", "a @ https://me:of-the-pin@host.invalid/a.whl"]
    output = workspace.cli("repro", name, "--runner", "local", *flags, "--verbose")
    assert output.code == 3
    assert "DB_PASSWORD=REDACTED" in output.err
    assert "of-the-" not in output.err
    assert not {"\x1b", "\x07"} & set(output.err)


def test_a_record_holds_the_chain_of_causes_and_survives_a_wrong_call(caplog):
    logger = get_logger("reprofarm.tested")
    with caplog.at_level(logging.DEBUG, "reprofarm"):
        try:
            raise ValueError("outer") from OSError("https://me:" + "hunter" + "22@host.invalid")
        except ValueError:
            logger.debug("failed with %s", {"HF_TOKEN": "hunter33"}, exc_info=True)
        logger.debug("%s and %s", "only one")
    chain, wrong = caplog.messages
    assert "OSError" in chain
    assert "ValueError: outer" in chain
    assert "hunter22" not in chain
    assert "hunter33" not in chain
    assert "only one" in wrong


def test_on_a_terminal_a_record_erases_the_progress_line_first():
    code = "from reprofarm.verbose import *; show_log(); show_log(); get_logger('reprofarm.x').debug('a\\nb')"
    terminal, other_end = pty.openpty()
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, stderr=other_end, env={**os.environ, "TERM": "xterm"})
    shown = os.read(terminal, 1000)
    os.close(terminal)
    os.close(other_end)
    assert shown.startswith(b"\r\x1b[2K")
    assert shown.endswith(b"reprofarm.x: a\r\n    b\r\n")
    assert shown.count(b"reprofarm.x") == 1


def test_a_named_tuple_keeps_the_field_name_that_shows_its_secret(caplog):
    login = namedtuple("Login", "user password")("me", "swordfish")
    with caplog.at_level(logging.DEBUG, "reprofarm"):
        get_logger("reprofarm.tested").debug("signing in with %s", login)
    assert caplog.messages == ["signing in with {'user': 'me', 'password': 'REDACTED'}"]


def test_a_secret_of_a_scenarios_file_is_known_while_its_packages_are_installed(workspace, monkeypatch, caplog):
    secret = f"of-the-file-{workspace.salt}"
    name = workspace.scenario(files={"login.env": f"DB_PASSWORD={secret}\n"})

    def prepare(*_):
        get_logger("reprofarm.tested").debug("the index refused %s", secret)
        raise Blocked("it does not install")

    farm = workspace.farm()
    monkeypatch.setattr(farm.runners("local")[0], "prepare", prepare)
    with caplog.at_level(logging.DEBUG, "reprofarm"):
        repro(farm, name, runner="local")
    assert "the index refused REDACTED" in caplog.messages


def test_a_closed_standard_error_does_not_change_the_answer(workspace):
    command = ["sh", "-c", 'exec "$@" 2>&-', "sh", sys.executable, ROOT / "tasks.py", "list", "--verbose"]
    assert subprocess.run(command, cwd=workspace.root, stdout=subprocess.DEVNULL).returncode == 0
