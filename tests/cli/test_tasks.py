"""The command line. None of this needs an engine."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.stand_in import make_host
from tests.temp_workspace import ROOT, SHARED


@pytest.fixture(autouse=True)
def _no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")


@pytest.fixture
def shipped(workspace):
    """The shipped scenarios, with results kept out of the checkout."""
    (workspace.root / "scenarios").rmdir()
    (workspace.root / "scenarios").symlink_to(ROOT / "scenarios")
    workspace.pool(runners={"local": {"stand_in_root": str(workspace.root)}})
    return workspace


@pytest.mark.parametrize(
    "words",
    [["repro"], ["rerpo", "x"], ["repro", "x", "--dry"], ["repro", "x", "--repeat", "x"], ["repro", "absent"]],
    ids=" ".join,
)
def test_bad_usage_exits_2_with_one_json_object(workspace, words):
    output = workspace.cli(*words, "--json")
    assert (output.code, list(output.json)) == (2, ["error"])
    assert "Traceback" not in output.err


def test_help_is_not_taken_for_a_name(workspace):
    output = workspace.cli("repro", "--help")
    assert output.code == 0
    assert "--repeat" in output.out


def test_one_bad_scenario_stops_no_other(workspace):
    workspace.scenario(name="good", title="[bold]标题[/] \x1b[2J")
    workspace.write("scenarios/bad/scenario.yaml", "title: t\nimage: i\nlanuch: x\n")
    listing = workspace.cli("list")
    assert listing.code == 0
    assert "[bold]标题[/]" in listing.out
    assert "\x1b" not in listing.out
    assert "invalid" in listing.out
    checked = workspace.cli("check")
    assert checked.code == 2
    assert "scenario.yaml:3:" in checked.err
    assert "launch" in checked.err
    assert workspace.cli("check", "good").code == 0
    assert workspace.cli("show", "good", "--json").json["setups"][0]["launch"] == "python main.py"


def test_no_engine_is_an_error_that_gives_a_hint(workspace):
    output = workspace.cli("repro", workspace.scenario(), "--runner", "local", "--json")
    assert (output.code, output.json["verdict"]) == (3, "error")
    assert "DOCKER_HOST" in output.json["reason"]


def test_runners_lists_devices_and_states(workspace, tmp_path):
    root = make_host(tmp_path / "host", "K100_AI", nodes=False)
    workspace.pool(runners={"lab": {"stand_in_root": str(root)}})
    (lab,) = workspace.cli("runners", "--json").json["runners"]
    assert (lab["state"], lab["devices"][0]["model"], lab["devices"][0]["arch"]) == ("unreachable", "K100_AI", "gfx928")
    assert "STAND-IN" in workspace.cli("runners").out


def test_the_shipped_scenarios_are_valid(shipped):
    assert shipped.cli("check").code == 0


@pytest.mark.parametrize(
    ("words", "needed"), [(["scenario-001", "--setup", "reported"], "Hygon K100_AI"), (["scenario-003"], "MI308X")]
)
def test_a_setup_without_its_hardware_is_blocked_before_any_engine_is_asked(shipped, words, needed):
    output = shipped.cli("repro", *words, "--json")
    assert (output.code, output.json["verdict"]) == (3, "blocked")
    assert needed in output.json["reason"]


@pytest.mark.skipif(not SHARED.is_dir(), reason="the founding reports are not beside the project")
@pytest.mark.parametrize(("report", "scenario"), [(1, 1), (1, 2), (2, 1), (2, 2)])
def test_each_founding_report_is_only_its_own_scenario(shipped, report, scenario):
    output = shipped.cli("judge", f"scenario-00{scenario}", "--log", SHARED / f"founding/report-{report}.txt", "--json")
    assert (output.code, output.json["verdict"]) == ((0, "reproduced") if report == scenario else (1, "different"))


def test_a_log_saved_as_gbk_is_judged_and_one_with_no_failure_is_unproven(workspace):
    workspace.scenario(bug={"exception": "RuntimeError", "message": "找不到设备"})
    (workspace.root / "a.log").write_bytes("[rank0]: RuntimeError: 找不到设备，请检查驱动\r\n".encode("gbk"))
    assert workspace.cli("judge", workspace.name, "--log", "a.log").code == 0
    output = workspace.cli("judge", workspace.name, "--log", workspace.write("b.log", "INFO ready"), "--json")
    assert (output.code, output.json["verdict"], output.json["failure"]) == (3, "unproven", None)


def test_plain_invoke_has_the_same_exit_codes(workspace):
    plain = Path(sys.executable).with_name("invoke")
    assert subprocess.run([plain, "show", "absent"], cwd=ROOT, capture_output=True).returncode == 2


def test_invokes_own_api_finds_the_tasks_and_runs_one(workspace):
    code = "import sys, invoke, tasks; invoke.Program(namespace=tasks.namespace).run(['x', *sys.argv[1:]])"
    done = subprocess.run([sys.executable, "-c", code, "show", workspace.scenario()], cwd=ROOT, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"A test" in done.stdout


def test_through_invokes_own_api_an_error_raises_its_exit(workspace):
    code = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from invoke import Context, Exit
from tasks import namespace
namespace["check"](Context())
try:
    namespace["show"](Context(), "absent")
except Exit as ending:
    print("exit", ending.code)
"""
    called = subprocess.run([sys.executable, "-c", code], cwd=workspace.root, capture_output=True, text=True)
    assert (called.returncode, called.stdout) == (0, "0 valid\nexit 2\n")
