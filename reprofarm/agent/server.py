"""A run whose launch is a server: wait until it is ready, probe it, and see that it is still well."""

from __future__ import annotations

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Mapping

from . import web
from .probes import attempt
from .run import DRAIN_SECONDS, Run

_ASK_SECONDS = 30  # a busy server may be slow to answer even its health check
_PAUSE_SECONDS = 0.1
_SETTLE_SECONDS = 0.5  # a worker's death takes a moment to show
_UNPROBED_SECONDS = 2.0
_BODIES_KEPT_WHOLE = 1000


class Task(threading.Thread):
    """Work that the run does not have to wait for: a server that dies is judged at once."""

    def __init__(self, work: Callable[[], Any]) -> None:
        super().__init__(daemon=True)
        self._work, self.result = work, None
        self.start()

    def run(self) -> None:
        self.result = self._work()

    def is_done(self) -> bool:
        return not self.is_alive()


class Prober:
    def __init__(self, run: Run) -> None:
        self.exchanges: list[dict[str, Any]] = []
        self.ended_by: str | None = None  # set to stop further requests
        self._run = run
        self._deadline = time.monotonic() + run.job["timeout"]
        self._status_seen = False

    def probe_all(self) -> str:
        for index, probe in enumerate(self._run.job["probes"]):
            at_once = probe.get("concurrency", 1)
            with ThreadPoolExecutor(at_once) as pool:
                times = max(probe.get("repeat", 1), at_once)
                list(pool.map(self._once, [index] * times, [probe] * times))
        return self.ended_by or "probed"

    def _once(self, index: int, probe: Mapping[str, Any]) -> None:
        if not self.ended_by and time.monotonic() > self._deadline:
            self.ended_by = "timeout"
        if self.ended_by:
            return
        exchange = {"probe": index, **attempt(self._run, probe)}
        if len(self.exchanges) >= _BODIES_KEPT_WHOLE:
            exchange.update(request=None, body=exchange.get("body", "")[:200])
        self.exchanges.append(exchange)
        self._status_seen |= exchange.get("status", 0) == self._run.job["bug"].get("status")
        if exchange.get("timed_out"):
            self.ended_by = "probe-timeout"
        elif self._status_seen and self._run.awaits_only("status"):
            self.ended_by = self.ended_by or "bug-seen"


def serve(run: Run) -> dict[str, Any]:
    try:
        return _serve(run)
    except RuntimeError as error:  # the scenario has left no room for a thread
        return {**run.end("given-up", stuck=False), "problem": f"the server could not be probed: {error}"}


def _serve(run: Run) -> dict[str, Any]:
    starting = Task(lambda: _await_ready(run.job["ready"]))
    if ended_by := run.wait(run.job["ready_timeout"], starting.is_done):
        return run.end("ready-timeout" if ended_by == "timeout" else ended_by, stuck=ended_by == "timeout")
    ready_seconds = round(time.monotonic() - run.started, 3)
    remaining = max(run.job["ready_timeout"] - ready_seconds, 0)
    ended_by = run.wait(remaining, lambda: not run.is_still_setting_up())
    if ended_by not in (None, "timeout"):
        return run.end(str(ended_by), stuck=False)
    is_set_up = ended_by is None
    alive = run.processes.alive()
    run.copy_log_files()
    server = {"ready_seconds": ready_seconds, "ready_bytes": run.log.mark(), "was_set_up": is_set_up}
    workers = set(alive) - {run.launch.pid}
    prober = Prober(run)
    ended_by = _probe(run, prober)
    if ended_by == "probed":
        checking = Task(lambda: web.answers(run.job["ready"], _ASK_SECONDS))
        ended_by = run.wait(float("inf"), checking.is_done) or ended_by
        server["still_ready"] = bool(checking.result)
    statuses = {**run.processes.reaped, **run.processes.statuses()}
    server["lost_workers"] = sum(pid not in statuses or statuses[pid].state == "Z" for pid in workers)
    server["crashed_workers"] = sum(statuses[pid].has_crashed for pid in workers & statuses.keys())
    exchanges = list(prober.exchanges)
    return {**run.end(ended_by, stuck=ended_by == "probe-timeout"), "server": server, "exchanges": exchanges}


def _await_ready(url: str) -> None:
    while not web.answers(url, _ASK_SECONDS):
        time.sleep(_PAUSE_SECONDS)


def _probe(run: Run, prober: Prober) -> str:
    probing = Task(prober.probe_all)
    if ended_by := run.wait(float("inf"), lambda: probing.is_done() or prober.ended_by == "probe-timeout"):
        prober.ended_by = ended_by
        probing.join(DRAIN_SECONDS if ended_by == "exit" else 0)  # for the requests that the death broke
        return ended_by
    outcome = prober.ended_by or probing.result
    if outcome is None:
        raise RuntimeError("the probes broke off")
    failed = any("problem" in exchange for exchange in prober.exchanges)
    settle = DRAIN_SECONDS if failed else _SETTLE_SECONDS if run.job["probes"] else _UNPROBED_SECONDS
    settled = time.monotonic() + settle
    return run.wait(float("inf"), lambda: time.monotonic() > settled) or outcome
