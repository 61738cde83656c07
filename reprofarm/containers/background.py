"""Tidying up that no answer needs to wait for. The process still waits for it before it exits."""

import threading
from collections.abc import Callable
from contextlib import suppress

from reprofarm.containers.client import engine_faults
from reprofarm.errors import FarmFault

_NAME = "reprofarm-tidying"


def in_background(tidy: Callable[[], None]) -> None:
    def run() -> None:
        with suppress(FarmFault), engine_faults("tidying up"):  # the engine removes what was hung up on by itself
            tidy()

    threading.Thread(target=run, name=_NAME, daemon=False).start()


def await_background() -> None:
    for thread in threading.enumerate():
        if thread.name == _NAME and thread.is_alive():
            thread.join()
