"""The smallest complete runner: it runs each job on this Python, with no isolation at all. Only tests use it."""

import platform
import subprocess
import sys
import tempfile
from functools import partial

from reprofarm.environment.locks.lock import Lock
from reprofarm.environment.model import Environment
from reprofarm.runners.agent_client import AgentClient, SubprocessStream, agent_settings
from reprofarm.runners.base import SingleMachineRunner
from reprofarm.runners.bundle import agent_command


class ThisPythonBuilder:
    """Builds nothing: every setup gets the Python that the farm runs on."""

    def lock(self, scenario, setup, *, fresh=False, must_write=False):
        return Lock()

    def build(self, scenario, setup, change=None):
        return Environment("this-python", "this machine", sys.executable, platform.python_version(), {}, Lock())

    def discard(self, environment):
        pass


class ExampleRunner(SingleMachineRunner):
    """Starts the agent as a child process, in a temporary folder."""

    runs_locally = True

    def __init__(self, config, pool, workspace_images, progress):
        super().__init__(config, pool, workspace_images, progress)
        self.builder = ThisPythonBuilder()

    def run(self, job, folder, cancelled):
        return self.run_with_lease(job, folder, cancelled, partial(self._run_on_devices, job, folder, cancelled))

    def _run_on_devices(self, job, folder, cancelled, devices):
        client = AgentClient(folder, self.progress)
        command = agent_command(job.environment.python)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with tempfile.TemporaryDirectory() as root, subprocess.Popen(command, **pipes) as agent:
            agent_input = client.input_for(job, agent_settings(devices, root=root))
            return client.collect_evidence(SubprocessStream(agent, agent_input), cancelled)
