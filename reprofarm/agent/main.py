"""The agent's steps, in order."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from . import preflight
from .artifacts import Outputs
from .channel import Channel
from .job import AgentJob
from .log import Log
from .processes import AGENT_NAME, Processes, oom_kills, refused_forks
from .run import Run
from .surroundings import NotReady, environment, is_disk_full, unpack, uses_kill_9
from .tracing import Tracing

HEARTBEAT_SECONDS = 5
UNHEARD_GRACE_SECONDS = 120


def main(job: AgentJob) -> None:
    channel = Channel(job["token"], sys.stdout.buffer)
    files = sys.stdin.buffer.read(job["files_bytes"])
    _take_another_name()
    threading.Thread(target=_exit_with_the_farm, daemon=True).start()
    threading.Thread(target=_beat, args=(channel,), daemon=True).start()
    threading.Thread(target=_exit_when_unheard, args=(channel, job["timeout"]), daemon=True).start()
    try:
        evidence = _work(job, files, channel)
    except (NotReady, OSError) as error:
        evidence = {"ended_by": "preflight", "problem": str(error)}
    channel.send_json("evidence", evidence)
    os._exit(0)


def _work(job: AgentJob, files: bytes, channel: Channel) -> dict[str, Any]:
    warm = bool(job["caches"]) and any(map(os.listdir, job["caches"]))
    unpack(files, job["folders"]["work"], only=job["files_to_unpack"])
    counted_by = _preflight(job)
    kills = uses_kill_9([job["launch"], *(probe.get("run", "") for probe in job["probes"])], job["folders"]["work"])
    outputs = Outputs(job["folders"]["work"], job["artifacts"], job["replies_file"])
    earlier_kills, earlier_refusals = oom_kills(), refused_forks()
    run = _launch(job, channel)
    evidence = _server(run) if job["ready"] else _script(run)
    evidence.update(oom_kills=oom_kills() - earlier_kills, counted_by=counted_by, caches_filled=warm)
    evidence.update(refused_forks=refused_forks() - earlier_refusals, uses_kill_9=kills)
    evidence["disk_was_full"] = is_disk_full(job["folders"]["work"])
    evidence["reply_files"] = outputs.read_replies()
    outputs.send_artifacts(channel)
    evidence["notes"] = outputs.notes
    return evidence


def _launch(job: AgentJob, channel: Channel) -> Run:
    watch = None
    if job["change"]:
        from .effects import Watch  # a run without a change need not wait for it to load

        watch = Watch(job["change"], job["launch"], job["folders"]["work"])
    tracing = Tracing(job["folders"]["trace"], environment(job["env_script"], job["env"], job["folders"]["shims"]))
    variables = watch.variables if watch else ()
    modules = watch.modules if watch else ()
    tracing.install(job["python_hook"], variables, modules, may_write=job["may_write_site_packages"])
    log = Log(job["bug"], channel, job.get("healthy"))
    return Run(job, Processes(job["folders"]["work"], tracing.env), log, tracing, watch)


def _preflight(job: AgentJob) -> str | None:
    if job["await_route"]:
        preflight.await_default_route()
    preflight.open_nodes(job["nodes"])
    if not job["device_count"]:
        return None
    # Without the scenario's variables: one that hides a device is part of the bug, not a fault of the mapping.
    return preflight.count_devices(
        job["device_count"], job["tools"], environment(job["env_script"], {}, job["folders"]["shims"])
    )


def _script(run: Run) -> dict[str, Any]:
    ended_by = run.wait(run.job["timeout"]) or "exit"
    return run.end(ended_by, stuck=ended_by == "timeout")


def _server(run: Run) -> dict[str, Any]:
    from .server import serve  # a script need not wait for http.client to be imported

    return serve(run)


def _take_another_name() -> None:
    """Launch scripts often begin with `pkill python`."""
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write(AGENT_NAME)


def _exit_with_the_farm() -> None:
    while os.read(0, 4096):
        pass
    os._exit(1)


def _exit_when_unheard(channel: Channel, timeout: float) -> None:
    """A farm that vanished without closing the connection takes no more records, and every thread would wait for it."""
    while time.monotonic() - channel.last_sent < timeout + UNHEARD_GRACE_SECONDS:
        time.sleep(HEARTBEAT_SECONDS)
    os._exit(1)


def _beat(channel: Channel) -> None:
    while True:
        time.sleep(HEARTBEAT_SECONDS)
        channel.send("beat")
