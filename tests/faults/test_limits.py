"""Past a stated limit comes a refusal that names it."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from reprofarm import BadInput, load_scenario
from reprofarm.admin.capture import capture
from reprofarm.logs import patterns
from reprofarm.logs.failures import find_failures
from reprofarm.scenario.pool_loading import load_pool
from reprofarm.scenario.schema import Bug, Expect, Healthy, Metric, Setup
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.judge import judge
from reprofarm.verdict.offline import judge_log
from tests.faults.scaling import ALIASES, SCENARIO, lines, saved
from tests.temp_workspace import ROOT

ENDLESS, BAIT = "^(a+)+$", "a" * 60 + "!"
TOO_MUCH = {
    "1 MiB": "#" * 2**20 + "\n",
    "64 levels": "a: " + "[" * 100_000,
    "50,000 keys and values": ALIASES,
    "4,194,304 characters": f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 50}]",
}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(patterns, "BASE_SECONDS", 0.2)


@pytest.mark.parametrize("limit", TOO_MUCH)
def test_a_scenario_or_a_pool_past_a_limit_is_refused_by_the_figure_in_the_docs(tmp_path, limit):
    file, figure = saved(tmp_path / "scenario.yaml", TOO_MUCH[limit]), limit.split()[0]
    for load in (lambda: load_scenario(tmp_path), lambda: load_pool(file)):
        with pytest.raises(BadInput, match=f"limit of .*{figure} "):
            load()
    assert limit in (ROOT / "docs/limits.md").read_text()


def test_one_large_file_cannot_be_named_over_and_over(tmp_path):
    saved(tmp_path / "big.diff", "@@ -1 +1 @@\n" + "+\n" * 2**19)
    saved(tmp_path / "scenario.yaml", SCENARIO + "fixes:\n" + lines("  f{}: {patch: big.diff}\n", 5000))
    with pytest.raises(BadInput, match="limit of 16 MiB in all"):
        load_scenario(tmp_path)


def test_a_report_without_end_is_refused(workspace):
    output = workspace.cli("capture", "/dev/zero", "--json")
    assert (output.code, "limit of 64 MiB" in output.json["error"]) == (2, True)


@pytest.mark.parametrize(
    "expect",
    [
        Expect(Bug(regex=ENDLESS)),
        Expect(Bug(metric=Metric(ENDLESS, below=1))),
        Expect(Bug(exit=1), Healthy(regex=ENDLESS)),
    ],
)
def test_an_endless_regex_gives_no_verdict_in_any_thread_and_spoils_no_other(impatient, expect):
    def judged(log):
        return judge(Setup("reported", "image", "run", expect), Evidence("exit", 0, judged_bytes=99), log.encode())

    with ThreadPoolExecutor(2) as pool:
        endless, ordinary = pool.map(judged, [BAIT, "aaa"])
    assert (endless.verdict, f"the regex '{ENDLESS}' took over the limit" in endless.reason) == ("error", True)
    assert "error" not in (ordinary.verdict, judged("aaa").verdict)


def test_judge_refuses_an_endless_regex_as_bad_input(impatient):
    with pytest.raises(BadInput, match="took over the limit"):
        judge_log(Setup("reported", "image", "run", Expect(Bug(regex=ENDLESS))), BAIT)


def test_another_scenarios_endless_regex_does_not_stop_a_capture(workspace, impatient):
    workspace.scenario(bug={"regex": ENDLESS})
    captured = capture(workspace.farm().workspace, f"{BAIT}\n\nValueError: no kernel fits", preview=True)
    assert (captured.facts.failure.type, captured.duplicates) == ("ValueError", [])


def test_a_helper_that_was_killed_is_replaced():
    assert patterns.occurs("^b$", "a\nb\n")
    for helper in patterns._idle:
        helper.kill()
    assert patterns.captures(r"(\d+)|x", "1 x 22\ud800") == ["1", "", "22"] == re.findall(r"(\d+)|x", "1 x 22")


def test_a_long_line_that_nearly_is_a_shell_prompt_is_read():
    """Time by the square of its length would be hours."""
    assert find_failures("ValueError: x\n" + "a@a." * 2**18)[0].type == "ValueError"
