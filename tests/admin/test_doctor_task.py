"""`doctor`, on machines that are healthy and on ones that are not."""

import pytest

from reprofarm.admin.doctor.checks import FREE_BYTES_FOR_IMAGES, check_index, judge_free_space
from reprofarm.admin.doctor.diagnosis import doctor
from reprofarm.progress import Progress
from tests.package_index import PASSWORD
from tests.stand_in import make_host


@pytest.fixture
def no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")


def problems(runner):
    results = doctor(Progress()).checks
    return [result for result in results if result.runner == runner and result.state in ("fault", "warning")]


@pytest.mark.docker
def test_a_healthy_runner_passes_all_six_checks(workspace, index, tmp_path):
    workspace.pool(runners={"lab": {"stand_in_root": str(make_host(tmp_path / "host", "K100_AI"))}})
    workspace.scenario()
    workspace.repro()
    diagnosis = doctor(Progress())
    lab = {result.check: result for result in diagnosis.checks if result.runner == "lab"}
    assert diagnosis.healthy
    assert lab.keys() == {"engine", "permissions", "devices", "driver", "disk", "index"}
    assert ("K100_AI" in lab["devices"].detail, "STAND-IN" in lab["devices"].detail) == (True, True)
    assert (lab["driver"].detail, lab["index"].state) == ("hygon 6.2.18", "ok")


def test_each_fault_has_a_hint_and_no_password_is_shown(workspace, index, no_engine):
    index.is_down = True
    workspace.pool(runners={"local": {}, "far": {"host": f"tcp://me:{PASSWORD}@127.0.0.1:1"}})
    output = workspace.cli("doctor", "--json")
    faults = {
        (result["runner"], result["check"]): result["mend"]
        for result in output.json["checks"]
        if result["state"] == "fault"
    }
    assert (output.code, faults.keys()) == (1, {(None, "index"), ("local", "engine"), ("far", "engine")})
    assert ("login" in faults[None, "index"], "DOCKER_HOST" in faults["local", "engine"]) == (True, True)
    assert "`host` in pool.yaml" in faults["far", "engine"]
    assert PASSWORD not in output.out + output.err


def test_an_index_that_is_not_there(index, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:{PASSWORD}@127.0.0.1:1/simple")
    found = check_index()
    assert (found.state, "refused" in found.detail, "PIP_INDEX_URL" in found.mend) == ("fault", True, True)


def test_a_missing_device_file_and_an_unsuited_driver(workspace, index, tmp_path, no_engine):
    root = make_host(tmp_path / "host", "K100_AI")
    (root / "dev/kfd").unlink()
    workspace.pool(runners={"lab": {"stand_in_root": str(root)}})
    workspace.scenario(image="dtk-25.04.2", hardware={"vendor": "hygon"})
    found = {result.check: result for result in problems("lab")}
    assert (found["devices"].state, "dev/kfd" in found["devices"].detail) == ("fault", True)
    assert workspace.name in found["driver"].detail


def test_a_card_on_the_bus_without_its_driver(workspace, index, no_engine):
    workspace.write("host/sys/bus/pci/devices/0000:0a:00.0/vendor", "0x1002\n")
    workspace.write("host/sys/bus/pci/devices/0000:0a:00.0/class", "0x120000\n")
    workspace.pool(runners={"lab": {"stand_in_root": "host"}})
    assert ["AMD" in result.detail for result in problems("lab") if result.check == "driver"] == [True]


def test_a_bad_pool_file_and_a_results_folder_that_is_a_file(workspace, index, no_engine):
    workspace.write("pool.yaml", "runers: {}")
    workspace.write("results", "")
    assert [result.check for result in problems(None) if result.state == "fault"] == ["workspace", "permissions"]


@pytest.mark.parametrize(("gigabytes", "state"), [(0.5, "fault"), (5, "warning"), (50, "ok")])
def test_free_space_for_images(tmp_path, gigabytes, state):
    assert judge_free_space("images", tmp_path, gigabytes * 10**9, "gc", FREE_BYTES_FOR_IMAGES).state == state
