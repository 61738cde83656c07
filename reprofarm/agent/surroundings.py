# FORWARD
from reprofarm.agent.workdir import NotReady as NotReady
from reprofarm.agent.workdir import environment as environment
from reprofarm.agent.workdir import unpack as unpack
