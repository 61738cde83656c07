"""Runs scenarios of known verdict while things go wrong, and checks after each round that nothing was lost or left.

    nice .venv/bin/python -m tests.faults.soak [--runs 500] [--seed 1]

It takes root, for an engine and disks of its own. The seed fixes the faults and their delays, not what they hit.
"""

import argparse
import json
import os
import random
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from reprofarm import BadInput
from reprofarm.verdict.judge import judge
from tests.faults.injection import (
    CuttableIndex,
    filled,
    own_engine,
    small_disk,
    start_farm_that_signals_itself,
    unfinished,
    use_only,
)
from tests.stand_in import make_host
from tests.temp_workspace import TempWorkspace, finish

PAUSE = "import time\nprint('started')\ntime.sleep(0.3)\n"
WARNS = "import logging\ntry: int('x')\nexcept ValueError: logging.warning('slow path', exc_info=True)\nprint('served')"
ANSWERS_WITH_AN_ERROR = """
    import http.server, json
    json.dump({"error": "no blocks"}, open("answer", "w"))
    http.server.HTTPServer(("127.0.0.1", 8000), http.server.SimpleHTTPRequestHandler).serve_forever()
"""
DAEMON = {"launch": "setsid python main.py &", "ready": "http://127.0.0.1:8000/", "probes": [{"http": "/answer"}]}
# name -> the script, further keys, and the true verdict
SCENARIOS = {
    "bug": (PAUSE + "int('x')", {}, "reproduced"),
    "healthy": (PAUSE + "print('.' * 50_000)", {"artifacts": ["main.py"]}, "clean"),
    "other": (PAUSE + "{}[0]", {}, "different"),
    "regex": (PAUSE + "print('loss 42')\ntime.sleep(600)", {"bug": {"regex": r"loss \d+"}}, "reproduced"),
    "card": (PAUSE + "int('x')", {"hardware": {"model": "MI308X"}}, "reproduced"),
    "package": ("import soaked\nint('x')", {"pins": ["soaked==1.0"]}, "reproduced"),
    "steps": ("open('/built')", {"build": ["sleep 0.3; cp salt /built"]}, "clean"),
    "piped": (PAUSE + "{}[0]", {"launch": "python main.py 2>&1 | tee log\necho done"}, "different"),
    "silenced": (PAUSE + "int('x')", {"launch": "python main.py >/dev/null 2>&1 || true"}, "reproduced"),
    "background": (PAUSE + "exit(3)", {"launch": "nohup python main.py &"}, "different"),
    "helper": (PAUSE, {"launch": "python -m http.server & python main.py | head -1"}, "clean"),
    "thread": (PAUSE + "import threading\nthreading.Thread(target={}.popitem).start()", {}, "different"),
    "warned": (PAUSE + WARNS, {"expect": {"healthy": {"log": "served"}}}, "clean"),
    "nan": (
        PAUSE + "print('loss 1.5\\nloss nan')",
        {"bug": {"metric": {"regex": r"loss ([\d.]+)", "above": 5}}},
        "different",
    ),
    "error-body": (ANSWERS_WITH_AN_ERROR, DAEMON, "different"),
}
BUILT_ANEW = ("package", "steps")
SETTLE_SECONDS = 60


class Case(NamedTuple):
    name: str
    flags: tuple = ()


