"""One connection to each SSH host for the whole process, made on first use and again after it drops."""

import os
import threading
import time

from reprofarm.errors import FarmFault
from reprofarm.remote.address import Address, parse_address
from reprofarm.remote.connection import Connection
from reprofarm.remote.master import CONFIG_VARIABLE

# A host that is down costs each try its time-out, and a matrix asks about it for every cell.
_PAUSE_SECONDS = 5


class _Line:
    def __init__(self, address: Address) -> None:
        self._address, self._dialling = address, threading.Lock()
        self._connection: Connection | None = None
        self._refusal, self._next_try = "", 0.0

    def connection(self) -> Connection:
        with self._dialling:
            if not (self._connection and self._connection.is_up):
                self._connection = self._dial()
            return self._connection

    def _dial(self) -> Connection:
        if (began := time.monotonic()) < self._next_try:
            raise FarmFault(self._refusal)
        try:
            return Connection(self._address)
        except FarmFault as fault:
            ended = time.monotonic()
            self._refusal, self._next_try = str(fault), ended + _PAUSE_SECONDS + 2 * (ended - began)
            raise


_lines: dict[tuple[str, str | None], _Line] = {}


def connection_to(host: str) -> Connection:
    """`host` is an ssh:// address. Raises FarmFault with the cause and its mend."""
    key = host, os.environ.get(CONFIG_VARIABLE)
    return (_lines.get(key) or _lines.setdefault(key, _Line(parse_address(host)))).connection()
