"""The lab's Slurm cluster, as its tests use it."""

import os
import subprocess
from contextlib import contextmanager

import pytest
import yaml

from tests.lab.hosts import Lab, run
from tests.lab.slurm_pool import NODES
from tests.temp_workspace import wait_until

GIVE_UP_SECONDS = 300
IN_THE_LAB = [
    pytest.mark.pool,
    pytest.mark.skipif(os.environ.get("REPROFARM_LAB_ENGINE") != "slurm", reason="needs `with-pool slurm`"),
]


def write_pool(workspace, *, shared=None, **keys):
    """Writes a pool that has the lab's runner with other keys. None removes a key."""
    runner = yaml.safe_load((Lab.current().folder / "pool.yaml").read_text())["runners"]["slurm"] | keys
    workspace.pool(
        runners={"slurm": {key: value for key, value in runner.items() if value is not None}}, **shared or {}
    )


def node(name):
    return Lab.current().host(name)


def jobs(workspace, field="%T"):
    """One of squeue's fields, for each job of the workspace's scenarios that waits or runs."""
    rows = (line.split() for line in run("squeue", "--noheader", f"--format=%j {field}").stdout.splitlines())
    return [row[1] for row in rows if workspace.name in row[0] and row[1:]]


def containers():
    return [
        container for name in NODES for container in node(name).run("docker", "ps", "--all", "--quiet").stdout.split()
    ]


@contextmanager
def someone_elses_job(*options):
    command = ["srun", *options, "sh", "-c", "echo started; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        assert job.stdout.readline() == b"started\n"
        yield


def await_queued(workspace, farm):
    wait_until(lambda: farm.poll() is not None or jobs(workspace) == ["PENDING"], GIVE_UP_SECONDS)
    assert farm.poll() is None, farm.communicate()
