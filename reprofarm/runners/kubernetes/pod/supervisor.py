"""The pod's first process. It holds the agent's input and output, so that a run outlives its connection.

A client sends one line, {secret, offset}, and gets one, with how much input has arrived so far and what the pod
got. From there on it sends the rest of the input and reads the output from `offset`. The first client connects
before the scenario starts, and sets the secret. When nothing is heard for `patience` seconds, the pod ends.
"""

from __future__ import annotations

import glob
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

ADDRESS = "\0reprofarm"
ABANDONED_EXIT_CODE = 75
_CHUNK_BYTES = 256 * 1024
_FIRST_CONNECTION_SECONDS = 120
_PR_SET_DUMPABLE = 4


class PodSupervisor:
    """Starts the agent, keeps its output in a file, and serves one client at a time."""

    def __init__(self, options: dict[str, Any]) -> None:
        """`options` has the agent's command, `patience`, and the patterns of the paths to `find` and to `read`."""
        self._options = options
        self._deadline = time.monotonic() + max(options["patience"], _FIRST_CONNECTION_SECONDS)

        self._input_lock = threading.Lock()
        self._received_bytes = 0
        self._secret: str | None = None
        self._client: socket.socket | None = None

        self._output_changed = threading.Condition()
        self._spool = _unnamed_file()
        self._spooled_bytes = 0
        self._has_ended = False
        self._exit_code = -1  # until the agent has ended

        env = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
        self._agent = subprocess.Popen(options["agent"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)

    def run(self) -> None:
        """Serves clients until none has been heard for `patience` seconds, and then ends the pod."""
        for work in (self._reap, self._spool_output, self._listen):
            _in_thread(work)
        while time.monotonic() < self._deadline:
            time.sleep(0.5)
        print("the farm fell silent", file=sys.stderr, flush=True)
        os._exit(ABANDONED_EXIT_CODE)

    def _reap(self) -> None:
        """Waits for the agent, and meanwhile for every orphan, which becomes a child of the first process."""
        pid, status = os.wait()
        while pid != self._agent.pid:
            pid, status = os.wait()
        if os.WIFSIGNALED(status):
            self._exit_code = 128 + os.WTERMSIG(status)
        else:
            self._exit_code = os.WEXITSTATUS(status)

    def _spool_output(self) -> None:
        assert self._agent.stdout
        while chunk := os.read(self._agent.stdout.fileno(), _CHUNK_BYTES):
            with self._output_changed:
                self._spooled_bytes += self._spool.write(chunk)
                self._spool.flush()
                self._output_changed.notify_all()
        while self._exit_code < 0:
            time.sleep(0.01)
        with self._output_changed:
            self._has_ended = True
            self._output_changed.notify_all()

    def _listen(self) -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(ADDRESS)
            listener.listen()
            while True:
                client, _ = listener.accept()
                _in_thread(self._serve, client)

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError, ValueError, KeyError, TypeError), client, client.makefile("rb") as reader:
            request = json.loads(reader.readline(1000))
            if not self._admit(client, request["secret"]):
                return
            _in_thread(self._send_output, client, request["offset"])
            while chunk := reader.read1(_CHUNK_BYTES):
                if not self._take_input(client, chunk):
                    return

    def _admit(self, client: socket.socket, secret: str) -> bool:
        """Makes a client that knows the secret the current one, and answers it. Returns whether it did."""
        with self._input_lock:
            self._secret = self._secret or secret
            if secret != self._secret:
                return False
            if self._client:
                with suppress(OSError):
                    self._client.shutdown(socket.SHUT_RDWR)  # ends a relay whose connection died unnoticed
            self._client = client
            self._extend_deadline()
            answer = {"received": self._received_bytes, **_pod_info(self._options)}
            client.sendall(json.dumps(answer).encode() + b"\n")
            return True

    def _take_input(self, client: socket.socket, chunk: bytes) -> bool:
        """Passes input to the agent. Returns False if a newer client has already been told how much arrived."""
        assert self._agent.stdin
        with self._input_lock:
            if client is not self._client:
                return False
            self._received_bytes += len(chunk)
            self._extend_deadline()
            with suppress(BrokenPipeError):
                self._agent.stdin.write(chunk)
                self._agent.stdin.flush()
            return True

    def _extend_deadline(self) -> None:
        self._deadline = time.monotonic() + self._options["patience"]

    def _send_output(self, client: socket.socket, offset: int) -> None:
        """Sends the output from `offset` on. If the agent failed, it then ends the pod with the agent's exit code."""
        with suppress(OSError):
            while chunk := self._output_from(offset):
                client.sendall(chunk)
                offset += len(chunk)
            if self._exit_code and client is self._client:
                time.sleep(1)  # lets the last of the log leave; the pod's status then tells why the agent died
                os._exit(self._exit_code)

    def _output_from(self, offset: int) -> bytes:
        """Waits for output beyond `offset` and returns it, or b"" once the agent has ended."""
        with self._output_changed:
            self._output_changed.wait_for(lambda: self._spooled_bytes > offset or self._has_ended)
            return os.pread(self._spool.fileno(), _CHUNK_BYTES, offset)


def _pod_info(options: dict[str, Any]) -> dict[str, Any]:
    """Returns what the pod got. The farm reads it as a PodInfo."""
    shm = os.statvfs("/dev/shm")
    return {
        "paths": sorted(_matching_paths(options["find"])),
        "files": {path: _read_text(path) for path in _matching_paths(options["read"])},
        "shm_bytes": shm.f_blocks * shm.f_frsize,
        "may_lock_memory": resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY,
    }


def _matching_paths(patterns: list[str]) -> list[str]:
    return [path for pattern in patterns for path in glob.glob(pattern)]


def _read_text(path: str) -> str:
    """Returns a file's text, or "" for the cards of other pods, which the kernel refuses to describe."""
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read(16384)
    return ""


def _unnamed_file() -> Any:
    path = f"/tmp/.reprofarm-{os.urandom(8).hex()}"
    file = open(path, "x+b")  # noqa: SIM115
    os.unlink(path)
    return file


def _in_thread(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _set_limits() -> None:
    """Turns core dumps off and raises the limit on locked memory, for which a pod's spec has no fields."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _, hard_limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard_limit, hard_limit))


def _protect_process() -> None:
    """Hides this process from a kill by name, and its memory, which holds the records' token, from /proc."""
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("reprofarm")
    with suppress(ImportError, OSError):
        import ctypes  # an image's Python may be built without it

        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def main() -> None:
    """Runs the supervisor with the options that the first argument holds as JSON."""
    # Exiting takes every process with it, so that the agent never reports an eviction as the scenario's death.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    _set_limits()
    _protect_process()
    PodSupervisor(json.loads(sys.argv[1])).run()


if __name__ == "__main__":
    main()
