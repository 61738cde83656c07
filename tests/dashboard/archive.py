"""Stores made-up runs, cells and bisections in a temporary workspace, for tests of what the site makes of them."""

from datetime import UTC, datetime, timedelta

import msgspec

from reprofarm.dashboard.writing import write_site
from reprofarm.progress import Progress
from reprofarm.scenario.changes import apply_change
from reprofarm.scenario.workspace import Workspace
from reprofarm.store.answers import Bisections, StoredBisection, StoredStep
from reprofarm.store.matrices import Cell, Closing, Matrices
from reprofarm.store.result import Result
from reprofarm.store.results import Results, new_id
from reprofarm.studies.run_counts import RunCounts, summarize
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.outcome import Failure

FAILURE = Failure("exception", "ValueError", "the bug", "v1:0123456789abcdef")


class Archive:
    def __init__(self, workspace):
        self.temp_workspace = workspace
        self.workspace = Workspace(workspace.root)
        self.results = Results(self.workspace.results)
        self.out = workspace.root.parent / "the site"
        self._now = datetime(2025, 1, 1, tzinfo=UTC)

    def tick(self):
        self._now += timedelta(minutes=1)
        return self._now

    def run(self, name, verdict="reproduced", *, log="ValueError: the bug\n", setup=0, fix=None, **fields):
        started, chosen = self.tick(), self.workspace.scenario(name).setups[setup]
        change, fails = chosen.fixes.get(fix), verdict in ("reproduced", "different")
        usual = {
            "started": started,
            "change": change,
            "stand_in": chosen.stand_in,
            "reason": f"It was {verdict}.",
            "failure": FAILURE if fails else None,
            "failure_line": 1 if fails else None,
            "evidence": Evidence("exit", int(fails)),
            "as_run": apply_change(chosen, change) if change else chosen,
        }
        keys = {"id": new_id(name, started), "scenario": name, "setup": chosen.name, "verdict": verdict}
        result = Result(**keys, **usual | fields)
        (folder := self.results.root / result.id).mkdir(parents=True)
        (folder / "result.json").write_bytes(msgspec.json.encode(result))
        (folder / "log.txt").write_bytes(log if isinstance(log, bytes) else log.encode())
        return result

    def cell(self, result, outcome="as-expected", *, hardware="CPU", stack=None, fix=None, previous=None):
        return Cell(
            key=repr((result.scenario, result.setup, fix, stack, hardware)),
            scenario=result.scenario,
            setup=result.setup,
            fix=fix,
            stack=stack,
            hardware=hardware,
            expected="clean" if fix or stack else "reproduced",
            verdict=result.verdict,
            outcome=outcome,
            reason=result.reason,
            stand_in=result.stand_in,
            previous=previous,
            changed=previous not in (None, result.verdict),
            ended=self.tick(),
            summary=summarize(RunCounts(result), self.results),
        )

    def matrix(self, *cells):
        with Matrices(self.results.root).journal("") as journal:
            for line in (*cells, Closing(ended=self.tick())):
                journal.add(line)

    def bisection(self, name, points, tried, **fields):
        """`tried` gives each point's verdict, in the order of trying."""
        steps = [
            StoredStep(point=point, verdict=verdict, reason="", runs=1, seen=0, results=(self.run(name, verdict).id,))
            for point, verdict in tried.items()
        ]
        usual = {"setup": "reported", "searched": "releases", "subject": "lib", "verdict": "found", "reason": "Found."}
        stored = StoredBisection(scenario=name, ended=self.tick(), points=points, steps=tuple(steps), **usual | fields)
        return Bisections(self.results.root).add(stored)

    def report(self, newest=2000):
        return write_site(self.workspace, self.out, newest, Progress())

    def files(self):
        return {str(path.relative_to(self.out)): path for path in self.out.rglob("*") if path.is_file()}

    def text(self, path="index.html"):
        return (self.out / path).read_text("utf-8")
