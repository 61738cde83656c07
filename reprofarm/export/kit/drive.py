"""Runs the case that the named file describes, shows its output, and says whether the expected failure appeared."""

from __future__ import annotations

import glob
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib import import_module
from typing import Any, Callable

WORKED, FAILED_AS_EXPECTED, FAILED_OTHERWISE, FOR_THE_READER = range(4)
SHELL = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
KEPT_BYTES = 16 * 2**20
COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
GPU_FAULT = re.compile(r"Memory access fault by GPU|HSA_STATUS_ERROR|HW Exception by GPU|VMFault")
# A pipe, a later command or a thread hides the exit code of a crash, but not what it printed.
CRASH = re.compile(
    r"Traceback \(most recent call last\)|^\s*(?:SyntaxError|IndentationError): |Fatal Python error|terminate called"
    r"|Segmentation fault|\(core dumped\)|: command not found|can't open file|: No module named ",
    re.MULTILINE,
)
SHOW_PIPE_CODES = """trap 'echo "[repro] exit codes of the last pipe: ${PIPESTATUS[*]}"' EXIT; """
# 141 is SIGPIPE, which `| head` gives a healthy program.
FAILED_IN_A_PIPE = re.compile(r"exit codes of the last pipe:(?: \d+)*? (?!0 |141 )(\d+) ")
SETTLED_AT_THE_END = {"exit", "signal", "hang", "metric", "status", "reply"}


