import json

import pytest

from reprofarm.errors import BadInput
from reprofarm.scenario.schema import Bug, Expect, Replies, Setup
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.offline import judge_replies
from reprofarm.verdict.replies.files import read_pasted_text, read_replies
from reprofarm.verdict.replies.reply import Reply
from reprofarm.verdict.reply_checks import examine_run

SWIFT = {"response": "你好", "logprobs": None, "messages": [{"role": "user", "content": "你是谁？"}]}
STEP = {"token": "Hi", "logprob": -0.1, "top_logprobs": [{"token": "Hey", "logprob": -2.5}]}
CHAT = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop", "logprobs": {"content": [STEP]}}]}
COMPLETION = {
    "choices": [
        {
            "text": "Hi",
            "finish_reason": "stop",
            "logprobs": {"tokens": ["Hi"], "top_logprobs": [{"Hi": -0.1, "Hey": -2.5}]},
        }
    ]
}
LINE = json.dumps(SWIFT) + "\n"
GREETING = Reply("你好", "你是谁？")
SERVED = Reply("Hi", None, "stop", ("Hi",), ({"Hi": -0.1, "Hey": -2.5},))
SETUP = Setup("reported", "image", "launch", Expect(Bug(reply="degenerate")), replies=Replies("out.jsonl"))
ERROR = '{"error": {"message": "out of memory", "code": 500}}\n'
DONE = "data: [DONE]\n"
WORDS = ["Paris ", "is ", "the ", "capital ", "of ", "France, ", "on ", "the ", "river ", "Seine."]
NOISE = ["!"] * 200


def judged(text):
    return judge_replies(SETUP, text)


def stream(pieces, key="content", prefix="data: "):
    return "".join(prefix + json.dumps({"choices": [{"delta": {key: piece}}]}) + "\n\n" for piece in pieces)


def ollama(pieces, done=True):
    records = [{"model": "m", "response": piece, "done": False} for piece in pieces]
    return "\n".join(map(json.dumps, records + [{"model": "m", "response": "", "done": True}] * done))


@pytest.mark.parametrize(
    ("text", "field", "expected"),
    [
        (f"{LINE}\n{LINE}", "response", [GREETING] * 2),
        (LINE + LINE[:30], "response", [GREETING]),
        (json.dumps(SWIFT, indent=2), "response", [GREETING]),
        (json.dumps([SWIFT] * 3, indent=2), "response", [GREETING] * 3),
        (json.dumps(CHAT), "response", [SERVED]),
        (json.dumps(CHAT), "choices.0.message.content", [SERVED]),
        (json.dumps(COMPLETION), "response", [SERVED]),
        ('{"turns": ["a", "b"]}', "turns.-1", [Reply("b")]),
        ('{"response": null}', "response", [Reply("")]),
        ('{"response": [{"type": "text", "text": "a"}]}', "response", [Reply("a")]),
        ('{"response": "a\u2028b"}', "response", [Reply("a\u2028b")]),
    ],
)
def test_every_form_is_read_from_a_file_or_a_paste(text: str, field: str, expected: list[Reply]) -> None:
    assert read_replies(text, field) == expected
    assert read_pasted_text(text, field).replies == expected


@pytest.mark.parametrize("text", ["", "\n", "[]"])
def test_an_empty_file_holds_no_replies(text: str) -> None:
    assert read_replies(text) == []
    assert judged(text).verdict == "unproven"


@pytest.mark.parametrize(
    ("text", "field", "problem"),
    [
        (LINE + LINE[:30] + "\n" + LINE, "response", "line 2: not valid JSON"),
        (LINE + '{"response": oops}\n', "response", "line 2: not valid JSON"),
        ('{\n "a": 1,\n "response": oops\n}', "response", "line 3: not valid JSON"),
        ("Hello", "response", "line 1: not valid JSON"),
        (LINE + '{"answer": "x"}', "response", "line 2: there is no field 'response'; the record has answer"),
        ('[{"response": "a"}, 7]', "response", "line 1: item 2: expected a JSON object"),
        ('{"response": {"a": 1}}', "response", "holds no text"),
        (json.dumps(CHAT), "choices.0.mesage.content", "there is no field"),
        ("[" * 100_000, "response", "nested too deeply"),
    ],
    ids=range(9),
)
def test_damage_is_reported_with_its_line(text: str, field: str, problem: str) -> None:
    with pytest.raises(BadInput, match=problem):
        read_replies(text, field)


