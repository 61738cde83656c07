"""The connection to a Docker engine, with its failures turned into faults of the farm."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from reprofarm.errors import FarmFault

if TYPE_CHECKING:
    from docker import APIClient

LABEL = "reprofarm"
# Committing a layer of several gigabytes takes far longer than the client's default minute.
PATIENCE_SECONDS = 3600
GREETING_SECONDS = 10

Image = dict[str, Any]  # as `docker image inspect` gives it


class DockerEngine:
    """Connects on first use, so that a blocked setup needs no engine at all."""

    def __init__(self, host: str | None = None) -> None:
        self.host = host or os.environ.get("DOCKER_HOST") or None
        self._api: APIClient | None = None
        self._connecting = threading.Lock()

    @property
    def is_local(self) -> bool:
        return self.host is None or self.host.startswith("unix:")

    @property
    def is_over_ssh(self) -> bool:
        return self.host is not None and self.host.startswith("ssh://")

    @property
    def api(self) -> "APIClient":
        if self.is_over_ssh:
            from reprofarm.remote.connections import connection_to

            return connection_to(str(self.host)).engine.api
        with self._connecting:
            self._api = self._api or self._connect()
            return self._api

    def _connect(self) -> "APIClient":
        import docker
        from docker.utils import kwargs_from_env

        settings = kwargs_from_env(environment={**os.environ, "DOCKER_HOST": self.host or ""})
        try:
            api = docker.APIClient(**settings, version="auto", timeout=GREETING_SECONDS, max_pool_size=64)
        except docker.errors.DockerException as error:
            raise FarmFault(self._unreachable(error)) from None
        api.timeout = PATIENCE_SECONDS
        api.trust_env = not self.is_local  # a socket has no proxy, and looking for one is a third of each call
        return api

    def _unreachable(self, error: Exception) -> str:
        place = f"at {self.host}" if self.host else "on this machine"
        if "Permission denied" in str(error):
            return f"this user may not use the Docker engine {place}: join the `docker` group and log in again"
        return f"no Docker engine answers {place}: start it, or point DOCKER_HOST at one"

    def image(self, reference: str) -> Image | None:
        from docker.errors import NotFound

        try:
            return self.inspect(reference)
        except NotFound:
            return None

    def inspect(self, reference: str) -> Image:
        return dict(self.api.inspect_image(reference))

    def remove_container(self, container: str) -> None:
        """Returns once the container is gone, also when the engine is already removing it."""
        from docker.errors import APIError, NotFound

        try:
            try:
                self.api.remove_container(container, force=True, v=True)
            except APIError as error:
                if error.status_code != 409:
                    raise
                self.api.wait(container, condition="removed", timeout=60)
        except NotFound:
            pass


@contextmanager
def engine_faults(doing: str) -> Iterator[None]:
    """Reports a failure of the engine, or of the connection to it, as a fault while `doing` something."""
    from docker.errors import DockerException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except (DockerException, HTTPError, OSError) as error:
        raise FarmFault(f"failed while {doing}: {getattr(error, 'explanation', None) or error}") from None
