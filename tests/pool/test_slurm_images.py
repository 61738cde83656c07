"""The three ways in which an image reaches a real Slurm node."""

import shutil
import socket
import subprocess
from contextlib import suppress

import pytest
import requests

from tests.lab.hosts import Lab
from tests.pool.slurm_cluster import GIVE_UP_SECONDS, IN_THE_LAB, node, write_pool
from tests.temp_workspace import log_of, wait_until

pytestmark = [*IN_THE_LAB, pytest.mark.docker]
# On n1, with an image that no node can have yet.
BUILT = {"build": ["cp salt /built"], "launch": "cat /built", "hardware": {"vendor": "amd"}, "network": "none"}


def assert_ran_what_was_built(workspace):
    summary = workspace.repro()
    assert (summary.verdict, summary.node) == ("clean", "n1"), summary.reason
    assert log_of(summary) == workspace.salt
    return summary


def test_through_a_shared_folder_an_image_is_written_and_loaded_once(workspace, tmp_path):
    write_pool(workspace, image_folder="shared images")
    workspace.scenario(**BUILT)
    image = assert_ran_what_was_built(workspace).image
    (file,) = (workspace.root / "shared images").iterdir()
    assert file.name == f"{image.removeprefix('sha256:')}.tar"

    file.write_bytes(b"damaged")
    assert_ran_what_was_built(workspace)
    node("n1").run("docker", "image", "remove", image)
    summary = workspace.repro()
    assert summary.verdict == "error"
    assert f"if {file} is damaged, remove it" in summary.reason


def test_with_neither_folder_nor_registry_the_job_carries_the_image(workspace):
    write_pool(workspace, image_folder=None)
    workspace.scenario(**BUILT)
    assert_ran_what_was_built(workspace)


@pytest.fixture
def registry(tmp_path):
    """Docker takes a registry without TLS only on loopback, so this machine and n1 each serve one store there."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings, store = tmp_path / "registry.yaml", Lab.current().folder / "registry"
    settings.write_text(
        f"version: 0.1\nhttp: {{addr: '{address}'}}\nstorage: {{filesystem: {{rootdirectory: {store}}}}}"
    )
    command = ["docker-registry", "serve", settings]
    node("n1").start("registry", *command)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as here:
        try:
            wait_until(
                lambda: answers(address) and "listening on" in node("n1").log("registry").read_text(), GIVE_UP_SECONDS
            )
            yield address
        finally:
            here.terminate()
            node("n1").stop("registry")
    shutil.rmtree(store, ignore_errors=True)


def answers(address):
    with suppress(requests.ConnectionError), requests.Session() as session:
        session.trust_env = False
        return session.get(f"http://{address}/v2/", timeout=GIVE_UP_SECONDS).ok
    return False


def test_through_a_registry_an_image_is_pulled_by_digest_and_once(workspace, engine, registry, monkeypatch):
    write_pool(workspace)
    workspace.scenario()
    # By a tag that the engine has, so that the only registry to be asked is the test's own.
    base = engine.inspect(workspace.repro().image)["RepoTags"][0]
    monkeypatch.setenv("REPROFARM_PULL", "missing")
    write_pool(workspace, image_folder=None, shared={"registry": f"{registry}/team"})
    workspace.scenario(**BUILT, image=base)

    def pulls():
        return node("n1").log("registry").read_text().count('"GET /v2/team/reprofarm/manifests/sha256:')

    earlier = pulls()
    assert_ran_what_was_built(workspace)
    assert_ran_what_was_built(workspace)
    assert pulls() == earlier + 1
