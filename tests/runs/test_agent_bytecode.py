"""The agent comes precompiled for the farm's own kind of Python, and as source for every other."""

import pytest

from reprofarm.runners import bundle


@pytest.mark.docker
def test_bytecode_of_another_python_is_passed_over(workspace, monkeypatch):
    monkeypatch.setattr(bundle, "agent_bytecode", lambda _: {"cpython-38-final": {"reprofarm.agent.main": "00"}})
    workspace.scenario("raise ValueError")
    assert workspace.repro().verdict == "reproduced"
