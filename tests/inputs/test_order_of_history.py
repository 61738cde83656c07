"""What was stored under a clock that was ahead must not hide what is stored later."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from reprofarm.store.answers import Bisections, StoredBisection
from reprofarm.store.matrices import Cell, Matrices
from reprofarm.store.results import LATEST_NAME, Results, new_id

NOW = datetime.now(UTC)
AHEAD = NOW + timedelta(hours=8)
CELL = Cell(
    key="a",
    scenario="a",
    setup="reported",
    hardware="CPU",
    expected="reproduced",
    verdict="reproduced",
    outcome="as-expected",
    reason="",
    ended=NOW,
)


def test_an_id_sorts_after_a_run_from_the_future_until_that_is_removed(tmp_path):
    ahead = tmp_path / new_id("zebra", AHEAD)
    ahead.mkdir()
    (tmp_path / "9 notes of my own").mkdir()
    results = Results(tmp_path)
    first, second = results.next_id("b", NOW), results.next_id("a", NOW)
    assert ahead.name < first < second

    (tmp_path / LATEST_NAME).write_text(ahead.name)
    ahead.rmdir()
    assert Results(tmp_path).next_id("a", NOW)[:20] == new_id("a", NOW)[:20]


@pytest.mark.parametrize("content", [b"", b"..", b"\xff\x00", b"99999999T999999.999Z-a"])
def test_a_damaged_record_of_the_latest_run_is_ignored(tmp_path, content):
    ahead = new_id("a", AHEAD)
    (tmp_path / ahead).mkdir()
    (tmp_path / LATEST_NAME).write_bytes(content)
    assert Results(tmp_path).next_id("a", NOW) > ahead


@pytest.mark.docker
def test_a_run_keeps_its_true_time_and_does_not_list_the_results(workspace, monkeypatch):
    ahead = workspace.root / "results" / new_id("old", AHEAD)
    ahead.mkdir(parents=True)
    workspace.scenario("int('x')")
    first = workspace.repro()
    with monkeypatch.context() as patch:
        patch.setattr(Results, "ids", lambda _: pytest.fail("a run listed all results"))
        second = workspace.repro()
    assert workspace.farm().results.ids() == [ahead.name, first.id, second.id]
    assert workspace.result(second).started <= datetime.now(UTC)


@pytest.mark.parametrize(("verdict", "outcome"), [("different", "unexpected"), ("error", "error")])
def test_the_later_matrix_gives_a_cell_its_state(tmp_path, verdict, outcome):
    matrices = Matrices(tmp_path)
    with matrices.journal("") as journal:
        journal.add(replace(CELL, ended=AHEAD))
    shutil.move(matrices.path(journal.id), matrices.path(f"{AHEAD:%Y%m%dT%H%M%S.%f}Z"))
    with matrices.journal("") as later:
        later.add(replace(CELL, verdict=verdict, outcome=outcome))
    standing = matrices.latest_cells()["a"]
    assert (matrices.last().id, standing.verdict, standing.ended) == (later.id, verdict, NOW)


def test_a_resumed_matrix_is_later_than_one_that_ran_meanwhile(tmp_path):
    matrices = Matrices(tmp_path)
    with matrices.journal("killed") as killed:
        pass
    with matrices.journal("other") as journal:
        journal.add(replace(CELL, ended=AHEAD))
    with matrices.journal("killed", killed.id) as journal:
        journal.add(replace(CELL, verdict="clean"))
    assert matrices.latest_verdicts()["a"].verdict == "clean"
    (matrices.root / ".standing.json").unlink()
    assert matrices.latest_verdicts()["a"].verdict == "clean"


def test_the_later_bisection_is_the_last(tmp_path):
    store = Bisections(tmp_path)
    usual = {"scenario": "a", "setup": "reported", "searched": "releases", "subject": "lib", "verdict": "found"}
    store.add(StoredBisection(**usual, ended=AHEAD, reason="first"))
    store.add(StoredBisection(**usual, ended=NOW, reason="second"))
    assert [bisection.reason for bisection in store.of("a")] == ["first", "second"]
