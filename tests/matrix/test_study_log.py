"""What `--verbose` shows of a study's decisions."""

import logging

import pytest

from reprofarm import matrix
from reprofarm.studies.search.context import choose_context
from reprofarm.studies.search.session import SearchOptions, SearchSession, Variant
from tests.stand_in import make_host


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "reprofarm.studies")
    return caplog


def test_a_blocked_run_names_each_setup_and_runner_with_the_cause_and_the_folder(workspace, tmp_path, log):
    hosts = {"dcu": make_host(tmp_path / "dcu", "K100_AI", nodes=False), "bare": tmp_path}
    workspace.pool(runners={name: {"stand_in_root": str(root)} for name, root in hosts.items()})
    small = {"image": "python-3.11", "launch": "true", "stand_in": "Smaller.", "hardware": {"model": "MI210"}}
    workspace.scenario(hardware={"model": "MI308X"}, reductions={"small": small})
    summary = workspace.repro()
    assert summary.verdict == "blocked"
    for setup in ("reported", "small"):
        assert f"considering the setup {setup}" in log.text
        assert f"setup {setup}: the runner dcu has" in log.text
        assert f"setup {setup}: the runner bare has" in log.text
    assert "NoRunner: no runner has an AMD MI210" in log.text
    assert "verdict blocked, stored in " in log.text
    assert f"results/{summary.id}: " in log.text


@pytest.mark.docker
def test_a_matrix_says_where_a_cell_runs_and_why_it_is_run_again(workspace, log):
    workspace.scenario("int('x')")
    matrix(workspace.farm())
    assert f"running {workspace.name}/reported/unchanged/CPU on local" in log.text
    workspace.scenario("int('y')")
    matrix(workspace.farm(), changed=True)
    assert "unchanged/CPU is run again, since its setup, files" in log.text


@pytest.mark.docker
def test_a_search_says_what_it_ran_and_what_it_resumed(workspace, log):
    workspace.scenario("int('x')")
    for _ in range(2):
        farm = workspace.farm()
        context = choose_context(farm, farm.workspace.scenario(workspace.name), None, None)
        with SearchSession(context, SearchOptions()) as session:
            session.observe([Variant("own", None)])
    assert log.text.count("own: the new run") == 1
    assert "1 of them have its packages and are resumed" in log.text
