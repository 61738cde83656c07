import signal
from pathlib import Path

import pytest

from reprofarm import BadInput, read_result
from reprofarm.verdict.judge import judge
from tests.desk import finish, wait_until

SAMPLE = Path(__file__).parent / "samples" / "format-1"
LINGERS = "import time\nprint('started')\ntime.sleep(600)"


@pytest.mark.docker
def test_a_result_holds_all_that_is_needed_to_judge_it_again(desk):
    launch = "mkdir out; echo kept > out/数据.txt; python main.py"
    files = {"pip.txt": "pip==1.0\nabsent==2"}
    desk.scenario("int('x')", launch=launch, artifacts=["out", "*.none"], snapshot="pip.txt", files=files)
    summary = desk.repro(env=["A=1"])
    folder = Path(summary.log).parent
    result = read_result(folder)
    assert (folder / "artifacts/out/数据.txt").read_text() == "kept\n"
    assert (folder / "scenario/main.py").read_text() == "int('x')"
    assert "pip==" in (folder / "packages.txt").read_text()
    assert (result.drift.changed["pip"][0], result.drift.missing) == ("1.0", {"absent": "2"})
    assert result.environment.image.startswith("sha256:")
    assert result.as_run.env == {"A": "1"}
    assert result.warnings == ("No file matched the artifact *.none.",)
    assert judge(result.as_run, result.evidence, (folder / "log.txt").read_bytes()).failure == result.failure
    assert sorted(path.name for path in folder.parent.iterdir()) == [".latest", result.id]


@pytest.mark.docker
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_container_and_no_half_result(desk, engine, sent):
    process = desk.start("repro", desk.scenario(LINGERS), "--json")
    wait_until(lambda: "started" in desk.logs_under_way())
    process.send_signal(sent)
    said = finish(process)
    assert (said.code, said.json) == (130, {"error": "interrupted"})
    assert desk.containers(engine) == []
    assert list((desk.root / "results").iterdir()) == []


@pytest.mark.docker
def test_a_killed_farm_takes_its_container_with_it(desk, engine):
    process = desk.start("repro", desk.scenario(LINGERS))
    wait_until(lambda: "started" in desk.logs_under_way())
    assert desk.containers(engine)
    process.kill()
    finish(process)
    wait_until(lambda: not desk.containers(engine))
    assert desk.farm().results.ids() == []


def test_a_format_1_result_opens_and_is_judged_as_it_was():
    result = read_result(SAMPLE)
    again = judge(result.as_run, result.evidence, (SAMPLE / "log.txt").read_bytes())
    assert (result.verdict, result.failure.type) == ("reproduced", "RuntimeError")
    assert (again.verdict, again.failure) == (result.verdict, result.failure)


def test_a_newer_result_asks_for_an_upgrade(tmp_path):
    (tmp_path / "result.json").write_text('{"format": 99}')
    with pytest.raises(BadInput, match="newer"):
        read_result(tmp_path)
