"""The answers of bisect, minimize and sweep on the terminal."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from reprofarm.scenario.schema import REPORTED
from reprofarm.views.terminal import field, headline, say, table

if TYPE_CHECKING:
    from reprofarm.studies.bisect.outcome import Bisection
    from reprofarm.studies.minimize.study import Minimization
    from reprofarm.studies.search.report import SearchReport, Step
    from reprofarm.studies.sweep.study import Sweep

_SHOWN = 12
_WIDTH = 150
_RESOLVERS_PREAMBLE = re.compile(r"\A.*?No solution found.*?(?=Because)", re.DOTALL)


def show_bisection(bisection: "Bisection") -> None:
    _headline(bisection.verdict, bisection)
    if bisection.boundary:
        field(str(bisection.direction), f"{bisection.subject} {' -> '.join(bisection.boundary)}")
    field("why", bisection.reason)
    field(
        "moved", *_some([f"{name} {was or 'none'} -> {now or 'none'}" for name, (was, now) in bisection.moved.items()])
    )
    if also := bisection.also:
        field(f"also {also.direction}", f"{bisection.subject} {' -> '.join(also.boundary or ())} ({also.verdict})")
    steps = {step.point: f"{step.verdict}: {_RESOLVERS_PREAMBLE.sub('', step.reason)}" for step in bisection.steps}
    field("skipped", *_reasons({point: steps[point] for point in bisection.skipped}))
    field("left out", *_reasons(bisection.left_out))
    field("evidence", _evidence(bisection.steps, bisection.confidence, bisection.flaky))
    _circumstances(bisection)


def show_minimization(found: "Minimization") -> None:
    _headline(found.verdict, found)
    working = [found.working[pin.partition("==")[0]] for pin in found.culprits]
    notes = [f"works with {version}" if version else "works without it" for version in working]
    field("culprits", *(f"{pin} ({note})" for pin, note in zip(found.culprits, notes, strict=True)))
    field("missing", *found.missing)
    field("why", found.reason)
    field("left out", *_some([f"{pin} does not install here" for pin in found.left_out]))
    field("evidence", _evidence(found.steps, None, found.flaky))
    _circumstances(found)


def show_sweep(sweep: "Sweep") -> None:
    _headline(sweep.verdict, sweep)
    field("why", sweep.reason)
    _circumstances(sweep)
    unproven = {trial.name: trial.reason for trial in sweep.trials if trial.verdict == "unproven"}
    field("unproven", *_reasons(unproven))
    field("warning", *dict.fromkeys(note for trial in sweep.mitigations for note in trial.notes))
    if sweep.trials:
        say()
        rows = [(trial.name, trial.switch, trial.verdict, trial.runs or "", trial.about) for trial in sweep.trials]
        table(("Name", "Switch", "Verdict", "Runs", "What it does"), rows)
    if sweep.mitigations:
        say(f"\nTo keep, paste under `fixes` of the setup '{sweep.setup}':\n")
    for trial in sweep.mitigations:
        comment = f"# Confidence {trial.confidence:.1%}. {trial.source}".rstrip()
        say(textwrap.indent(f"{comment}\n{trial.fix}".rstrip(), "  " if sweep.setup == REPORTED else "      "))


def _headline(verdict: str, report: "SearchReport") -> None:
    headline(verdict, f"{report.scenario}, setup {report.setup}" + (f", on {report.runner}" if report.runner else ""))


def _circumstances(report: "SearchReport") -> None:
    field("stand-in", report.stand_in)
    field("not run", *(f"{passed.setup}: {passed.reason}" for passed in report.passed_over))
    field("assumed", *report.assumed)
    field("warning", *report.warnings)


def _evidence(steps: Sequence["Step"], confidence: float | None, is_flaky: bool) -> str | None:
    runs, resumed = sum(step.runs for step in steps), sum(step.resumed for step in steps)
    parts = [
        f"{runs} runs at {len(steps)} points" + (f" ({resumed} stored earlier)" if resumed else ""),
        "the bug is flaky" if is_flaky else "",
        f"confidence {confidence:.1%}" if confidence else "",
    ]
    return "; ".join(filter(None, parts)) if runs else None


def _reasons(reasons: Mapping[str, str]) -> list[str]:
    lines = [f"{label}: {' '.join(reason.split())}" for label, reason in reasons.items()]
    return _some([line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "..." for line in lines])


def _some(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _SHOWN + 1 else [*lines[:_SHOWN], f"and {len(lines) - _SHOWN} more; --json has all"]
