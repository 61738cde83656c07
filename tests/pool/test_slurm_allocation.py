"""One job's life, with an `srun` that runs its task on this machine and a `squeue` that says it is running."""

import logging
import os
import sys
import threading

import pytest

from reprofarm.errors import FarmFault, NodeFault
from reprofarm.runners.slurm.allocation import submit
from reprofarm.runners.slurm.outcomes import NodeUnfit

TOOLS = {
    "srun": 'while [ "$1" != /usr/bin/env ]; do shift; done\nSLURM_JOB_ID=7 SLURMD_NODENAME=n1 exec "$@"',
    "squeue": "echo '7|RUNNING|n1|None'",
    "scancel": ":",
}


@pytest.fixture
def allocation(tmp_path, monkeypatch, caplog):
    for name, script in TOOLS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    caplog.set_level(logging.DEBUG, "reprofarm")
    with submit("test", ["--time=1"], sys.executable, str(tmp_path / "no-engine"), threading.Event()) as allocation:
        assert allocation.await_start(60, on_pending=print)
        yield allocation


def test_a_fault_in_a_running_job_names_the_node_and_keeps_its_hint(allocation, caplog):
    with pytest.raises(NodeFault, match=r"it broke \(on n1\)") as fault, allocation.explaining_faults():
        raise FarmFault("it broke", hint="repair it")
    assert (fault.value.node, fault.value.hint) == ("n1", "repair it")
    assert "squeue --noheader" in caplog.text and "exit code 0" in caplog.text


def test_a_node_without_an_engine_is_unfit(allocation):
    with pytest.raises(NodeUnfit, match="engine on n1 cannot be reached"), allocation.explaining_faults():
        allocation.engine.api.ping()


def test_a_node_that_was_found_unfit_stays_unfit(allocation):
    unfit = NodeUnfit("the driver on n1 shows no such card", node="n1")
    with pytest.raises(NodeUnfit) as fault, allocation.explaining_faults():
        raise unfit
    assert str(fault.value) == str(unfit)
