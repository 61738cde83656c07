"""Seeded properties: whatever is done to a good input, the answer is a value or BadInput."""

import random
import re

import msgspec
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from reprofarm.errors import BadInput
from reprofarm.scenario.changes import change_from_flags, describe_change
from reprofarm.scenario.loading import load_scenario
from reprofarm.scenario.pins import parse_package_list
from reprofarm.scenario.pool_loading import load_pool
from reprofarm.scenario.schema import Setup

ODD = [
    *"\t\n\0\x85\u2028\u3000：，²٣'\"[]{},:#&*!|>%@`?~=-+./\\ ",
    *(
        "",
        "null",
        "[]",
        "{}",
        "[[a]]",
        "{a: b}",
        "- ",
        "&a ",
        "*a",
        "<<",
        "---\n",
        "..",
        "-1",
        "0",
        "1e999",
        "9" * 5000,
    ),
    *('"\\0"', '"\\ud800"', '"\\UFFFFFFFF"', "!!binary ", "http://[", "~nobody/x", "(?P<", "2024-13-45", "12:99"),
]


def mutated(text, rng):
    for _ in range(rng.randint(1, 2)):
        pattern = rng.choice([r"(?s).", r"\w+", r"(?<=: ).*", r"(?<=: )[^,}\n]+", r".*\n", r"\b"])
        spans = [found.span() for found in re.finditer(pattern, text)] or [(0, 0)]
        (start, end), other = rng.choice(spans), rng.choice(spans)
        text = text[:start] + rng.choice([rng.choice(ODD), text[slice(*other)]]) + text[end:]
    return text


def outcomes(file, load, seed):
    rng, original = random.Random(seed), file.read_text("utf-8")
    values, refusals = [], []
    for _ in range(250):
        file.write_bytes(mutated(original, rng).encode(rng.choice(["utf-8", "gb18030", "utf-16-le"])))
        try:
            values.append(load())
        except BadInput as refusal:
            refusals.append(refusal)
    return values, refusals


@pytest.mark.parametrize("seed", range(3))
def test_a_mutated_scenario_fits_the_schema_or_is_refused_with_a_line(sample, seed):
    scenarios, refusals = outcomes(sample / "scenario.yaml", lambda: load_scenario(sample), seed)
    assert scenarios and refusals
    assert all(refusal.file == sample / "scenario.yaml" and refusal.line for refusal in refusals)
    assert all(refusal.hint for refusal in refusals)
    for scenario in scenarios:
        assert msgspec.json.decode(msgspec.json.encode(scenario.setups), type=tuple[Setup, ...]) == scenario.setups


@pytest.mark.parametrize("seed", range(3))
def test_a_mutated_pool_fits_the_schema_or_is_refused_with_a_line(sample, seed):
    pools, refusals = outcomes(sample / "pool.yaml", lambda: load_pool(sample / "pool.yaml"), seed)
    assert pools and refusals
    assert all(refusal.file == sample / "pool.yaml" and refusal.line for refusal in refusals)
    assert all(pool.runners and msgspec.json.encode(pool) for pool in pools)


@pytest.mark.parametrize(
    ("flag", "good"),
    [
        ("pins", "vllm==0.5.0+das.1"),
        ("env", "A=1"),
        ("as_of", "2024-06-12T08:00:00+08:00"),
        ("as_of", "13 Jun 2024"),
        ("hardware", "amd:MI308X,count=2"),
        ("hardware", "{vendor: amd, min_vram: 1g}"),
    ],
)
def test_a_mutated_flag_is_a_change_or_is_named(flag, good):
    rng = random.Random(good)
    for _ in range(300):
        written = mutated(good, rng)
        try:
            change = change_from_flags(**{flag: [written] if flag in ("pins", "env") else written})
        except BadInput as refusal:
            assert refusal.problem.startswith("--")
            assert refusal.hint
        else:
            assert "\n" not in describe_change(change)
            assert all(Requirement(pin).name for pin in change.pins)


def test_a_mutated_package_list_gives_only_valid_pins():
    rng = random.Random(0)
    good = 'a 1.0+x.1\nb==2.0rc1\n| c | 3.0 |\nd 4.0 py_0 main\n[{"name": "e", "version": "5.0"}]\n'
    for _ in range(1000):
        for name, version in parse_package_list(mutated(good, rng)).items():
            assert Version(version) in Requirement(f"{name}=={version}").specifier
