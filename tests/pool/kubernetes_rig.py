"""The Kubernetes lab, as its tests see it: the farm's desk, and the cluster's owner."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from reprofarm import repro
from tests.lab.hosts import Lab
from tests.lab.kubernetes_pool import kubectl
from tests.temp_workspace import wait_until

PATIENCE = 300
IN_THE_LAB = [
    pytest.mark.pool,
    pytest.mark.skipif(os.environ.get("REPROFARM_LAB_ENGINE") != "kubernetes", reason="needs the Kubernetes lab"),
]


class Cluster:
    def __init__(self, workspace, pool_file, cleanup):
        self.workspace, self.lab, self._cleanup = workspace, Lab.current(), cleanup
        self._pool = yaml.safe_load(pool_file.read_text())
        self.configure()

    def configure(self, pool=None, **keys):
        """The lab's pool, with these keys for its runner."""
        runner = self._pool["runners"]["kubernetes"] | keys
        self.workspace.pool(**(self._pool | {"runners": {"kubernetes": runner}} | (pool or {})))

    def kubectl(self, *words, **options):
        return kubectl(self.lab, *words, **options).stdout

    def create(self, kind, **spec):
        """An object named after the desk, until the test's end."""
        content = {"apiVersion": "v1", "kind": kind, "metadata": {"name": self.workspace.name}, "spec": spec}
        self.kubectl("create", "-f-", input=json.dumps(content))
        self.afterwards(self.kubectl, "delete", kind, self.workspace.name, "--ignore-not-found", "--wait=false")

    def afterwards(self, undo, *arguments):
        self._cleanup.callback(undo, *arguments)

    def own(self, kinds):
        """The objects of the desk's scenario."""
        listing = self.kubectl("get", kinds, f"--selector=reprofarm.scenario={self.workspace.name}", "-ojson")
        return json.loads(listing)["items"]

    @contextmanager
    def under_way(self, until, farm=None, name=None):
        """A run in the background, once `until()` holds. Gives its future, and cancels what is left of it."""
        farm = farm or self.workspace.farm()
        with ThreadPoolExecutor() as threads:
            run = threads.submit(repro, farm, name or self.workspace.name)
            try:
                wait_until(lambda: run.done() or until(), PATIENCE)
                assert not run.done(), run.result().reason
                yield run
            finally:
                farm.cancelled.set()


@pytest.fixture
def cluster(workspace, lab_pool, monkeypatch):
    monkeypatch.delenv("REPROFARM_POOL")
    with ExitStack() as cleanup:
        yield Cluster(workspace, lab_pool, cleanup)
