"""Build containers that reach the index through a relay, and otherwise have no network unless it is granted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from docker.errors import APIError

from reprofarm.containers.client import DockerEngine, Image
from reprofarm.containers.container import running_container
from reprofarm.environment.images.session import ContainerSession, open_workshop
from reprofarm.environment.relay.container_link import ContainerLink, NoListener, listening_command
from reprofarm.environment.relay.destinations import PRINT_APT_SOURCES
from reprofarm.environment.relay.routes import Relay
from reprofarm.progress import Progress


@contextmanager
def open_listening_workshop(
    engine: DockerEngine,
    parent: Image,
    python: str,
    relay: Relay,
    progress: Progress,
    mounts: Sequence[Mapping[str, Any]],
) -> Iterator[ContainerSession]:
    """A container that listens for the relay by itself, which is the quickest to start."""
    network = _network_of(relay)
    command = listening_command(python, network)
    settings = relay.sources.settings
    opening = open_workshop(engine, parent, settings, progress, network=network, mounts=mounts, command=command)
    with closing(relay.sources.upstream), opening as workshop:
        ContainerLink(workshop.container, relay)
        workshop.relay = relay
        yield workshop


@contextmanager
def open_gateway(engine: DockerEngine, image: Image | None, spare: Callable[[], Image], relay: Relay) -> Iterator[str]:
    """Starts a container that only listens for the relay, and gives the network mode by which others join it.

    It runs on `image`, or on the `spare` one if that has no Python.
    """
    with closing(relay.sources.upstream), ExitStack() as started:
        try:
            network = started.enter_context(_listening_container(engine, image or spare(), relay))
        except (NoListener, APIError):
            network = started.enter_context(_listening_container(engine, spare(), relay))
        yield network


@contextmanager
def open_workshop_behind_gateway(
    engine: DockerEngine, parent: Image, spare: Callable[[], Image], relay: Relay, progress: Progress
) -> Iterator[ContainerSession]:
    """For commands that may use apt, replace the image's Python, or end its processes."""
    with (
        open_gateway(engine, parent, spare, relay) as network,
        open_workshop(engine, parent, relay.sources.settings, progress, network=network) as workshop,
    ):
        allow_apt_sources(workshop, relay)
        workshop.relay = relay
        yield workshop


def allow_apt_sources(workshop: ContainerSession, relay: Relay) -> None:
    """Lets the build reach the mirrors that its image names now, before a step can add any."""
    sources = workshop.read(["/bin/sh", "-c", PRINT_APT_SOURCES], "reading the image's apt sources")
    relay.destinations.add_apt_sources(sources.decode(errors="replace"))


@contextmanager
def _listening_container(engine: DockerEngine, image: Image, relay: Relay) -> Iterator[str]:
    network = _network_of(relay)
    command = listening_command(None, network)
    host_config = {"network_mode": network}
    with running_container(engine, image["Id"], command, role="relay", host_config=host_config, user="0") as container:
        ContainerLink(container, relay)
        relay.find_port()
        yield f"container:{container.id}"


def _network_of(relay: Relay) -> str:
    return relay.sources.settings.build_network if relay.is_granted else "none"
