"""How an image comes to be on an SSH host."""

import json
from contextlib import contextmanager

import pytest

from reprofarm import Farm, Workspace, repro
from reprofarm.engine.client import Engine
from reprofarm.environment.stock import is_farms
from reprofarm.progress import Progress
from tests.desk import log_of
from tests.lab.hosts import Lab, wait_for
from tests.lab.ssh_pool import USER
from tests.pool.ssh_lab import ONLY_IN_THE_LAB, use_host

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


def run_built(desk, **keys):
    """Runs a scenario that needs one layer of its own, and returns the image and the steps taken."""
    desk.scenario(launch="cat /made", build=[f"echo {desk.salt} > /made"], **keys)
    summary = repro(Farm(Workspace(desk.root), steps := Steps()), desk.name, runner="far")
    assert summary.verdict == "clean" and log_of(summary) == f"{desk.salt}\n", summary.reason
    return desk.result(summary).environment.image, steps


def base_on(desk, host):
    """Sends the base image there, and gives it a name that a scenario can use."""
    use_host(desk, host)
    desk.scenario()
    image = desk.result(desk.repro(runner="far")).environment.image
    Lab.current().host(host).run("docker", "tag", image, "lab/python:1")
    return "lab/python:1"


def engine_of(host):
    return Engine(Lab.current().host(host).docker_address)


def test_an_image_is_sent_once_and_without_the_layers_that_the_host_has(desk, engine):
    base_on(desk, "amd-1")
    image, steps = run_built(desk)
    assert steps.count("Sending the image") == 1 and steps.sent.endswith(" kB sent")
    assert engine.image(image) and is_farms(engine_of("amd-1").inspect(image))
    again, steps = run_built(desk)
    assert (again, steps.count("Sending the image")) == (image, 0)


def test_a_host_builds_for_itself_where_the_pool_says_so(desk, engine):
    base = base_on(desk, "amd-1")
    use_host(desk, "amd-1", build_on="host")
    image, steps = run_built(desk, image=base)
    assert engine_of("amd-1").image(image) and not engine.image(image) and not steps.count("Sending the image")


def test_a_hosts_build_reaches_an_index_that_only_the_farm_can(desk, index):
    base = base_on(desk, "amd-1")
    use_host(desk, "amd-1", build_on="host")
    index.add("pinned", "1.0")
    index.add("extra", "2.0")
    script = "import pinned, extra\nprint(pinned.VERSION, extra.VERSION)"
    desk.scenario(script, image=base, pins=["pinned==1.0"], build=["pip install extra"])
    summary = desk.repro(runner="far")
    assert summary.verdict == "clean", summary.reason
    assert log_of(summary) == "1.0 2.0\n"


def test_an_image_goes_through_the_pools_registry(desk, monkeypatch):
    lab, base = Lab.current(), base_on(desk, "dcu-1")
    lab.install("docker-registry")
    builder, registry = lab.host("dcu-1"), f"{lab.host('dcu-1').address}:5000"
    settings = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": "/var/lib/registry"}}}
    builder.path("/home/registry.json").write_text(json.dumps(settings | {"http": {"addr": registry}}))
    builder.start("registry", "docker-registry", "serve", "/home/registry.json")
    try:
        wait_for(lambda: "listening on" in builder.log("registry").read_text(), "the registry")
        runners = {"far": {"host": f"ssh://{USER}@amd-1"}, "maker": {"host": f"ssh://{USER}@dcu-1"}}
        desk.pool(runners=runners, builder="maker", registry=f"{registry}/repro")
        monkeypatch.setenv("REPROFARM_PULL", "missing")
        image, steps = run_built(desk, image=base)
    finally:
        builder.stop("registry")
        builder.log("registry").unlink()
    assert [steps.count(step) for step in ("Pushing the image", "Pulling the image", "Sending the image")] == [1, 1, 0]
    arrived = engine_of("amd-1").inspect(image)
    assert is_farms(arrived) and not arrived["RepoDigests"]
