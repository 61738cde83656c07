"""The Kubernetes lab, as its tests see it: a workspace with the lab's pool, and kubectl as the cluster's owner."""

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

WAIT_SECONDS = 300
IN_THE_LAB = [
    pytest.mark.pool,
    pytest.mark.skipif(os.environ.get("REPROFARM_LAB_ENGINE") != "kubernetes", reason="needs the Kubernetes lab"),
]


class LabCluster:
    """The lab's cluster. What a test changes in it is undone at the test's end."""

    def __init__(self, workspace, pool_file, cleanup):
        self.workspace = workspace
        self.lab = Lab.current()
        self._cleanup = cleanup
        self._pool = yaml.safe_load(pool_file.read_text())
        self.configure()

    def configure(self, pool=None, **keys):
        """Writes the lab's pool, with these keys for its runner."""
        runner = self._pool["runners"]["kubernetes"] | keys
        self.workspace.pool(**(self._pool | {"runners": {"kubernetes": runner}} | (pool or {})))

    def kubectl(self, *words, **options):
        return kubectl(self.lab, *words, **options).stdout

    def create(self, kind, **spec):
        """Creates an object named after the workspace, until the test's end."""
        content = {"apiVersion": "v1", "kind": kind, "metadata": {"name": self.workspace.name}, "spec": spec}
        self.kubectl("create", "-f-", input=json.dumps(content))
        self.afterwards(self.kubectl, "delete", kind, self.workspace.name, "--ignore-not-found", "--wait=false")

    def afterwards(self, undo, *arguments):
        self._cleanup.callback(undo, *arguments)

    def scenario_objects(self, kinds):
        """Returns the objects of the workspace's scenario."""
        listing = self.kubectl("get", kinds, f"--selector=reprofarm.scenario={self.workspace.name}", "-ojson")
        return json.loads(listing)["items"]

    @contextmanager
    def background_run(self, until, farm=None, name=None):
        """Starts a run in the background, yields its future once `until()` holds, and then cancels it."""
        farm = farm or self.workspace.farm()
        with ThreadPoolExecutor() as threads:
            run = threads.submit(repro, farm, name or self.workspace.name)
            try:
                wait_until(lambda: run.done() or until(), WAIT_SECONDS)
                assert not run.done(), run.result().reason
                yield run
            finally:
                farm.cancelled.set()


@pytest.fixture
def cluster(workspace, lab_pool, monkeypatch):
    monkeypatch.delenv("REPROFARM_POOL")
    with ExitStack() as cleanup:
        yield LabCluster(workspace, lab_pool, cleanup)
