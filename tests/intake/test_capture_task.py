"""`capture` as a user runs it."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from reprofarm import Workspace
from reprofarm.admin.capture import capture
from reprofarm.errors import BadInput
from reprofarm.hardware.devices import Device
from reprofarm.intake.cards import stand_in_for
from reprofarm.scenario.schema import Hardware
from tests.stand_in import make_host
from tests.temp_workspace import ROOT

REPORT = "在K100_AI上加载失败了，DTK 25.04.2\nValueError: the heads do not divide evenly\n"


def test_a_preview_of_standard_input_writes_nothing(workspace):
    command = [sys.executable, ROOT / "tasks.py", "capture", "-", "--preview", "--json"]
    answer = json.loads(subprocess.run(command, input=REPORT.encode("gbk"), capture_output=True, check=True).stdout)
    assert answer["facts"]["toolkit"] == {"name": "dtk", "version": "25.04.2"}
    assert (answer["scenario"], answer["findings"], answer["duplicates"]) == (None, [], [])
    assert answer["missing"][0].startswith("command: ")
    assert [path.name for path in workspace.root.rglob("*")] == ["scenarios"]


def test_an_incomplete_scenario_is_blocked_and_says_what_it_lacks(workspace):
    output = workspace.cli("capture", workspace.write("report.txt", REPORT))
    assert (output.code, output.out.split()[:2]) == (0, ["captured", "scenario-001,"])
    summary = workspace.repro("scenario-001")
    assert summary.verdict == "blocked"
    assert "the launch command" in summary.reason


@pytest.mark.parametrize("text", ["", "My cake failed to rise.", "Lunch at noon? We could talk about vLLM.", "[1, 2]"])
def test_other_text_is_refused(workspace, text):
    with pytest.raises(BadInput, match="does not read as a bug report"):
        capture(Workspace(workspace.root), text)
    assert not list((workspace.root / "scenarios").iterdir())


def test_a_saved_issue_gives_its_title_address_date_and_only_the_reporters_comments(workspace, run_capture):
    issue = {
        "title": 'Owl: "it" won\'t load #2',
        "body": "vllm serve /w/owl\r\nValueError: no",
        "url": "https://example.org/issues/7",
        "createdAt": "2025-03-04T05:06:07Z",
        "author": {"login": "a"},
        "comments": [{"author": {"login": "b"}, "body": "Me too, H100"}, {"author": {"login": "a"}, "body": "MI210"}],
    }
    captured, setup = run_capture(json.dumps(issue))
    scenario = Workspace(workspace.root).scenario(captured.scenario)
    assert (scenario.title, scenario.source) == (issue["title"], issue["url"])
    assert (str(setup.as_of.date()), setup.hardware.model) == ("2025-03-04", "MI210")


def test_captures_at_once_take_the_next_numbers_and_write_the_same_files(workspace):
    workspace.write("scenarios/scenario-007/notes.txt", "taken")
    with ThreadPoolExecutor(6) as pool:
        made = list(pool.map(lambda _: capture(Workspace(workspace.root), REPORT), range(6)))
    names = sorted(path.name for path in (workspace.root / "scenarios").iterdir())
    assert names == [f"scenario-{number:03}" for number in range(7, 14)]
    assert len({(captured.path / "capture.json").read_text() for captured in made}) == 1


def test_the_pools_stand_in_is_named_with_its_flag(workspace, run_capture):
    host = make_host(workspace.root / "host", "MI308X", nodes=False)
    workspace.pool(runners={"lab": {"engine": "docker", "stand_in_root": str(host)}})
    captured, setup = run_capture("MI300X\nValueError: no")
    assert "--hardware MI308X" in captured.stand_in
    assert setup.hardware.model == "MI300X"


def test_only_another_card_of_the_same_architecture_stands_in():
    cards = [Device("amd", model, arch, None, "", None) for model, arch in (("MI210", "gfx90a"), ("MI308X", "gfx942"))]
    assert stand_in_for(Hardware("amd", "MI300X"), "gfx942", {"lab": cards}) == ("lab", cards[1])
    assert stand_in_for(Hardware("amd", "MI308X"), "gfx942", {"lab": cards}) is None
    assert stand_in_for(Hardware("amd", "MI355X"), "gfx950", {"lab": cards}) is None