class Soak:
    def __init__(self, workspace, engine, index, seed):
        self.workspace, self.engine, self.index, self.chance = workspace, engine, index, random.Random(seed)
        self.counts, self.violations, self.seconds, self.checked = Counter(), [], {}, set()
        self.round = "warm-up"
        index.add("soaked", "1.0")
        for name, (script, keys, _) in SCENARIOS.items():
            workspace.scenario(script, name=name, **keys)
            self.run_undisturbed(Case(name))

    def case(self, names=tuple(SCENARIOS)):
        name, number = self.chance.choice(names), self.chance.randrange(10**9)
        if name == "package":
            self.index.add("soaked", f"1.{number}")
            return Case(name, ("--pin", f"soaked==1.{number}"))
        if name == "steps":
            self.workspace.write("scenarios/steps/salt", str(number))
        return Case(name)

    def start(self, case):
        self.counts["runs"] += 1
        return self.workspace.start("repro", case.name, "--json", *case.flags)

    def pause_within(self, case, share=1):
        time.sleep(self.chance.uniform(0.1, share) * self.seconds[case.name])

    def run_undisturbed(self, case):
        began = time.monotonic()
        answer = self.hear(case, self.start(case), may_fail=False)
        if case.name not in BUILT_ANEW or answer.get("built") or case.name not in self.seconds:
            self.seconds[case.name] = time.monotonic() - began

    def hear(self, case, process, *, may_fail):
        output = finish(process)
        answer = output.json if output.code >= 0 and output.out else {}
        heard = "killed" if output.code < 0 else answer.get("verdict", "error")
        is_true = heard == SCENARIOS[case.name][2]
        self.counts[f"answer: {'the true verdict' if is_true else heard}"] += 1
        self.require(is_true or (may_fail and heard in ("killed", "error")), f"{case}: {heard}: {output}")
        self.require("crashed" not in output.err and (output.code < 0 or "Traceback" not in output.err), output.err)
        self.require("id" not in answer or answer["id"] in self.workspace.farm().results.ids(), f"{answer} is lost")
        return answer

    def require(self, holds, complaint):
        if not holds:
            self.violations.append(f"{self.round}: {complaint}")
            print(self.violations[-1], file=sys.stderr)

    def kill(self):
        """Beside another farm, which must not notice."""
        victim = self.case()
        bystander = self.case([name for name in SCENARIOS if name not in BUILT_ANEW])
        doomed, living = self.start(victim), self.start(bystander)
        self.pause_within(victim)
        doomed.kill()
        self.counts[f"killed {self.stage_of(doomed, victim)}"] += 1
        self.hear(victim, doomed, may_fail=True)
        self.hear(bystander, living, may_fail=False)
        return victim

    def kill_while_writing(self):
        """That moment is too short to hit by chance."""
        case = self.case()
        self.counts["runs"] += 1
        step = self.chance.choice(["reprofarm.store.results.Results.publish", "os.fsync", "pathlib.Path.rename"])
        self.hear(case, start_farm_that_signals_itself(step, signal.SIGKILL, case.name, *case.flags), may_fail=True)
        return case

    def stage_of(self, process, case):
        if process.wait() >= 0:
            return "too late"
        own = [each for each in self.engine.api.containers(all=True) if f".{process.pid}." in each["Names"][0]]
        if any(each["State"] == "created" for each in own):
            return "with a container not yet started"
        if own:
            return f"in a {own[0]['Labels']['reprofarm']} container"
        return "with no container"

    def restart_engine(self):
        case = self.case()
        process = self.start(case)
        self.pause_within(case)
        self.engine.restart(self.chance.choice([signal.SIGTERM, signal.SIGKILL]))
        self.hear(case, process, may_fail=True)
        return case

    def fill_results_disk(self):
        return self.fill(self.workspace.root / "results", 4096 * self.chance.randrange(6))

    def fill_engine_disk(self):
        return self.fill(self.engine.disk, 4096 * self.chance.randrange(40))

    def fill(self, disk, leaving):
        case = self.case()
        process = self.start(case)
        self.pause_within(case, 0.6)
        with filled(disk, leaving):
            self.hear(case, process, may_fail=True)
        return case

    def cut_index(self):
        case = self.case(["package"])
        process = self.start(case)
        self.pause_within(case, 0.6)
        self.index.is_cut = True
        self.hear(case, process, may_fail=True)
        self.index.is_cut = False
        return case

    def eight_farms(self):
        cases = [self.case() for _ in range(4)] * 2
        for case, process in [(case, self.start(case)) for case in cases]:
            self.hear(case, process, may_fail=False)
        return cases[0]

    def play(self, runs):
        faults = {self.kill: 12, self.restart_engine: 2, self.fill_results_disk: 3, self.fill_engine_disk: 2}
        faults |= {self.cut_index: 2, self.eight_farms: 1, self.kill_while_writing: 2}
        while self.counts["runs"] < runs:
            fault = self.chance.choices(list(faults), list(faults.values()))[0]
            self.round = f"{fault.__name__} at run {self.counts['runs']}"
            self.counts[f"rounds: {fault.__name__}"] += 1
            # The same again: it would meet a half-built image, or a lease that stayed.
            case = fault()
            self.run_undisturbed(case)
            self.check_results()
            self.check_leftovers()
            print(self.round, file=sys.stderr)

    def check_results(self):
        store = self.workspace.farm().results
        self.require(self.checked <= set(store.ids()), "a result is gone")
        for run_id in set(store.ids()) - self.checked:
            self.checked.add(run_id)
            self.counts["results opened"] += 1
            try:
                result = store.read(run_id)
            except BadInput as error:
                self.require(False, error)
                continue
            self.require(result.verdict in (SCENARIOS[result.scenario][2], "error"), f"{run_id}: {result.reason}")
            if result.evidence:
                again = judge(result.as_run, result.evidence, store.log_path(result).read_bytes())
                self.require(again.verdict == result.verdict, f"the log of {run_id} is not whole")

    def check_leftovers(self):
        deadline = time.monotonic() + SETTLE_SECONDS
        while (left := self.engine.leftovers()) and time.monotonic() < deadline:
            time.sleep(0.2)
        self.require(not (left or unfinished(self.workspace)), f"left behind: {left + unfinished(self.workspace)}")
        if left:  # so that it counts once
            self.engine.clear()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    options, began = parser.parse_args(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["REPROFARM_PULL"] = "never"
    with ExitStack() as stack:
        patch, engine = stack.enter_context(pytest.MonkeyPatch.context()), stack.enter_context(own_engine())
        index, workspace = (
            stack.enter_context(CuttableIndex(engine.lab.address)),
            TempWorkspace(engine.lab.folder / "workspace"),
        )
        stack.enter_context(small_disk(workspace.root / "results", "256m"))
        own = {
            "CACHE": engine.lab.folder / "cache",
            "LEASE_DIR": engine.lab.folder / "leases",
            "WORKSPACE": workspace.root,
        }
        for name, value in {**engine.environment, **{f"REPROFARM_{key}": path for key, path in own.items()}}.items():
            patch.setenv(name, str(value))
        patch.delenv("REPROFARM_POOL", raising=False)
        use_only(index, patch)
        workspace.pool(runners={"lab": {"stand_in_root": str(make_host(engine.lab.folder / "machine", "MI308X"))}})
        soak = Soak(workspace, engine, index, options.seed)
        soak.play(options.runs)
    figures = {"seconds": round(time.monotonic() - began), **dict(sorted(soak.counts.items()))}
    print(json.dumps({**figures, "violations": soak.violations}, indent=2))
    return int(bool(soak.violations))


if __name__ == "__main__":
    sys.exit(main())
