import json

import pytest

from reprofarm import BadInput
from reprofarm.intake.report import read_report

ISSUE = {"author": {"login": "a"}, "body": "vllm serve /m\n\nValueError: no kernel", "title": "It fails", "url": "u"}
SAVED = json.dumps(ISSUE)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (SAVED[:50], "it is cut off"),
        (SAVED[:-1] + "\n", "it is cut off"),
        (json.dumps(ISSUE, indent=2)[:30], "it is cut off"),
        (f"[{SAVED}", "it is cut off"),
        ('{"title": "It fails", "body": "ValueError: no ker', "it is cut off"),
        (SAVED.replace("no kernel", 'no "kernel" here'), "damaged at line 1, column 70"),
        (json.dumps({**ISSUE, "body": None}), "has no `body`"),
        (f"[{SAVED}, {SAVED}]", "several issues"),
        (f"{SAVED}\n{SAVED}", "several issues"),
    ],
)
def test_a_damaged_issue_is_reported_as_damaged(text, problem):
    with pytest.raises(BadInput, match=f"{problem}.*gh issue view"):
        read_report(text)


@pytest.mark.parametrize(
    "opening",
    [
        '{"error": {"message": "out of memory", "code": 500}}',
        '{"object": "error", "message": "cut o',
        '{"title": "Bad Request", "status": 400}',
        '{"statusCode": 500, "body": "failed"}',
        '{"id": "chatcmpl-1", "choices": [',
        "{'body': 'a Python dict'}",
        "[2025-01-01 10:00:00 TP0] Scheduler hit an exception",
        '[{"type": "missing", "loc": ["body", "model"]}]',
    ],
)
def test_a_report_that_begins_with_json_or_a_bracket_is_prose(opening):
    text = f"{opening}\n\nI get this from vllm serve.\nValueError: no kernel"
    assert read_report(text).text == text


def test_a_list_of_one_issue_and_an_appended_log_are_read():
    assert read_report(f"[{SAVED}]") == read_report(SAVED)
    assert read_report(f"{SAVED}\nKeyError: 1").text == f"# It fails\n\n{ISSUE['body']}\n\nKeyError: 1"
