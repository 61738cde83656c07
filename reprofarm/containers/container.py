"""A container that cannot outlive the farm.

Its main process reads standard input from a connection that only this process holds. However the farm ends,
even by `kill -9`, that input closes, the process exits, and the engine removes the container. One that was made
but never started cannot do that, and is removed by the next farm.
"""

import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from reprofarm.containers.background import in_background
from reprofarm.containers.client import LABEL, DockerEngine, engine_faults
from reprofarm.containers.orphans import container_name, remove_orphans
from reprofarm.errors import Blocked, FarmFault

STDOUT, STDERR = 1, 2
_SELF_REMOVING: dict[str, Any] = {"auto_remove": True, "log_config": {"type": "none"}}
_NEWS_SECONDS = 0.5
_SWEEP_SECONDS = 60
_next_sweep: WeakKeyDictionary[DockerEngine, float] = WeakKeyDictionary()


class Container:
    def __init__(self, engine: DockerEngine, container_id: str, stream: Any) -> None:
        self.engine, self.id, self._stream = engine, container_id, stream
        self._socket: socket.socket = getattr(stream, "_sock", stream)
        self._socket.settimeout(None)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def output(self, silence_seconds: float | None = None) -> Iterator[tuple[int, bytes]]:
        """(STDOUT or STDERR, data) until the container ends. Raises TimeoutError after too long a silence."""
        self._socket.settimeout(silence_seconds)
        with self._socket.makefile("rb") as reader:
            while len(header := reader.read(8)) == 8:
                yield header[0], reader.read(int.from_bytes(header[4:], "big"))

    def hang_up(self) -> None:
        """Ends the container, and any wait for its output. Safe from another thread."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def has_ended(self) -> bool:
        """Of one that prints nothing. The news comes a moment after that of its commands' death."""
        self._socket.settimeout(_NEWS_SECONDS)
        try:
            return not self._socket.recv(1, socket.MSG_PEEK)
        except TimeoutError:
            return False
        except OSError:
            return True

    def close(self) -> None:
        self.hang_up()
        self._stream.close()
        self._socket.close()


@contextmanager
def running_container(
    engine: DockerEngine,
    image: str,
    command: Sequence[str],
    *,
    role: str,
    host_config: Mapping[str, Any],
    labels: Mapping[str, str] | None = None,
    **config: Any,
) -> Iterator[Container]:
    """Starts `command` in place of the image's entry point. `host_config` and `config` are docker-py's keywords."""
    api = engine.api
    name = container_name(role)
    created = api.create_container_config(
        image,
        command=list(command),
        entrypoint=[""],
        stdin_open=True,
        labels={LABEL: role, **(labels or {})},
        host_config=api.create_host_config(**_SELF_REMOVING, **host_config),
        **config,
    )
    # By name, so that it is removed even if Ctrl-C comes before the engine's answer.
    with _removing(engine, name):
        container_id = api.create_container_from_config(created, name)["Id"]
        stream = api.attach_socket(container_id, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
        with closing(Container(engine, container_id, stream)) as container:
            _sweep_now_and_then(engine)
            api.start(container_id)
            try:
                yield container
            except Blocked:
                if container.has_ended():
                    raise FarmFault(f"the {role} container was killed, or the engine stopped") from None
                raise


@contextmanager
def _removing(engine: DockerEngine, name: str) -> Iterator[None]:
    """After a failure, that the engine is gone would only hide what happened."""
    try:
        yield
    except BaseException:
        with suppress(FarmFault), engine_faults("removing a container"):
            engine.remove_container(name)
        raise
    engine.remove_container(name)


def _sweep_now_and_then(engine: DockerEngine) -> None:
    """While the engine starts a container, which leaves this process idle."""
    if time.monotonic() >= _next_sweep.get(engine, 0):
        _next_sweep[engine] = time.monotonic() + _SWEEP_SECONDS
        in_background(lambda: remove_orphans(engine))
