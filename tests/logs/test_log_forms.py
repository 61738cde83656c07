"""Each fixture is one form of log. Its first line is the root cause, as `kind | type | part of the message`."""

import json
import re
from pathlib import Path

import pytest

from reprofarm.logs.failures import find_failures, root_cause
from reprofarm.logs.forms import FORMS
from reprofarm.logs.lines import plain, read_lines
from reprofarm.logs.matching import match_log
from reprofarm.logs.watch import BugWatcher

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("*.txt"))
# One line for each form that needs no lines around it, as `kind | type | the line`.
SAMPLES = [
    line.split(" | ", 2) for line in (Path(__file__).parent / "form-samples.txt").read_text("utf-8").splitlines()
]
SHARED = Path(__file__).resolve().parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared reports are not beside this checkout")

DAMAGE = {
    "as-written": lambda text: text,
    "crlf-and-bom": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "coloured": lambda text: "".join(f"\x1b[1;31m{line}\x1b[0m\n" for line in text.splitlines()),
    "time-stamped": lambda text: "".join(f"2026-03-04T05:06:07.123Z {line}\n" for line in text.splitlines()),
    "unindented": lambda text: re.sub(r"(?m)^ +", "", text),
    "amid-noise": lambda text: "step done\n" * 300 + text + "\n\n" + "step done\n" * 300,
}


def read(fixture):
    expected, _, text = fixture.read_text(encoding="utf-8").partition("\n\n")
    return [part.strip() for part in expected.split("|")], text


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_root_cause_survives_damage(fixture):
    expected, text = read(fixture)
    for name, damage in DAMAGE.items():
        failures = find_failures(damage(text))
        if expected == ["none"]:
            assert failures == [], name
            continue
        cause = root_cause(failures)
        assert cause and [cause.kind, cause.type] == expected[:2] and expected[2] in cause.message, name


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_watcher_agrees_with_the_judge(fixture):
    expected, text = read(fixture)
    bugs = [{"log": "QUOTED_ONLY"}, {"exception": "ImportError", "message": "libcuda"}]
    if expected[0] == "exception":
        bugs.append({"exception": expected[1], "message": expected[2]})
    for bug, wanted in zip(bugs, (False, False, True), strict=False):
        watcher = BugWatcher(bug)
        for start in range(0, len(text), 37):
            watcher.feed(text[start : start + 37])
        assert watcher.feed("") == all(match_log(bug, text).held.values()) == wanted, bug


def test_every_form_compiles_and_a_signal_form_can_name_its_signal():
    for form in FORMS:
        assert bool(re.compile(form.pattern).groups) == (form.kind == "signal"), form


@pytest.mark.parametrize(("kind", "type", "line"), SAMPLES)
def test_a_sample_line_is_recognised(kind, type, line):
    assert [(failure.kind, failure.type) for failure in find_failures(line)] == [(kind, type)]


def test_every_form_has_a_fixture_or_a_sample():
    texts = [read(fixture)[1] for fixture in FIXTURES] + [line for _, _, line in SAMPLES]
    bodies = [line.body for text in texts for line in read_lines(plain(text), [form.hint for form in FORMS])]
    for form in FORMS:
        assert any(
            form.hint in body and re.search(form.pattern, body.removeprefix("what():").strip()) for body in bodies
        ), form


def test_a_key_error_does_not_take_in_the_prose_after_it():
    _, text = read(Path(__file__).parent / "fixtures/key-error-then-prose.txt")
    assert root_cause(find_failures(text)).message == "'otter_rope'"


def test_reports_of_one_class_match_only_their_own_message():
    _, report = read(Path(__file__).parent / "fixtures/report-with-prose-around.txt")
    reports = [report, report.replace("width=12", "width=20"), report.replace("RuntimeError", "ValueError")]
    bugs = [{"exception": "RuntimeError", "message": f"no kernel for width={width}"} for width in (12, 20)]
    held = [[match_log(bug, report).held["exception"] for bug in bugs] for report in reports]
    assert held == [[True, False], [False, True], [False, False]]


@needs_shared
def test_labelled_reports():
    labels = sorted((SHARED / "cases/reports").glob("*.json"))
    assert labels
    for path in labels:
        label = json.loads(path.read_text())
        cause = root_cause(find_failures(path.with_suffix(".txt").read_text()))
        if label["error_contains"] is None:  # wrong output or a silent hang: nothing is logged
            assert cause is None, path.name
        else:
            assert cause.kind == label["kind"] and label["error_type"] in (None, cause.type), path.name
            assert label["error_contains"] in cause.message, path.name


@needs_shared
def test_founding_reports_match_only_their_own_bug():
    bugs = [
        {"exception": "RuntimeError", "message": "No suitable kernel. h_in=8 h_out=18944"},
        {"exception": "RuntimeError", "message": "Device string must not be empty"},
    ]
    reports = [(SHARED / f"founding/report-{number}.txt").read_text() for number in (1, 2, 3)]
    held = [[match_log(bug, report).held["exception"] for bug in bugs] for report in reports]
    assert held == [[True, False], [False, True], [False, False]]
