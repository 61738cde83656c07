"""What the tests of SSH hosts share."""

import os
from contextlib import contextmanager

import pytest

from tests.lab.hosts import STAND_IN_ROOT
from tests.lab.ssh_pool import USER
from tests.pool.endless_run import held_render_nodes
from tests.temp_workspace import finish, wait_until

GIVE_UP_SECONDS = 300
ONLY_IN_THE_LAB = [
    pytest.mark.pool,
    pytest.mark.skipif(os.environ.get("REPROFARM_LAB_ENGINE") != "ssh", reason="needs tests/lab/with-pool ssh"),
]
ONE_DCU = {"hardware": {"model": "K100_AI"}, "network": "none"}


def use_host(workspace, host, user=USER, **keys):
    """Gives the workspace a pool whose runner `far` is that host, and whose builder is the machine's engine."""
    far = {"host": f"ssh://{user}@{host}", "stand_in_root": STAND_IN_ROOT, **keys}
    workspace.pool(runners={"far": far, "local": {}}, builder="local")


@contextmanager
def started(workspace, *words):
    farm = workspace.start(*words)
    try:
        yield farm
    finally:
        if farm.poll() is None:
            farm.kill()
            farm.communicate()


@contextmanager
def holding_a_run(workspace):
    """Yields a farm in a process of its own, once its long-running scenario has started."""
    with started(workspace, "repro", workspace.name, "--runner", "far", "--json") as farm:
        wait_until(lambda: farm.poll() is not None or held_render_nodes(workspace), GIVE_UP_SECONDS)
        assert farm.poll() is None, finish(farm)
        yield farm


def read_until(farm, text):
    output = ""
    while text not in " ".join(output.split()):
        line = farm.stderr.readline()
        assert line, f"it ended without saying {text!r}: {output}"
        output += line
