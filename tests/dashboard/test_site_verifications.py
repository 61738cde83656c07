"""The verdicts of `verify` on the dashboard, and what the dashboard makes of answers whose inputs have changed."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from reprofarm import BadInput, matrix, verify
from reprofarm.dashboard.contents import VERIFICATIONS_ALWAYS_READ, read_contents
from reprofarm.dashboard.grid import series_of
from reprofarm.store.answers import StoredFix, StoredVerification, Verifications, read_verification
from reprofarm.store.results import MAX_COPIED_BYTES

BUG_UNLESS_FIXED = "import os\nif not os.environ.get('FIXED'): int('x')"
FIXES = {"repair": {"env": {"FIXED": "1"}}, "useless": {"env": {"OTHER": "1"}}}
SAMPLE = Path(__file__).parent / "samples" / "format-1-verification.json"


def store_verdict(archive, name, verdict, ended=None, **fields):
    fix = StoredFix(**{"name": name, "change": "", "is_named": True, "verdict": verdict, "reason": ""} | fields)
    ended = ended or archive.tick()
    stored = StoredVerification(scenario=archive.temp_workspace.name, setup="reported", ended=ended, fixes=(fix,))
    return Verifications(archive.results.root).add(stored)


def scenario_data(archive):
    (data,) = read_contents(archive.workspace).scenarios
    return data


def counted_runs(archive):
    return len(series_of(scenario_data(archive))[0].runs)


@pytest.mark.docker
@pytest.mark.slow
def test_a_real_verification_is_shown_with_its_runs_until_an_edit_outdates_it(workspace, archive, page):
    workspace.scenario(BUG_UNLESS_FIXED, fixes=FIXES)
    answer = verify(workspace.farm(), workspace.name)
    archive.report()
    for path in ("index.html", f"scenario/{workspace.name}.html"):
        page.goto((archive.out / path).as_uri())
        for fix in answer.fixes:
            text = page.text_content(f"#verified [data-verdict={fix.verdict}]")
            assert fix.name in text and fix.reason in text
            assert f"{fix.after.seen} of {fix.after.runs} run" in text
        assert page.locator(".outdated").count() == 0
    page.locator("#verified [data-verdict=fixed] dd a").last.click()
    assert page.url.endswith(f"{answer.fixes[0].after.results[-1]}.html")

    workspace.scenario(BUG_UNLESS_FIXED, title="Another title", fixes=FIXES | {"useless": {"env": {"OTHER": "2"}}})
    assert {verified.fix.name: verified.changes for verified in scenario_data(archive).verified} == {
        "repair": [],
        "useless": ["the fix"],
    }
    workspace.scenario("print('healthy')", fixes=FIXES)
    archive.report()
    page.goto((archive.out / "index.html").as_uri())
    assert "the scenario's files" in page.text_content("#verified [data-verdict=fixed][data-outdated]")
    assert page.text_content("#grid td") == "Not run as it is written now"


@pytest.mark.docker
def test_a_cell_says_which_of_its_inputs_has_changed(workspace, archive):
    weights = workspace.write("model/weights", "1")
    workspace.pool(runners={"local": {"assets": {"model": str(weights)}}})
    workspace.scenario("int('x')", assets={"/weights": "pool:model"})
    (cell,) = matrix(workspace.farm()).cells
    assert (scenario_data(archive).outdated_cells, counted_runs(archive)) == ({}, 1)

    weights.write_text("22")
    assert (scenario_data(archive).outdated_cells, counted_runs(archive)) == ({cell.key: ["the asset model"]}, 0)
    archive.report()
    assert "<title>1 cell is outdated" in archive.text()
    assert "Changed since this run: the asset model." in archive.text(f"run/{cell.summary.id}.html")

    workspace.scenario("int('y')", assets={"/weights": "pool:model"}, env={"A": "1"})
    workspace.write("images/python-3.11/image.yaml", "reference: example/python:3.11")
    with (workspace.folder / "reported.lock").open("a") as lock:
        lock.write("moved_as_of: later\n")
    changes = ["the setup", "the scenario's files", "the lock", "the image python-3.11", "the asset model"]
    assert scenario_data(archive).outdated_cells == {cell.key: changes}


def test_the_latest_verdict_of_each_fix_that_is_still_named_is_shown_whole(workspace, archive):
    workspace.scenario(fixes=FIXES)
    store_verdict(archive, "useless", "not-fixed")
    store_verdict(archive, "deleted", "fixed")
    for _ in range(VERIFICATIONS_ALWAYS_READ):
        store_verdict(archive, "repair", "fixed", datetime.now(UTC) + timedelta(hours=8))
    reason, note = "A long reason. " * 100 + "Its end.", "<b>A note</b>"
    store_verdict(archive, "repair", "unproven", reason=reason, notes=(note,))
    damaged = store_verdict(archive, "repair", "fixed")
    damaged.write_text("{")

    shown = [(verified.fix.name, verified.fix.verdict) for verified in scenario_data(archive).verified]
    assert shown == [("repair", "unproven"), ("useless", "not-fixed")]
    assert [damaged.name in problem for problem in archive.report().problems] == [True]
    assert reason in archive.text() and "&lt;b&gt;A note" in archive.text()


def test_a_run_without_recorded_inputs_counts_while_its_copy_matches(workspace, archive):
    workspace.scenario("int('x')")
    old = archive.run(workspace.name)
    shutil.copytree(workspace.folder, archive.results.root / old.id / "scenario")
    assert counted_runs(archive) == 1
    large = workspace.write(f"scenarios/{workspace.name}/large.bin", "x" * (MAX_COPIED_BYTES + 1))
    assert counted_runs(archive) == 0
    large.unlink()
    assert counted_runs(archive) == 1
    workspace.scenario("print('healthy')")
    assert counted_runs(archive) == 0


def test_a_format_1_verification_opens_and_a_newer_one_asks_for_an_upgrade(tmp_path):
    stored = read_verification(SAMPLE)
    assert [(fix.verdict, fix.before.seen, fix.after.seen) for fix in stored.fixes] == [
        ("fixed", 5, 0),
        ("not-fixed", 1, 1),
    ]
    with pytest.raises(BadInput, match="newer"):
        read_verification(Verifications(tmp_path).add(replace(stored, format=99)))