class Run:
    def __init__(self, case: dict[str, Any]) -> None:
        self.case, self.failure = case, case["failure"]
        self.problems: list[str] = []
        self.statuses: list[int] = []
        self.hung = False
        self._output, self._searched = bytearray(), (0.0, 0)
        reader, self.writer = os.pipe()
        self._env = environment(case)
        threading.Thread(target=self._copy, args=(reader,), daemon=True).start()
        say(f"$ {case['launch']}")
        has_pipe = "|" in case["launch"] and SHELL == "/bin/bash"
        self.launch = self.start((SHOW_PIPE_CODES if has_pipe else "") + case["launch"], self.writer)

    def start(self, command: str, output: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [SHELL, "-c", command], env=self._env, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT
        )

    def _copy(self, reader: int) -> None:
        while data := os.read(reader, 65536):
            sys.stdout.buffer.write(data)
            self._output += data
            del self._output[KEPT_BYTES // 2 : -KEPT_BYTES // 2]

    @property
    def log(self) -> str:
        return COLOUR.sub("", bytes(self._output).decode(errors="replace"))

    def wait(self, seconds: float, done: Callable[[], bool] = lambda: False) -> bool:
        """False if the time ran out. A server's launch may put it in the background, and exit 0."""
        deadline = time.monotonic() + seconds
        while self.launch.poll() in ((None, 0) if "ready" in self.case else (None,)):
            if done() or self.is_decided():
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def is_decided(self) -> bool:
        """A program may log the failure and then never end. The log is searched once a second, if it has grown."""
        when, size = self._searched
        if SETTLED_AT_THE_END & self.failure.keys() or time.monotonic() < when + 1 or size == len(self._output):
            return False
        size = len(self._output)
        if all(self.conditions()):
            return True
        self._searched = (time.monotonic(), size)
        return False

    def conditions(self) -> list[bool]:
        failure, log, code = self.failure, self.log, self.exit_code
        checks: dict[str, Callable[[Any], bool]] = {
            "exception": lambda _: has_error(log, failure),
            "message": lambda _: has_error(log, failure),
            "exit": lambda wanted: code == wanted,
            "signal": lambda name: has_signal(log, code, signal.Signals[name]),
            "status": lambda wanted: wanted in self.statuses,
            "metric": lambda metric: is_out_of_bounds(log, metric),
            "hang": lambda _: self.hung,
        }
        return [*has_texts(log, failure), *(checks[key](failure[key]) for key in checks if key in failure)]

    @property
    def exit_code(self) -> int | None:
        code = self.launch.poll()
        return 128 - code if code and code < 0 else code


def say(text: str) -> None:
    print(f"[repro] {text}")


def environment(case: dict[str, Any]) -> dict[str, str]:
    env = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", **case.get("env_unless_set", {}), **os.environ}
    if os.path.exists(case.get("env_script", "")):
        command = [SHELL, "-c", 'file=$1; shift; . "$file" >&2; env -0', "sh", case["env_script"]]
        entries = os.fsdecode(subprocess.check_output(command, env=env)).split("\0")
        env = {name: value for name, _, value in (entry.partition("=") for entry in entries if entry)}
    return {name: value for name, value in {**env, **case.get("env", {})}.items() if value is not None}


def has_texts(log: str, wanted: dict[str, Any]) -> list[bool]:
    return [wanted.get("log", "") in log, bool(re.search(wanted.get("regex", ""), log, re.MULTILINE))]


def has_error(log: str, failure: dict[str, Any]) -> bool:
    """`Name: message`, which a line of source that a traceback quotes is not."""
    name = re.escape(failure.get("exception", "").rpartition(".")[2])
    head = rf"(?<!except )(?<!raise )(?<!import )\b{name}(?:: |\r?$)|instance of '[\w:]*\b{name}'"
    words = r"\s*".join(map(re.escape, failure.get("message", "").split()))
    message = re.compile(words)
    if not name:
        return bool(message.search(log))
    return any(message.search(log, found.end(), found.end() + 10_000) for found in re.finditer(head, log, re.MULTILINE))


def has_signal(log: str, code: int | None, number: signal.Signals) -> bool:
    logged = rf"\b{number.name}\b|{re.escape(signal.strsignal(number) or number.name)}|exit ?code:? -{number.value}\b"
    return code == 128 + number.value or bool(re.search(logged, log))


def is_out_of_bounds(log: str, metric: dict[str, Any]) -> bool:
    for found in reversed(list(re.finditer(metric["regex"], log, re.MULTILINE))):
        with suppress(ValueError):
            value = float((found.group(1) or "").replace(",", "").rstrip("."))
            return bool(value < metric["below"] if metric.get("below") is not None else value > metric["above"])
    return False


def verdict(run: Run) -> tuple[int, str]:
    shown = all(run.conditions())
    if shown and "reply" not in run.failure:
        return FAILED_AS_EXPECTED, "REPRODUCED: the expected failure appeared."
    problems = run.problems + ([f"it exited with code {run.exit_code}"] if run.exit_code else [])
    if hidden := FAILED_IN_A_PIPE.search(run.log):
        problems.append(f"a command in its pipe exited with code {hidden[1]}")
    problems += ["a GPU fault was logged"] if GPU_FAULT.search(run.log) else []
    problems += [] if all(has_texts(run.log, run.case.get("success", {}))) else ["it did not log its success"]
    if problems:
        return FAILED_OTHERWISE, f"DIFFERENT: not the expected failure, but {problems[0]}."
    if shown:
        return FOR_THE_READER, f"READ THE REPLIES above: the expected failure is a {run.failure['reply']} reply."
    if CRASH.search(run.log) and not run.case.get("probes"):  # probes that passed have shown the work done
        return FOR_THE_READER, "READ THE LOG above: the expected failure did not appear, but an error was printed."
    return WORKED, "NOT REPRODUCED: it worked."


def main() -> None:
    with suppress(OSError), open("/proc/self/comm", "w") as name:
        name.write("repro")  # launch scripts often begin with `pkill python`
    with open(sys.argv[1]) as file:
        run = Run(json.load(file))
    if "ready" in run.case:
        import_module("probes").probe_server(run, say)
    elif not run.wait(run.case["timeout"]):
        run.hung = True
        run.problems.append(f"it still ran after {run.case['timeout']:g} s")
    time.sleep(1)  # for the last lines, and for a worker's death to show
    for path in sorted(glob.glob(run.case.get("replies", ""), recursive=True)):
        with open(path, errors="replace") as replies:
            say(f"{path}:\n{replies.read(100_000)}")
    code, text = verdict(run)
    say(text)
    os._exit(code)


if __name__ == "__main__":
    main()