def test_a_record_is_found_inside_a_report() -> None:
    report = f'Config {{"tp": 8}} and {{"broken\n结果如下：\n{json.dumps(SWIFT, indent=1)}\n\npip list\ntorch 2.9'
    assert read_pasted_text(report, "response").replies == [GREETING]


@pytest.mark.parametrize(
    "text",
    [
        "Hello there.",
        "42",
        '["red", "green"]',
        '{"id": 1, "name": "Ann"}',
        'Here:\n```json\n{"response": {"status": 200}}\n```',
        '{"question": "2+2?", "choices": [{"text": "4"}, {"text": "5"}]}',
    ],
)
def test_anything_else_is_one_plain_reply(text: str) -> None:
    assert read_pasted_text(text, "response").replies == [Reply(text)]


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (stream(WORDS) + DONE, "clean"),
        (stream(WORDS) + DONE + stream(WORDS) + DONE, "clean"),
        (ollama(WORDS), "clean"),
        ('{"response": "Paris.", "error": null, "success": true}', "clean"),
        (stream(NOISE) + DONE, "reproduced"),
        (stream(NOISE), "reproduced"),
        (stream(NOISE, prefix=""), "reproduced"),
        (stream(NOISE, "reasoning_content") + stream(WORDS) + DONE, "reproduced"),
        (stream(WORDS) + DONE + stream(NOISE) + "data: " + ERROR, "reproduced"),
        (ollama(NOISE), "reproduced"),
        (LINE + '{"response": "' + "!" * 300, "reproduced"),
        ('{"choices": [{"message": {"content": "' + "!" * 300 + "\\u4f", "reproduced"),
        (ERROR, "unproven"),
        (LINE + ERROR + LINE, "unproven"),
        ('{"response": null, "error": "timed out"}', "unproven"),
        ('{"detail": "Not Found"}', "unproven"),
        ('{"choices": []}', "unproven"),
        (ERROR[:25], "unproven"),
        (LINE + '{"response": "', "unproven"),
        (LINE + '{"respo', "unproven"),
        (stream(WORDS), "unproven"),
        (stream(WORDS) + "data: " + ERROR + DONE, "unproven"),
        (stream(WORDS) + 'data: {"choi\n' + DONE, "unproven"),
        (ollama(WORDS, done=False), "unproven"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_paste_and_a_scripts_file_are_sound_only_if_all_of_them_is(text: str, verdict: str) -> None:
    assert judged(text).verdict == verdict
    conditions = [found.condition for found in examine_run(SETUP, Evidence("exit", reply_files=(text,)))]
    assert ("reproduced" if "degenerate" in conditions else "unproven" if conditions else "clean") == verdict


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (f"I ran curl:\n```\n{stream(NOISE)}```\nWhy?", "reproduced"),
        (LINE + '{"response": "' + "!" * 300 + "\n" + LINE, "reproduced"),
        (LINE + '!!!!"}\n' + LINE, "unproven"),
        (LINE + '{"answer": "x"}\n', "unproven"),
        (f"[{LINE.strip()}, ", "unproven"),
        ("data: {", "unproven"),
        (f"HTTP/1.1 200 OK\n\n{ERROR}", "unproven"),
        ("Internal Server Error\n", "unproven"),
        ("<html>\n<head><title>502 Bad Gateway</title></head></html>", "unproven"),
        ("openai.BadRequestError: Error code: 400 - {'error': 'too long'}", "unproven"),
        ('data: {"token": {"text": "!"}}\n' * 200, "unproven"),
        (f"It answered:\n{LINE}", "clean"),
        (f"A failed call returns {ERROR}and you should then try it again.", "clean"),
    ],
    ids=lambda value: value[-20:],
)
def test_verdicts_on_text_that_only_a_paste_can_hold(text: str, verdict: str) -> None:
    assert judged(text).verdict == verdict
