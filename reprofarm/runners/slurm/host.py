"""A node, as the job that runs on it can see it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from reprofarm.containers.client import DockerEngine
from reprofarm.hardware.host import Host
from reprofarm.runners.docker.remote_host import SshHost
from reprofarm.runners.slurm.allocation import Allocation
from reprofarm.runners.slurm.cluster import Node
from reprofarm.runners.slurm.gres import listed_units
from reprofarm.runners.slurm.link import Link
from reprofarm.runners.slurm.offers import Sighting


class _NodeHost:
    """The reading half of `Host`. Slurm does the leasing."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def __getattr__(self, question: str) -> Any:
        return partial(self._link.ask, question)

    @contextmanager
    def kernel_log(self, root: str) -> Iterator["_NodeHost"]:
        self._link.ask("watch_kernel", root)
        yield self


class NodeHost(SshHost):
    """Read like an SSH host's, but through the job."""

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self.host = cast(Host, _NodeHost(allocation.link))

    @contextmanager
    def visit(self) -> Iterator[tuple[DockerEngine, Host]]:
        yield self._allocation.engine, self.host

    def sighting(self, node: Node, root: str) -> Sighting:
        ask = self._allocation.link.ask
        return Sighting(self.discover(root), listed_units(ask("gres_conf"), node, ask("render_nodes", root)))
