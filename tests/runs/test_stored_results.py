import signal
from pathlib import Path

import pytest

from reprofarm import BadInput, read_result
from reprofarm.verdict.judge import judge
from tests.temp_workspace import finish, wait_until

SAMPLE = Path(__file__).parent / "samples" / "format-1"
SLEEPS = "import time\nprint('started')\ntime.sleep(600)"


@pytest.mark.docker
def test_a_result_holds_all_that_is_needed_to_judge_it_again(workspace):
    launch = "mkdir out; echo kept > out/数据.txt; python main.py"
    files = {"pip.txt": "pip==1.0\nabsent==2"}
    workspace.scenario("int('x')", launch=launch, artifacts=["out", "*.none"], snapshot="pip.txt", files=files)
    summary = workspace.repro(env=["A=1"])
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
def test_an_interrupt_leaves_no_container_and_no_half_result(workspace, engine, sent):
    process = workspace.start("repro", workspace.scenario(SLEEPS), "--json")
    wait_until(lambda: "started" in workspace.logs_under_way())
    process.send_signal(sent)
    output = finish(process)
    assert (output.code, output.json) == (130, {"error": "interrupted"})
    assert workspace.containers(engine) == []
    assert list((workspace.root / "results").iterdir()) == []


@pytest.mark.docker
def test_a_killed_farm_takes_its_container_with_it(workspace, engine):
    process = workspace.start("repro", workspace.scenario(SLEEPS))
    wait_until(lambda: "started" in workspace.logs_under_way())
    assert workspace.containers(engine)
    process.kill()
    finish(process)
    wait_until(lambda: not workspace.containers(engine))
    assert workspace.farm().results.ids() == []


def test_a_format_1_result_opens_and_is_judged_as_it_was():
    result = read_result(SAMPLE)
    again = judge(result.as_run, result.evidence, (SAMPLE / "log.txt").read_bytes())
    assert (result.verdict, result.failure.type) == ("reproduced", "RuntimeError")
    assert (again.verdict, again.failure) == (result.verdict, result.failure)


def test_a_newer_result_asks_for_an_upgrade(tmp_path):
    (tmp_path / "result.json").write_text('{"format": 99}')
    with pytest.raises(BadInput, match="newer"):
        read_result(tmp_path)
