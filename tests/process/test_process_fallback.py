"""Which runner a workspace without a pool file gets."""

import socket

import pytest

from reprofarm import BadInput


@pytest.fixture
def no_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")


def engines(workspace, name=None):
    return [(runner.config.name, runner.config.engine) for runner in workspace.farm().runners(name)]


def test_without_an_engine_repro_uses_the_process_runner_and_says_so(workspace, here, no_engine):
    (workspace.root / "pool.yaml").unlink()
    output = workspace.cli("repro", workspace.scenario("int('x')"), "--json")
    assert (output.code, output.json["verdict"], output.json["runner"]) == (0, "reproduced", "process")
    assert "Using the process runner, as no Docker engine answers" in output.err
    assert any("without a container" in warning for warning in output.json["warnings"])


def test_an_engine_that_listens_is_preferred_and_either_can_be_named(workspace, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{listener.getsockname()[1]}")
        assert engines(workspace) == [("local", "docker")]
        assert engines(workspace, "process") == [("process", "process")]
    assert engines(workspace, "local") == [("local", "docker")]


def test_a_pool_file_is_never_overruled(workspace, no_engine):
    workspace.pool(format=1)
    assert engines(workspace) == [("local", "docker")]
    with pytest.raises(BadInput, match="the pool has no runner 'process'"):
        engines(workspace, "process")
