"""Fixtures for tests against the real Docker engine. No test reaches an image registry."""

import os
import signal

import pytest

from reprofarm.containers.client import DockerEngine
from reprofarm.errors import FarmFault
from tests.package_index import PackageIndex
from tests.temp_workspace import TempWorkspace

# A shell's background job ignores SIGINT and hands that on, so the tests of Ctrl-C would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """One for all of xdist's workers, so that they bootstrap the base image once between them."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REPROFARM_PULL", "never")
        patch.setenv("REPROFARM_CACHE", str(shared / "cache"))
        patch.setenv("REPROFARM_LEASE_DIR", str(shared / "leases"))
        patch.delenv("REPROFARM_POOL", raising=False)
        patch.delenv("REPROFARM_WORKSPACE", raising=False)
        yield


@pytest.fixture(scope="session")
def engine():
    engine = DockerEngine()
    try:
        engine.api.ping()
    except FarmFault as fault:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs Docker: {fault}")
    return engine


@pytest.fixture(autouse=True)
def _docker_marker(request):
    if request.node.get_closest_marker("docker"):
        request.getfixturevalue("engine")


@pytest.fixture
def workspace(tmp_path, monkeypatch, request):
    workspace = TempWorkspace(tmp_path / "work space 工作")
    monkeypatch.setenv("REPROFARM_WORKSPACE", str(workspace.root))
    yield workspace
    if request.node.get_closest_marker("docker"):
        workspace.remove_images(DockerEngine())


@pytest.fixture
def index(monkeypatch):
    """A package index on loopback, behind a password, as the host's only one."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_")) or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with PackageIndex() as served:
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("UV_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", served.address)
        yield served
