"""One report for each form, with its right answer beside it."""

import json
from pathlib import Path

import pytest

from reprofarm.text import decode
from tests.intake.answers import mistakes, read
from tests.temp_workspace import SHARED

OWN = sorted((Path(__file__).parent / "reports").glob("*.txt"))
SHARED_CASES = sorted((SHARED / "cases" / "reports").glob("*.txt"))


@pytest.mark.parametrize("report", [*OWN, *SHARED_CASES], ids=lambda path: path.stem)
def test_facts_are_right(report):
    assert mistakes(report.read_text(), json.loads(report.with_suffix(".json").read_text())) == {}


@pytest.mark.parametrize("report", OWN, ids=lambda path: path.stem)
def test_each_fact_is_on_the_line_that_it_cites(report):
    reading = read(report.read_text())
    lines = reading.report.text.split("\n")
    for fact, source in reading.sources.items():
        assert fact == "failure" or source.text in " ".join(lines[source.line - 1].split())
    assert {"vendor", "failure", *(f"packages.{name}" for name in reading.facts.packages)} <= set(reading.sources)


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
    reading = read(f"{log}$ vllm serve /w/x -tp 2\nValueError: no such layer\n{log}")
    assert (reading.facts.command, reading.sources["command"].line) == ("vllm serve /w/x -tp 2", 5001)
    assert reading.facts.failure.type == "ValueError"
