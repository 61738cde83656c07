"""How an image comes to be on an SSH host."""

import json
from contextlib import contextmanager

import pytest

from reprofarm import Farm, Workspace, repro
from reprofarm.containers.client import DockerEngine
from reprofarm.environment.images.prune import is_farm_image
from reprofarm.progress import Progress
from tests.lab.hosts import Lab, wait_for
from tests.lab.ssh_pool import USER
from tests.pool.ssh_lab import ONLY_IN_THE_LAB, use_host
from tests.temp_workspace import log_of

pytestmark = [*ONLY_IN_THE_LAB, pytest.mark.docker]


class Steps(Progress):
    def __init__(self):
        self.titles, self.sent = [], None

    def detail(self, text):
        self.sent = text if text.endswith(" sent") else self.sent

    @contextmanager
    def step(self, title):
        self.titles.append(title)
        yield

    def count(self, opening):
        return sum(title.startswith(opening) for title in self.titles)


def run_built(workspace, **keys):
    """Runs a scenario that needs one layer of its own, and returns the image and the steps taken."""
    workspace.scenario(launch="cat /made", build=[f"echo {workspace.salt} > /made"], **keys)
    summary = repro(Farm(Workspace(workspace.root), steps := Steps()), workspace.name, runner="far")
    assert summary.verdict == "clean" and log_of(summary) == f"{workspace.salt}\n", summary.reason
    return workspace.result(summary).environment.image, steps


def base_on(workspace, host):
    """Sends the base image there, and gives it a name that a scenario can use."""
    use_host(workspace, host)
    workspace.scenario()
    image = workspace.result(workspace.repro(runner="far")).environment.image
    Lab.current().host(host).run("docker", "tag", image, "lab/python:1")
    return "lab/python:1"


def engine_of(host):
    return DockerEngine(Lab.current().host(host).docker_address)


def test_an_image_is_sent_once_and_without_the_layers_that_the_host_has(workspace, engine):
    base_on(workspace, "amd-1")
    image, steps = run_built(workspace)
    assert steps.count("Sending the image") == 1 and steps.sent.endswith(" kB sent")
    assert engine.image(image) and is_farm_image(engine_of("amd-1").inspect(image))
    again, steps = run_built(workspace)
    assert (again, steps.count("Sending the image")) == (image, 0)


def test_a_host_builds_for_itself_where_the_pool_says_so(workspace, engine):
    base = base_on(workspace, "amd-1")
    use_host(workspace, "amd-1", build_on="host")
    image, steps = run_built(workspace, image=base)
    assert engine_of("amd-1").image(image) and not engine.image(image) and not steps.count("Sending the image")


def test_a_hosts_build_reaches_an_index_that_only_the_farm_can(workspace, index):
    base = base_on(workspace, "amd-1")
    use_host(workspace, "amd-1", build_on="host")
    index.add("pinned", "1.0")
    index.add("extra", "2.0")
    script = "import pinned, extra\nprint(pinned.VERSION, extra.VERSION)"
    workspace.scenario(script, image=base, pins=["pinned==1.0"], build=["pip install extra"])
    summary = workspace.repro(runner="far")
    assert summary.verdict == "clean", summary.reason
    assert log_of(summary) == "1.0 2.0\n"


def test_an_image_goes_through_the_pools_registry(workspace, monkeypatch):
    lab, base = Lab.current(), base_on(workspace, "dcu-1")
    lab.install("docker-registry")
    builder, registry = lab.host("dcu-1"), f"{lab.host('dcu-1').address}:5000"
    settings = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": "/var/lib/registry"}}}
    builder.path("/home/registry.json").write_text(json.dumps(settings | {"http": {"addr": registry}}))
    builder.start("registry", "docker-registry", "serve", "/home/registry.json")
    try:
        wait_for(lambda: "listening on" in builder.log("registry").read_text(), "the registry")
        runners = {"far": {"host": f"ssh://{USER}@amd-1"}, "maker": {"host": f"ssh://{USER}@dcu-1"}}
        workspace.pool(runners=runners, builder="maker", registry=f"{registry}/repro")
        monkeypatch.setenv("REPROFARM_PULL", "missing")
        image, steps = run_built(workspace, image=base)
    finally:
        builder.stop("registry")
        builder.log("registry").unlink()
    assert [steps.count(step) for step in ("Pushing the image", "Pulling the image", "Sending the image")] == [1, 1, 0]
    arrived = engine_of("amd-1").inspect(image)
    assert is_farm_image(arrived) and not arrived["RepoDigests"]
