"""What `--verbose` shows of a build."""

import logging

import pytest

from reprofarm.environment.images.debian_mirror import find_mirror
from tests.package_index import PASSWORD


@pytest.mark.slow
@pytest.mark.parametrize("engine_name", ["process", pytest.param("docker", marks=pytest.mark.docker)])
def test_the_log_shows_each_command_layer_and_lock_but_no_password(workspace, index, use_runner, caplog, engine_name):
    use_runner(engine_name)
    name = f"app{workspace.salt}"
    index.add(name, "1.0")
    workspace.scenario(pins=[f"{name}==1.0"], build=["echo compiling"])
    caplog.set_level(logging.DEBUG, "reprofarm")

    assert workspace.repro().verdict == "clean"
    for words in (
        "reported.lock, as it does not exist",
        "'echo compiling'",
        "exit code 0",
        "not found, so building it",
    ):
        assert words in caplog.text
    assert PASSWORD not in caplog.text

    caplog.clear()
    assert workspace.repro().verdict == "clean"
    assert "reusing" in caplog.text and ": found" in caplog.text
    assert "building it" not in caplog.text


@pytest.mark.parametrize(
    ("mirror", "shown"),
    [
        (f"https://me:{PASSWORD}@mirror.example/t0kenInThePath/debian", "https://mirror.example/<hidden>/debian"),
        ("https://[mirror.example/debian", "a malformed address"),
    ],
)
def test_the_log_shows_the_debian_mirror_without_its_secrets(monkeypatch, caplog, mirror, shown):
    monkeypatch.setenv("REPROFARM_DEBIAN_MIRROR", mirror)
    caplog.set_level(logging.DEBUG, "reprofarm")

    assert find_mirror() == mirror
    assert caplog.messages == [f"the Debian mirror is {shown}"]
