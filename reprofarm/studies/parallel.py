"""Several runs at once: how many fit, and threads that Ctrl-C can end."""

import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from reprofarm.hardware.devices import Machine
from reprofarm.hardware.selection import choose
from reprofarm.runners.base import Runner
from reprofarm.scenario.schema import Hardware, Setup

# Each further point of a round shortens a search less, and is one more environment on the disk.
MAX_DEFAULT_WIDTH = 8
# A run notices a cancellation when its agent next speaks. A build does not, but its container ends with the process.
WIND_DOWN_SECONDS = 10


def room_for(setup: Setup, runner: Runner, jobs: int | None = None) -> int:
    """How many runs of the setup to start at once. `jobs` replaces the default, but not a limit."""
    cores, slots, bug = len(os.sched_getaffinity(0)), runner.config.slots, setup.expect.bug
    if setup.hardware:
        fitting = sum(_requests_that_fit(machine, setup.hardware) for machine in runner.machines())
        default, limit = fitting, min(fitting, slots or fitting)
    else:
        # A search gains nothing from runs that wait for a core: it would do better to wait for their answers.
        default, limit = slots or cores, slots or 2 * cores
    if bug.metric and not setup.hardware:
        limit = 1
    elif bug.hang or bug.metric:
        limit = min(limit, cores // 2)  # a neighbour's load must not pass for the bug
    return max(1, min(jobs or min(default, slots or MAX_DEFAULT_WIDTH), limit))


def _requests_that_fit(machine: Machine, request: Hardware) -> int:
    busy: set[str] = set()
    fitting = 0
    while (devices := choose(machine, request, busy)) and not (request.exclusive and fitting):
        busy |= {device.render for device in devices}
        fitting += 1
    return fitting


def side_by_side(tasks: Sequence[Callable[[], None]], width: int, cancelled: threading.Event) -> None:
    """Raises the first error, after the tasks under way have ended. Ctrl-C sets `cancelled`."""
    waiting: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
    for task in tasks:
        waiting.put(task)
    errors: list[Exception] = []

    def work(done: threading.Event) -> None:
        try:
            with suppress(queue.Empty):
                while not (errors or cancelled.is_set()):
                    waiting.get_nowait()()
        except Exception as error:  # noqa: BLE001 - raised again in the caller's thread
            errors.append(error)
        finally:
            done.set()

    endings = [threading.Event() for _ in range(min(width, len(tasks)))]
    if len(endings) == 1:
        work(endings[0])
    else:
        _in_threads(work, endings, cancelled)
    if errors:
        raise errors[0]


def _in_threads(
    work: Callable[[threading.Event], None], endings: Sequence[threading.Event], cancelled: threading.Event
) -> None:
    """Waits on events, since an interrupted `join` takes its thread for ended."""
    try:
        for done in endings:
            threading.Thread(target=work, args=(done,), daemon=True).start()
        for done in endings:
            done.wait()
    except KeyboardInterrupt:
        cancelled.set()
        deadline = time.monotonic() + WIND_DOWN_SECONDS
        for done in endings:
            done.wait(max(0, deadline - time.monotonic()))
        raise
