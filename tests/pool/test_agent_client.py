"""The one reader of the agent's output, on child processes that stand in for a failing agent."""

import subprocess
import sys
import threading

import pytest

from reprofarm.errors import FarmFault
from reprofarm.progress import Progress
from reprofarm.runners import agent_client
from reprofarm.runners.agent_client import AgentClient, SubprocessStream

WAIT_FOR_THE_END_OF_INPUT = "import sys; sys.stdin.read()"


def collect(program, folder, cancelled=None, agent_input=b""):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-S", "-c", program], **pipes) as process:
        stream = SubprocessStream(process, agent_input)
        return AgentClient(folder, Progress()).collect_evidence(stream, cancelled or threading.Event())


def test_an_agent_that_ends_before_reading_its_job_is_quoted(tmp_path):
    with pytest.raises(FarmFault, match="ended before its evidence was complete: no Python here"):
        collect("import sys; sys.exit('no Python here')", tmp_path, agent_input=bytes(2**20))


def test_output_without_the_token_is_no_evidence(tmp_path):
    with pytest.raises(FarmFault, match="it was killed"):
        collect("print('0' * 32, 'evidence', 'e30=')", tmp_path)
    assert (tmp_path / "log.txt").read_bytes() == b""


def test_a_silent_agent_is_a_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(agent_client, "SILENCE_SECONDS", 0.1)
    with pytest.raises(FarmFault, match="the agent was silent"):
        collect(WAIT_FOR_THE_END_OF_INPUT, tmp_path)


def test_a_cancellation_is_noticed_without_output(tmp_path):
    cancelled = threading.Event()
    cancelled.set()
    with pytest.raises(FarmFault, match="cancelled"):
        collect(WAIT_FOR_THE_END_OF_INPUT, tmp_path, cancelled)
