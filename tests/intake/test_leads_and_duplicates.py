import shutil

import pytest

from reprofarm.intake.leads import RULES, find_leads
from tests.intake.answers import read
from tests.temp_workspace import ROOT

RUN = "docker run --device /dev/kfd --device /dev/dri"
SHOWS = {
    "public-cuda-wheel": "K100\nRuntimeError: Failed to infer device type",
    "xinference-virtualenv": 'K100\n  File "/root/.xinference/virtualenv/m/lib/site-packages/vllm/a.py", line 1',
    "cuda-build-installed": "K100\ntorch==2.8.0+cu128",
    "cuda-only-packages": "MI210\ncupy-cuda12x==13.6.0",
    "wheel-for-another-toolkit": "DTK 25.04\ntorch==2.3.0+das.opt1.dtk24042",
    "built-for-another-architecture": "MI100\nRuntimeError: HIP error: invalid device function",
    "architecture-not-targeted": "MI100\nPYTORCH_ROCM_ARCH=gfx90a;gfx942",
    "driver-does-not-suit-toolkit": "DTK 25.04.2，驱动 rock-5.7.1-6.2.18-V1.1.2",
    "container-without-kfd": "MI210\ndocker run --device /dev/dri rocm/vllm:latest",
    "container-without-render-group": f"MI210\n{RUN} --user 1000 rocm/vllm:latest",
    "kfd-not-accessible": "MI210\nUnable to open /dev/kfd read-write: Permission denied",
    "container-without-hyhal": f"K100\n{RUN} some/image:1",
    "dtk-not-on-library-path": "K100\nImportError: libgalaxyhip.so.5: cannot open shared object file",
}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_rule_finds_its_case_alone_and_words_it_as_a_lead(rule):
    (lead,) = find_leads(read(SHOWS[rule.name]))
    assert (lead.rule, bool(lead.source), bool(lead.line)) == (rule.name, True, True)
    assert any(word in lead.lead for word in (" may ", "suggests"))


@pytest.mark.parametrize(
    "text",
    [
        f"MI300X, ROCm 6.4.1, torch 2.7.0+rocm6.4\n{RUN} rocm/vllm:latest\nPYTORCH_ROCM_ARCH=gfx90a;gfx942",
        "NVIDIA H100\ncupy-cuda12x==13.6.0\ntorch==2.8.0+cu128",
        "DTK 24.04.2 rock-5.7.1-6.2.18-V1.1.2 vllm:0.5.0+das.opt1.dtk24042",
    ],
)
def test_a_sound_setup_gives_no_lead(text):
    assert find_leads(read(text)) == []


def traceback(function, error):
    return (
        f'MI210\nTraceback (most recent call last):\n  File "/x/layers.py", line 1, in {function}\n    go()\n{error}\n'
    )


def relations(captured):
    return [(match.scenario, match.relation) for match in (*captured.duplicates, *captured.related)]


@pytest.fixture
def known_scenarios(workspace):
    for name in ("scenario-001", "scenario-003"):
        shutil.copytree(ROOT / "scenarios" / name, workspace.root / "scenarios" / name)


@pytest.mark.usefixtures("known_scenarios")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("RuntimeError: No suitable kernel. h_in=8 h_out=18944 dtype=Half", [("scenario-001", "same")]),
        ("RuntimeError: No suitable kernel. h_in=8 h_out=3424 dtype=Half", [("scenario-001", "related")]),
        ("RuntimeError: No suitable kernel. h_in=8 h_out=189440", [("scenario-001", "related")]),
        ("RuntimeError: No suitable attention backend", []),
        ("Kimi-K2-Instruct gives gibberish on MI308X", [("scenario-003", "same")]),
        ("Kimi-K2-Instruct gives gibberish on H200", [("scenario-003", "related")]),
        ("Qwen3-8B gives gibberish on MI210", []),
    ],
)
def test_relations_come_from_the_scenarios_own_files(run_capture, text, expected):
    assert relations(run_capture(text)[0]) == expected


@pytest.mark.usefixtures("known_scenarios")
def test_a_duplicate_comes_with_the_known_fix(run_capture):
    (match,) = run_capture("RuntimeError: No suitable kernel. h_in=8 h_out=18944")[0].duplicates
    assert match.fixes["upgrade"].pins == ("vllm==0.5.1",)


def test_a_generic_error_is_the_same_only_from_the_same_frames(run_capture):
    error = "RuntimeError: HIP error: invalid argument"
    run_capture(traceback("rotate", error))
    assert relations(run_capture("Seen again.\n" + traceback("rotate", error))[0]) == [("scenario-001", "same")]
    assert relations(run_capture(traceback("sample", error))[0]) == [
        ("scenario-001", "related"),
        ("scenario-002", "related"),
    ]
