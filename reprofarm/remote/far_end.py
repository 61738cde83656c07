"""Runs on the SSH host, on its own Python 3.8 or later, for as long as one farm is connected.

All that the farm holds there is held by this process: its leases, and its connections to the engine, which are its
containers' lifelines. So they end together, when the farm hangs up or falls silent. sshd alone would keep them for
hours after a cable is pulled.
"""

from __future__ import annotations

import json
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any, NoReturn

MARK = "reprofarm-answer "  # a login script may print too
SILENCE_SECONDS = 30


class FarEnd:
    def __init__(self) -> None:
        self._objects: dict[str, Any] = {"": self}
        self._exits: dict[str, ExitStack] = {}
        self._heard = time.monotonic()
        self._folder = tempfile.mkdtemp(prefix="reprofarm-ssh-", dir="/tmp")

    def serve(self) -> NoReturn:
        threading.Thread(target=self._end_after_silence, daemon=True).start()
        try:
            for line in sys.stdin.buffer:
                self._heard = time.monotonic()
                if line.strip():
                    print(f"\n{MARK}{json.dumps(self._answer(*json.loads(line)))}", flush=True)
        finally:
            self._end()

    def _answer(self, target: str, method: str, arguments: list[Any], keep_as: str | None) -> dict[str, Any]:
        """With `keep_as`, the result is a context manager, whose value becomes a target until `leave`."""
        try:
            result = getattr(self._objects[target], method)(*arguments)
            if keep_as:
                self._objects[keep_as] = self._exits.setdefault(keep_as, ExitStack()).enter_context(result)
            return {"result": None if keep_as else result}
        except Exception as error:  # noqa: BLE001 - raised again on the farm's side
            return {"error": str(error) or type(error).__name__}

    def leave(self, target: str) -> None:
        del self._objects[target]
        self._exits.pop(target).close()

    def load(self, sources: dict[str, str]) -> None:
        """Modules, each after those that it imports. Each becomes a target, as does what it defines."""
        for name, source in sources.items():
            module = sys.modules[name] = ModuleType(name)
            exec(compile(source, name, "exec"), vars(module))  # it inherits this file's lazy annotations
            self._objects.update({f"{name}:{key}": value for key, value in vars(module).items()})

    def relay(self, engine_socket: str | None) -> dict[str, str]:
        """Listens on a socket that only this user can reach, and joins each caller to the engine."""
        setting = os.environ.get("DOCKER_HOST", "")
        path = engine_socket or (setting[7:] if setting.startswith("unix://") else "/var/run/docker.sock")
        try:
            _connected(path).close()
        except OSError as error:
            return {"engine": path, "problem": error.strerror or str(error)}
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(os.path.join(self._folder, "engine"))
        listener.listen(128)
        threading.Thread(target=_accept, args=(listener, path), daemon=True).start()
        return {"engine": path, "relay": listener.getsockname()}

    def _end_after_silence(self) -> NoReturn:
        while time.monotonic() - self._heard < SILENCE_SECONDS:
            time.sleep(1)
        self._end()

    def _end(self) -> NoReturn:
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)


def _connected(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    return connection


def _accept(listener: socket.socket, path: str) -> NoReturn:
    while True:
        threading.Thread(target=_join, args=(listener.accept()[0], path), daemon=True).start()


def _join(caller: socket.socket, path: str) -> None:
    with suppress(OSError), caller, _connected(path) as engine:
        answers = threading.Thread(target=_pump, args=(engine, caller), daemon=True)
        answers.start()
        _pump(caller, engine)
        answers.join()


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**18):
            sink.sendall(data)
    for end, how in ((sink, socket.SHUT_WR), (source, socket.SHUT_RD)):
        with suppress(OSError):
            end.shutdown(how)


if __name__ == "__main__":
    FarEnd().serve()
