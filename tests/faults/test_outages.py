"""A full disk, a lost index and a restarted engine are the farm's faults: no verdict, and no harm to the next run."""

import signal

import pytest

from tests.faults.injection import CuttableIndex, filled, needs_root, own_engine, small_disk, unfinished, use_only
from tests.temp_workspace import finish, wait_until

pytestmark = pytest.mark.docker


def is_plain_fault(output, cause=""):
    message = output.json.get("error") or output.json["reason"]
    has_no_verdict = output.code == 3 and output.json.get("verdict", "error") == "error"
    return has_no_verdict and cause in message and "Traceback" not in output.err


@needs_root
def test_a_full_disk_loses_no_earlier_result_and_shows_no_half_one(workspace):
    workspace.scenario("print('x' * 100_000)\nint('x')")
    with small_disk(workspace.root / "results", "1m") as disk:
        earlier = workspace.repro()
        for leaving in (0, 50_000):  # before the run, and in the middle of its log
            with filled(disk, leaving):
                output = workspace.cli("repro", workspace.name, "--json")
            assert is_plain_fault(output, "No space left"), output
        store = workspace.farm().results
        assert [run for run in store.ids() if store.read(run).verdict != "error"] == [earlier.id]
        assert (workspace.repro().verdict, unfinished(workspace)) == ("reproduced", [])


@needs_root
def test_a_full_disk_under_the_cache_is_named(workspace, tmp_path, monkeypatch):
    workspace.scenario("int('x')")
    workspace.scenario(name="another")
    with small_disk(tmp_path / "home", "1m") as disk:
        monkeypatch.setenv("REPROFARM_CACHE", str(disk / "cache"))
        with filled(disk):
            output = workspace.cli("repro", workspace.name, "--json")
            assert len(workspace.cli("list", "--json").json["scenarios"]) == 2
        assert is_plain_fault(output, "No space left"), output


@pytest.mark.slow
def test_an_index_that_is_cut_off_is_an_error_and_is_not_remembered(workspace, monkeypatch):
    with CuttableIndex() as index:
        use_only(index, monkeypatch)
        index.add("needed", "1.0")
        workspace.scenario("import needed\nint('x')", pins=["needed==1.0"])
        index.is_cut = True
        output = workspace.cli("repro", workspace.name, "--json")
        assert is_plain_fault(output, "index"), output
        assert not list(workspace.folder.glob("*.lock"))
        index.is_cut = False
        assert workspace.repro().verdict == "reproduced"
        index.is_cut = True
        assert workspace.repro().verdict == "reproduced"  # what is built needs no index


@pytest.fixture(scope="module")
def spare_engine():
    with own_engine() as engine:
        yield engine


@pytest.fixture
def spare(spare_engine, monkeypatch):
    for name, value in spare_engine.environment.items():
        monkeypatch.setenv(name, value)
    return spare_engine


def assert_recovers(workspace, spare):
    assert workspace.cli("repro", workspace.scenario("int('x')"), "--json").json["verdict"] == "reproduced"
    wait_until(lambda: not spare.leftovers())
    assert unfinished(workspace) == []


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("stage", [{"launch": "sleep 600", "bug": {"exit": 143}}, {"build": ["sleep 600"]}], ids=str)
def test_an_engine_that_restarts_gives_no_verdict(workspace, spare, how, stage):
    farm = workspace.start("repro", workspace.scenario(**stage), "--json")
    wait_until(lambda: spare.host.succeeds("pidof", "sleep"))
    spare.restart(how)
    output = finish(farm)
    assert is_plain_fault(output), output
    assert_recovers(workspace, spare)


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize(
    "stage",
    [{"launch": "head -c 20M /dev/zero > big"}, {"build": ["head -c 20M /dev/zero > big"]}],
    ids=["run", "build"],
)
def test_an_engine_whose_disk_fills_gives_no_verdict(workspace, spare, stage):
    with filled(spare.disk, leaving=10 * 2**20):
        output = workspace.cli("repro", workspace.scenario(**stage), "--json")
    assert is_plain_fault(output, "disk is full"), output
    assert_recovers(workspace, spare)
