"""Joins this process's input and output to a shell in a container."""

import os
import signal
import socket
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, BinaryIO

from docker.errors import APIError

from reprofarm.containers.container import STDOUT, Container
from reprofarm.errors import FarmFault
from reprofarm.runners.shell.keeper import START

# Docker's own Ctrl-P Ctrl-Q would hold back the key that goes up in the history.
_DETACH_KEYS = "ctrl-@,ctrl-@,ctrl-@"


def is_terminal(output: BinaryIO) -> bool:
    return os.isatty(0) and output.isatty()


def attend(container: Container, python: str, output: BinaryIO) -> int:
    """Returns the shell's exit code."""
    api, on_terminal = container.engine.api, is_terminal(output)
    command = [python, "-I", "-S", "-X", "utf8", "-c", START]
    process = api.exec_create(container.id, command, stdin=True, tty=on_terminal, detach_keys=_DETACH_KEYS)["Id"]
    stream: Any = api.exec_start(process, tty=on_terminal, socket=True)
    wire: socket.socket = getattr(stream, "_sock", stream)
    keys = _raw(partial(_follow_size, container, process, output)) if on_terminal else nullcontext()
    with closing(Container(container.engine, container.id, stream)) as shell, keys:
        wire.sendall(b"\n")
        threading.Thread(target=_feed, args=(wire,), daemon=True).start()
        pieces = ((STDOUT, data) for data in iter(lambda: wire.recv(65536), b"")) if on_terminal else shell.output()
        for kind, data in pieces:
            target = output if kind == STDOUT else sys.stderr.buffer
            target.write(data)
            target.flush()
    return _exit_code(container, process)


def _follow_size(container: Container, process: str, output: BinaryIO, *_: object) -> None:
    with suppress(APIError, OSError):  # the shell may just have ended
        size = os.get_terminal_size(output.fileno())
        container.engine.api.exec_resize(process, size.lines or 24, size.columns or 80)


@contextmanager
def _raw(follow_size: Callable[..., None]) -> Iterator[None]:
    """Every key, Ctrl-C too, is the shell's."""
    before, handler = termios.tcgetattr(0), signal.signal(signal.SIGWINCH, follow_size)
    follow_size()
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        signal.signal(signal.SIGWINCH, handler)
        with suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def _feed(wire: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, 65536):
            wire.sendall(data)
    with suppress(OSError):
        wire.shutdown(socket.SHUT_WR)


def _exit_code(container: Container, process: str) -> int:
    """The engine may close the stream a moment before it knows."""
    for _ in range(200):
        if (code := container.engine.api.exec_inspect(process)["ExitCode"]) is not None:
            return int(code)
        time.sleep(0.05)
    raise FarmFault("the connection to the shell was lost")
