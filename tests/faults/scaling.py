"""Measures processor time at a usual size and at ten times that, and how long a refusal takes.

    .venv/bin/python -m tests.faults.scaling

Each figure is the least of five tries, in this process. It exits 1 if ten times the size costs over twenty times.
"""

import os
import resource
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from reprofarm import BadInput, Workspace, load_scenario
from reprofarm.admin.capture import capture
from reprofarm.agent.log_buffer import BoundedLog
from reprofarm.cli.scenario_tasks import MAX_REPORT_BYTES
from reprofarm.environment.locks.lock import read_lock
from reprofarm.scenario.folder import folder_archive
from reprofarm.scenario.listing import load_each
from reprofarm.scenario.pins import parse_package_list
from reprofarm.scenario.pool_loading import load_pool
from reprofarm.scenario.schema import Bug, Expect, Setup
from reprofarm.text import read_text
from reprofarm.verdict.offline import judge_log

SCENARIO = "title: t\nimage: python-3.11\nlaunch: run\nexpect: {bug: {exit: 1}}\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\nValueError: rank {}\n'
REPORT = Path(__file__).parents[1] / "intake/reports/vllm-template-with-environment-dump.txt"
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))


def lines(form, count):
    return "".join(form.replace("{}", str(number)) for number in range(count))


def log(count):
    """One traceback in every thousand lines."""
    routine = "INFO 06-12 08:00:00 metrics.py:341] Avg generation throughput: {} tokens/s, Running: 1 reqs\n"
    return "".join(lines(routine, 996) + TRACEBACK.format(number) for number in range(count // 1000))


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def scenario_file(folder, count):
    saved(folder / "scenario.yaml", SCENARIO + "fixes:\n" + lines("  fix{}: {pins: [a==1.{}], env: {A: b}}\n", count))
    return lambda: load_scenario(folder)


def pool_file(folder, count):
    file = saved(folder / "pool.yaml", "runners:\n" + lines("  n{}: {host: 'ssh://lab@n{}', slots: 2}\n", count))
    return lambda: load_pool(file)


def lock_file(folder, count):
    file = saved(folder / "a.lock", "packages:\n" + lines("  p{}: {version: 1.0.{}, sha256: [a, b, c]}\n", count))
    return lambda: read_lock(file)


def package_list(_, count):
    text = lines("package-{}    1.2.{}\n", count)
    return lambda: parse_package_list(text)


def report(folder, count):
    (folder / "scenarios").mkdir()
    text = REPORT.read_text("utf-8") + log(count)
    return lambda: capture(Workspace(folder), text, preview=True)


def judged_log(_, count):
    setup, text = Setup("reported", "image", "run", Expect(Bug(exception="OSError"))), log(count)
    return lambda: judge_log(setup, text)


def flood(_, mebibytes):
    text = log(100_000).encode()
    chunks = [text[start : start + 2**16] for start in range(0, 2**23, 2**16)] * (mebibytes // 8)

    def keep():
        kept = BoundedLog(lambda data: None, None)
        kept.release(0, 0)  # as once the head is full
        for chunk in chunks:
            kept.add(chunk)
        kept.release(0, 0)

    return keep


def scenario_folder(folder, count):
    for number in range(count):
        saved(folder / f"{number}.py", "#" * 4000)
    return lambda: folder_archive(folder)


def workspace(folder, count):
    for number in range(count):
        saved(folder / f"scenarios/s{number}/scenario.yaml", SCENARIO)
    time.sleep(0.1)  # a file that has only just changed is not cached
    return lambda: load_each(Workspace(folder), Workspace(folder).names())


GROWING = {
    "fixes in a scenario": (scenario_file, 20),
    "runners in a pool": (pool_file, 50),
    "packages in a lock": (lock_file, 300),
    "packages in a list": (package_list, 300),
    "log lines in a report": (report, 10_000),
    "lines of a judged log": (judged_log, 10_000),
    "MiB of a flood": (flood, 16),
    "files of a scenario": (scenario_folder, 100),
    "scenarios, once warm": (workspace, 200),
}
REFUSED = {
    "a scenario of 50 MiB": "#" * 50 * 2**20,
    "500,000 levels of nesting": "a: " + "[" * 500_000,
    "aliases for 2^50 values": ALIASES,
}


def processor_seconds(work, tries=5):
    def now():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    def once():
        began = now()
        work()
        return now() - began

    return min(once() for _ in range(tries))


def refusal_seconds(work, tries=5):
    def refused():
        with suppress(BadInput):
            work()
            raise AssertionError("it was not refused")

    return processor_seconds(refused, tries)


def main(root):
    os.environ["REPROFARM_CACHE"] = str(root / "cache")
    ratios = []
    for name, (prepare, usual) in GROWING.items():
        small, large = (processor_seconds(prepare(Path(tempfile.mkdtemp(dir=root)), n)) for n in (usual, 10 * usual))
        ratios.append(large / small)
        print(f"{usual:,} {name}: {small * 1000:.1f} ms, and {large * 1000:.1f} ms at ten times: {ratios[-1]:.1f}")
    for name, text in REFUSED.items():
        saved(root / "scenario.yaml", text)
        print(f"{name}: refused in {refusal_seconds(lambda: load_scenario(root)) * 1000:.1f} ms")
    seconds = refusal_seconds(lambda: read_text(Path("/dev/zero"), MAX_REPORT_BYTES, "report"))
    print(f"a report without end: refused in {seconds * 1000:.1f} ms")
    setup = Setup("reported", "image", "run", Expect(Bug(regex="^(a+)+$")))
    print(f"a regex without end: refused in {refusal_seconds(lambda: judge_log(setup, 'a' * 60 + '!'), 1):.1f} s")
    return int(max(ratios) > 20)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
