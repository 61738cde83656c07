"""One connection to an SSH host: its engine as a local socket, and calls to the far end."""

import itertools
import json
import queue
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from reprofarm.containers.client import DockerEngine
from reprofarm.errors import FarmFault
from reprofarm.remote import far_end
from reprofarm.remote.address import Address
from reprofarm.remote.master import GOODBYE, Master
from reprofarm.remote.refusals import explain_no_engine, explain_refusal, last_words

_BEAT_SECONDS = 3
_ANSWER_SECONDS = 90
_MARK = far_end.MARK.encode()


class Dropped(FarmFault):
    """The connection ended, and with it all that was held on the host."""


class Connection:
    """It is never made again, so what one run does on it is all under the same lease."""

    def __init__(self, address: Address) -> None:
        self.address, self._master = address, Master(address)
        self._writing, self._ended = threading.Lock(), threading.Event()
        self._awaited: queue.SimpleQueue[queue.SimpleQueue[bytes]] = queue.SimpleQueue()
        self._numbers, self._loaded = itertools.count(1), set[str]()
        self._loading = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            self.engine = self._reach_engine()
        except BaseException:
            self._master.end()
            raise

    @property
    def is_up(self) -> bool:
        return not self._ended.is_set()

    def _reach_engine(self) -> DockerEngine:
        source = Path(far_end.__file__).read_text("utf-8")
        self._write(f"sys.version_info < (3, 8) and sys.exit('python3 is too old'); exec({source!a})")
        threading.Thread(target=self._beat, daemon=True).start()
        try:
            found = self.call("", "relay", self.address.socket)
        except Dropped:
            raise FarmFault(explain_refusal(self.address, self._master.said)) from None
        if "problem" in found:
            raise FarmFault(explain_no_engine(self.address, found["engine"], found["problem"]))
        engine = DockerEngine(f"unix://{self._master.forward(found['relay'])}")
        try:
            engine.api  # noqa: B018 - it connects
        except FarmFault:
            if "open failed" in self._master.said:
                raise FarmFault(explain_refusal(self.address, self._master.said)) from None
            raise FarmFault(explain_no_engine(self.address, found["engine"], "it does not reply")) from None
        return engine

    def load(self, modules: Mapping[str, Path | None]) -> None:
        """Sends each once. None stands for a package."""
        with self._loading:
            if new := [name for name in modules if name not in self._loaded]:
                sources = {name: file.read_text("utf-8") if (file := modules[name]) else "" for name in new}
                self.call("", "load", sources)
                self._loaded.update(new)

    def call(self, target: str, method: str, *arguments: Any, keep_as: str | None = None) -> Any:
        """Answers come in the order of the calls. Raises FarmFault."""
        slot: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._write(json.dumps([target, method, arguments, keep_as]), slot)
        try:
            answer = json.loads(slot.get(timeout=_ANSWER_SECONDS))
        except queue.Empty:
            self._master.end()
            raise self._dropped() from None
        except ValueError:
            raise self._dropped() from None
        if "error" in answer:
            raise FarmFault(f"on {self.address}: {answer['error']}")
        return answer["result"]

    @contextmanager
    def entered(self, target: str, method: str, *arguments: Any) -> Iterator["Proxy"]:
        """For a method that gives a context manager."""
        name = str(next(self._numbers))
        try:
            self.call(target, method, *arguments, keep_as=name)
            yield Proxy(self, name)
        finally:
            with suppress(FarmFault):
                self.call("", "leave", name)

    @contextmanager
    def blamed_if_dropped(self) -> Iterator[None]:
        """To the engine's client, a dropped connection looks like a container that ended, or an engine that did."""
        try:
            yield
        except FarmFault:
            self.call("", "load", {})
            raise

    def _dropped(self) -> Dropped:
        return Dropped(f"the SSH connection to {self.address} dropped{last_words(self._master.said)}")

    def _write(self, line: str, slot: queue.SimpleQueue[bytes] | None = None) -> None:
        with self._writing, suppress(OSError, ValueError):
            if slot:
                self._awaited.put(slot)
            if self.is_up:
                self._master.input.write(line.encode() + b"\n")
                self._master.input.flush()
        if not self.is_up:
            self._fail_awaited()

    def _listen(self) -> None:
        for line in self._master.output:
            if line.startswith(_MARK):
                self._awaited.get().put(line.removeprefix(_MARK))
            elif line.strip() == GOODBYE.encode():
                break
        self._master.end(grace_seconds=1)
        self._ended.set()
        self._fail_awaited()

    def _fail_awaited(self) -> None:
        with suppress(queue.Empty):
            while True:
                self._awaited.get_nowait().put(b"")

    def _beat(self) -> None:
        while not self._ended.wait(_BEAT_SECONDS):
            self._write("")


class Proxy:
    """Calls the methods of an object at the far end."""

    def __init__(self, connection: Connection, target: str) -> None:
        self._connection, self._target = connection, target

    def __getattr__(self, method: str) -> Any:
        return partial(self._connection.call, self._target, method)
