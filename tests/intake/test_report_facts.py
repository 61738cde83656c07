"""One report for each form, with its right answer beside it."""

import json
from pathlib import Path

import pytest

from reprofarm.text import decode
from tests.intake.answers import mistakes, read
from tests.temp_workspace import SHARED

OWN = sorted((Path(__file__).parent / "reports").glob("*.txt"))
SHARED_CASES = sorted((SHARED / "cases" / "reports").glob("*.txt"))


def mistakes_in(report):
    return mistakes(report.read_text(), json.loads(report.with_suffix(".json").read_text()))


@pytest.mark.parametrize("report", OWN, ids=lambda path: path.stem)
def test_facts_are_right(report):
    assert mistakes_in(report) == {}


@pytest.mark.skipif(not SHARED_CASES, reason="the shared cases are not beside this checkout")
@pytest.mark.parametrize("name", [path.stem for path in SHARED_CASES] or ["absent"])
def test_facts_of_the_shared_reports_are_right(name):
    assert mistakes_in(SHARED / "cases" / "reports" / f"{name}.txt") == {}


@pytest.mark.parametrize("report", OWN, ids=lambda path: path.stem)
def test_each_fact_is_on_the_line_that_it_cites(report):
    parsed = read(report.read_text())
    lines = parsed.report.text.split("\n")
    for fact, source in parsed.sources.items():
        assert fact == "failure" or source.text in " ".join(lines[source.line - 1].split())
    assert {"vendor", "failure", *(f"packages.{name}" for name in parsed.facts.packages)} <= set(parsed.sources)


@pytest.mark.parametrize(
    "damaged",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("gbk"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("_", "\\_").encode(),
        lambda text: "".join(f"\x1b[32m{line}\x1b[0m\n" for line in text.splitlines()).encode(),
        lambda text: "".join(f"> {line}\n" for line in text.splitlines()).encode(),
    ],
    ids=["bom-crlf", "gbk", "utf-16", "escaped", "coloured", "quoted"],
)
def test_damage_changes_no_fact(damaged):
    text = (OWN[0].parent / "dcu-image-tag-and-vmfault.txt").read_text()
    assert read(decode(damaged(text))).facts == read(text).facts


def test_facts_between_two_huge_logs_are_found():
    log = "INFO 01-01 00:00:00 [loggers.py:1] Avg prompt throughput: 0.0 tokens/s\n" * 5000
    parsed = read(f"{log}$ vllm serve /w/x -tp 2\nValueError: no such layer\n{log}")
    assert (parsed.facts.command, parsed.sources["command"].line) == ("vllm serve /w/x -tp 2", 5001)
    assert parsed.facts.failure.type == "ValueError"


@pytest.mark.parametrize(
    ("sentence", "env"),
    [
        ("The server dies when VLLM_USE_V1=1 is on.", {"VLLM_USE_V1": "1"}),
        ("I tried setting VLLM_USE_V1=0 as well.", {}),
        ("With VLLM_USE_V1=0 it works.", {}),
        ("The manual lists VLLM_USE_V1=0 among others.", {}),
    ],
)
def test_a_variable_in_a_sentence_counts_only_if_the_bug_appeared_with_it(sentence, env):
    assert read(sentence).facts.env == env


def test_the_examples_in_a_templates_comment_are_no_facts():
    parsed = read("<!-- Name your card,\nsuch as:\nGPU 0: NVIDIA H100 -->\nMine is an MI210.")
    assert (parsed.facts.gpu, parsed.sources["gpu"].line) == ("MI210", 4)


def test_a_source_file_that_is_named_after_a_model_is_no_model():
    frame = '  File "/srv/engine/layers/gemma2.py", line 7, in forward\n'
    assert read(frame).facts.model is None
    assert read(frame + "I load Mistral-7B.").facts.model == "Mistral-7B"


def test_a_row_of_a_package_list_is_no_command():
    assert read("```\npytest      8.1.1\ntorch       2.3.1\n```").facts.command is None


@pytest.mark.parametrize("sentence", ["在K100上推理结果不对", "换成K100以后，精度明显下降"])
def test_wrong_output_that_is_described_in_chinese_is_a_failure(sentence):
    assert read(sentence).facts.failure.kind == "wrong-output"
