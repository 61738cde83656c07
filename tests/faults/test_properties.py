"""Seeded properties of the parsers, the judge and the bisection."""

import json
from datetime import UTC, datetime, timedelta, timezone

import msgspec
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from reprofarm import BadInput
from reprofarm.logs.failures import find_failures
from reprofarm.logs.matching import match_log
from reprofarm.logs.watch import BugWatcher
from reprofarm.scenario.document import parse_document
from reprofarm.scenario.pins import parse_package_list
from reprofarm.scenario.readers import json_value
from reprofarm.scenario.schema import Bug, Expect, Setup
from reprofarm.scenario.values import parse_duration, parse_moment, parse_share, parse_size
from reprofarm.text import decode
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.judge import judge
from tests.searches.test_pure_bisection import History
from tests.temp_workspace import ROOT

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=["too_slow"])

TEXT = st.text("ab1 :#-'\"\n\\中，", max_size=8)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**9), 10**9) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
YAML_SOUP = st.lists(st.sampled_from([*"[]{}:,-?&*!|>#'\"\t\n ", "a", "&a ", "*a", "<<: ", "---", "\\U", "\0"]))
FIXTURE_LINES = sorted(
    {line for file in (ROOT / "tests/logs/fixtures").glob("*.txt") for line in file.read_text("utf-8").split("\n")}
)
LOGS = st.lists(st.sampled_from(FIXTURE_LINES), max_size=12).map(lambda lines: "".join(f"{line}\n" for line in lines))
BUGS = st.builds(
    Bug,
    exception=st.sampled_from([None, "RuntimeError", "ValueError"]),
    log=st.sampled_from([None, "Error", "fault"]),
    exit=st.sampled_from([None, 0, 1]),
    signal=st.sampled_from([None, None, "SIGSEGV", "SIGKILL"]),
).filter(lambda bug: bug != Bug())
ENDINGS = st.sampled_from([("exit", 0), ("exit", 1), ("exit", 139), ("timeout", None), ("bug-seen", None)])


@seeded
@given(st.dictionaries(TEXT, DATA, max_size=4), st.booleans())
def test_what_yaml_or_json_writes_is_read_back(data, in_flow):
    for text in (yaml.safe_dump(data, default_flow_style=in_flow, allow_unicode=True), json.dumps(data)):
        assert json_value(parse_document(text, None)) == data


@seeded
@given(YAML_SOUP.map("".join))
def test_any_text_is_a_document_or_is_refused_with_its_line(text):
    try:
        assert parse_document(text, ROOT).line >= 1
    except BadInput as refusal:
        assert 1 <= refusal.line <= text.count("\n") + 2


@seeded
@given(st.text("0123456789.-/:+ kmgbhst%年月日ｅ²", max_size=12))
def test_any_text_is_a_quantity_in_range_or_is_refused(text):
    checks = {parse_size: 2**60, parse_duration: 30 * 86400, parse_share: 1}
    for parse, most in checks.items():
        try:
            assert 0 < parse(text) <= most
        except BadInput as refusal:
            assert "write" in refusal.problem or "give" in refusal.problem


@seeded
@given(st.integers(10**8, 4 * 10**9), st.integers(-48, 56), st.sampled_from(["%Y-%m-%dT%H:%M:%S%z", "%d %b %Y %T %z"]))
def test_a_moment_is_the_same_in_any_zone(seconds, quarters, form):
    moment = datetime.fromtimestamp(seconds, UTC)
    assert parse_moment(f"{moment.astimezone(timezone(timedelta(minutes=15 * quarters))):{form}}") == moment


