"""The boundaries of public bugs, found with the real index. Each was first found by running both neighbours.

test_bisect_task.py and test_minimize_task.py test the same behaviours on packages that they make themselves.
"""

import json
import shutil

import pytest

from tests.temp_workspace import ROOT, SHARED

pytestmark = [pytest.mark.docker, pytest.mark.heavy]

SCENARIOS = {
    "openai-httpx-proxies": "scenario-004",
    "litellm-openai-import": "scenario-005",
    "pandas-numpy2-abi": "scenario-006",
    "fastapi-prometheus-500": "scenario-007",
    "starlette-middleware-hang": "scenario-008",
    "transformers5-llama-drops-spaces": "scenario-009",
}


def known_boundaries():
    if not (SHARED / "cases/bugs").is_dir():
        return [pytest.param(None, None, marks=pytest.mark.skip("needs the shared cases"))]
    return [
        pytest.param(scenario, known, id=f"{scenario}-{known['package']}-{'fixed' if 'fixed' in known else 'broke'}")
        for case, scenario in SCENARIOS.items()
        for known in json.loads((SHARED / f"cases/bugs/{case}.json").read_text())["bisect"]
    ]


def run_task(workspace, task, scenario, *flags):
    shutil.copytree(ROOT / "scenarios" / scenario, workspace.root / "scenarios" / scenario)
    out, _ = workspace.start(task, scenario, *flags, "--json").communicate()
    return json.loads(out)


@pytest.mark.parametrize(("scenario", "known"), known_boundaries())
def test_a_known_boundary_is_found(workspace, scenario, known):
    ends = ["--good", known.get("good") or known["fixed"], "--bad", known["bad"]]
    found = run_task(workspace, "bisect", scenario, "--package", known["package"], *ends)
    if "fixed" in known:
        expected = ("fixed", [known["last_bad"], known["first_fixed"]])
    else:
        expected = ("broke", [known["last_good"], known["first_bad"]])
    assert (found["direction"], found["boundary"]) == expected, found["reason"]
    assert found["verdict"] == ("range" if known["skipped"] else "found")
    assert set(known["skipped"]) <= set(found["skipped"])


def test_vllm_gained_the_lora_kernel_in_0_5_1(workspace):
    found = run_task(workspace, "bisect", "scenario-001", "--setup", "cpu", "--package", "vllm", "--good", "0.5.1")
    assert (found["verdict"], found["direction"], found["boundary"]) == ("found", "fixed", ["0.5.0.post1", "0.5.1"])
    assert found["stand_in"]


def test_of_a_working_machines_packages_only_httpx_matters(workspace):
    working = "openai==1.50.0\nhttpx==0.27.0\nanyio==4.4.0\npydantic==2.8.2\npydantic_core==2.20.1\ntqdm==4.66.4\n"
    found = run_task(workspace, "minimize", "scenario-004", "--good", workspace.write("works.txt", working))
    assert (found["verdict"], found["culprits"]) == ("found", ["httpx==0.28.1"])
