"""Files as people save them give the same result as clean ones, or a message that names the cause."""

import os
import shutil

import pytest
from msgspec.structs import replace

from reprofarm import BadInput, Workspace, load_scenario
from reprofarm.admin.capture import capture
from reprofarm.environment.locks.lock import read_lock
from reprofarm.scenario.pool_loading import load_pool
from reprofarm.text import read_text
from tests.stand_in import make_host
from tests.temp_workspace import ROOT

SAVINGS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "gbk": lambda text: text.replace("\n", "\r\n").encode("gbk"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}


@pytest.fixture
def folder(workspace):
    folder = shutil.copytree(ROOT / "tests/scenario/samples/format-1", workspace.root / "scenarios/问题 7")
    shutil.copy(ROOT / "tests/environment/samples/format-1.lock", folder / "reported.lock")
    shutil.copy(ROOT / "tests/intake/reports/chinese-template-and-full-width-punctuation.txt", folder / "report.txt")
    return folder


def rewrite(file, old, new):
    text = file.read_text("utf-8")
    assert old in text
    file.write_text(text.replace(old, new), "utf-8")


def reading_of(folder):
    report = read_text(folder / "report.txt", 2**20, "report")
    facts = capture(Workspace(folder.parents[1]), report, preview=True).facts
    scenario = replace(load_scenario(folder), text="")
    return scenario, load_pool(folder / "pool.yaml"), read_lock(folder / "reported.lock"), facts


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_kind_of_file_reads_alike(folder, saving):
    clean = reading_of(folder)
    for file in folder.iterdir():
        file.write_bytes(SAVINGS[saving](file.read_text("utf-8")))
    assert reading_of(folder) == clean


def test_tabs_are_read_where_they_are_spaces_and_named_where_yaml_forbids_them(folder):
    clean = reading_of(folder)
    rewrite(folder / "packages.txt", "  ", "\t")
    rewrite(folder / "scenario.yaml", "status: fixed", "status:\tfixed\t")
    assert reading_of(folder) == clean
    rewrite(folder / "pool.yaml", "    engine: docker", "\tengine: docker")
    with pytest.raises(BadInput, match=r"pool\.yaml:6: a tab"):
        reading_of(folder)


@pytest.mark.parametrize(
    "day", ["2024/6/12", "2024.06.12", "20240612", "2024年6月12日", "June 12, 2024", "12 Jun 2024"]
)
def test_other_spellings_of_a_day(folder, day):
    clean = load_scenario(folder).setups
    rewrite(folder / "scenario.yaml", "2024-06-12", day)
    assert load_scenario(folder).setups == clean


@pytest.mark.parametrize(("card", "written"), [("K100_AI", "k100-ai"), ("K100_AI", "K100AI"), ("MI308X", "MI308x")])
def test_a_card_is_found_in_any_letter_case(workspace, tmp_path, card, written):
    workspace.pool(runners={"lab": {"stand_in_root": str(make_host(tmp_path / "host", card, nodes=False))}})
    farm = workspace.farm()
    (setup,) = farm.workspace.scenario(workspace.scenario(hardware={"model": written})).setups
    assert farm.runners()[0].has_hardware(setup.hardware)


@pytest.mark.docker
def test_a_scenario_from_a_chinese_windows_runs(workspace):
    files = {"启动 脚本.sh": "cd .\npython main.py\n"}
    name = workspace.scenario("raise ValueError('没有内核')", name="问题 7", launch="bash '启动 脚本.sh'", files=files)
    folder = workspace.root / "scenarios" / name
    text = "title: 问题\nimage: python-3.11\nlaunch: bash '启动 脚本.sh'\nexpect: {bug: {message: 没有内核}}\n"
    (folder / "scenario.yaml").write_bytes(SAVINGS["gbk"](text))
    (folder / "启动 脚本.sh").write_bytes(b"\xef\xbb\xbf" + SAVINGS["crlf"](files["启动 脚本.sh"]))
    (folder / os.fsdecode("说明.txt".encode("gbk"))).touch()
    answer = workspace.cli("repro", f"scenarios/{name}/", "--json").json
    assert (answer["verdict"], answer["scenario"], answer["failure"]["message"]) == ("reproduced", name, "没有内核")


def test_a_folder_whose_name_is_in_gbk_is_named_and_stops_no_other(workspace):
    workspace.scenario()
    workspace.scenario(name=os.fsdecode("问题".encode("gbk")))
    answer = workspace.cli("list", "--json").json
    assert [each["name"] for each in answer["scenarios"]] == [workspace.name]
    assert answer["problems"][0]["error"].endswith("not UTF-8; rename it to 问题")