@seeded
@given(
    st.dictionaries(
        st.sampled_from(["vllm", "flash-attn", "torch", "a2"]), st.sampled_from(["1.0", "0.5.0+das.opt1", "2.1rc1"])
    ),
    st.sampled_from(
        ["{}=={}", "{}   {}", "{}\t{}", "| {} | {} |", "[pip3] {}=={}", '{{"name": "{}", "version": "{}"}}']
    ),
    st.sampled_from(["utf-8-sig", "gbk", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_a_package_list_reads_alike_in_any_form(packages, form, encoding, newline):
    rows = [form.format(name.upper().replace("-", "_"), version) for name, version in packages.items()]
    assert parse_package_list(decode(newline.join(["环境如下：", *rows]).encode(encoding))) == packages


@seeded
@given(LOGS)
def test_newlines_and_colours_change_no_failure(log):
    coloured = "".join(f"\x1b[31m{line}\x1b[0m\r\n" for line in log.split("\n")[:-1])
    assert find_failures(coloured) == find_failures(log)


@seeded
@given(LOGS, st.sampled_from([{"log": "Error"}, {"exception": "RuntimeError"}]), st.integers(1, 200))
@example("RuntimeError: no kernel\n", {"exception": "RuntimeError"}, 3)
@example('raise RuntimeError("no kernel")\n', {"exception": "RuntimeError"}, 3)
def test_the_agent_sees_the_bug_exactly_when_the_judge_does_however_the_log_arrives(log, bug, step):
    watcher = BugWatcher(bug)
    for start in range(0, len(log), step):
        watcher.feed(log[start : start + step])
    assert watcher.feed("") == all(match_log(bug, log).held.values())


def judged(bug, log, ending, after_stop="", **facts):
    evidence = Evidence(*ending, judged_bytes=len(log.encode()), **facts)
    stored = msgspec.json.decode(msgspec.json.encode(evidence), type=Evidence)
    return judge(Setup("reported", "image", "run", Expect(bug)), stored, (log + after_stop).encode())


@seeded
@given(BUGS, LOGS, ENDINGS, st.integers(0, 1))
def test_clean_needs_a_healthy_run_and_any_other_verdict_names_a_failure(bug, log, ending, oom_kills):
    judgement = judged(bug, log, ending, oom_kills=oom_kills)
    assert (judgement.verdict == "clean") == (judgement.failure is None)
    if judgement.verdict == "clean":
        fatal = [
            failure
            for failure in find_failures(log)
            if failure.kind in ("signal", "gpu-fault") and failure.role != "harmless"
        ]
        assert (ending, oom_kills, fatal) == (("exit", 0), 0, [])
    if judgement.verdict == "reproduced":
        assert bug.exit in (None, ending[1]) and (bug.log or "") in log and (bug.exception or "") in log


@seeded
@given(BUGS, LOGS, ENDINGS, LOGS)
def test_what_follows_the_farms_own_kill_changes_no_verdict(bug, log, ending, after_stop):
    assert judged(bug, log, ending, after_stop).verdict == judged(bug, log, ending).verdict


@seeded
@given(BUGS, LOGS, ENDINGS)
def test_one_more_condition_never_makes_a_reproduction(bug, log, ending):
    if judged(bug, log, ending).verdict != "reproduced":
        assert judged(replace(bug, regex="^"), log, ending).verdict != "reproduced"


@seeded
@given(st.text("X.bd", max_size=30), st.integers(1, 5), st.booleans(), st.integers(2, 120))
def test_a_boundary_is_true_in_any_history_and_the_budget_holds(middle, jobs, has_good_end, budget):
    history = History(f"X{middle}.", jobs=jobs)
    for finding in history.search(0, len(middle) + 1 if has_good_end else None, budget=budget):
        if finding.why_unproven is None:
            assert history.letters[finding.bad : finding.good + 1].replace("b", "").replace("d", "") == "X."
    assert history.spent <= budget


@seeded
@given(st.text("Xbd", max_size=7), st.text(".bd", max_size=7), st.integers(1, 5))
def test_a_single_boundary_is_always_found(bad, good, jobs):
    letters = f"X{bad}{good}."
    finding = History(letters, jobs=jobs).search(0, len(letters) - 1)[0]
    assert (finding.why_unproven, finding.bad, finding.good) == (None, letters.rindex("X"), letters.index("."))
