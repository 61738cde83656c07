"""The answers of `bisect`, `minimize` and `sweep` on the terminal."""

import re
import textwrap
from collections.abc import Mapping, Sequence

from reprofarm.scenario.schema import REPORTED
from reprofarm.studies.bisect.study import Bisection
from reprofarm.studies.minimize.study import Minimization
from reprofarm.studies.search.context import SearchReport, SearchStep
from reprofarm.studies.sweep.study import Sweep
from reprofarm.views.runs import show_caveats
from reprofarm.views.terminal import field, first_lines, headline, say, table

_MOST_LINES = 12
_LONGEST_REASON = 150
_RESOLVER_PREAMBLE = re.compile(r"\A.*?No solution found.*?(?=Because)", re.DOTALL)


def show_bisection(bisection: Bisection) -> None:
    """Prints the boundary that `bisect` found, and the points that it could not use."""
    _show_headline(bisection.verdict, bisection)
    if bisection.boundary:
        field(str(bisection.direction), f"{bisection.subject} {' -> '.join(bisection.boundary)}")
    field("why", bisection.reason)
    moved = [f"{name} {older or 'none'} -> {newer or 'none'}" for name, (older, newer) in bisection.moved.items()]
    field("moved", *_limit(moved))
    second = bisection.also
    if second:
        boundary = " -> ".join(second.boundary or ())
        field(f"also {second.direction}", f"{bisection.subject} {boundary} ({second.verdict})")
    reasons = {step.point: f"{step.verdict}: {_RESOLVER_PREAMBLE.sub('', step.reason)}" for step in bisection.steps}
    field("skipped", *_reason_lines({point: reasons[point] for point in bisection.skipped}))
    field("left out", *_reason_lines(bisection.left_out))
    field("evidence", _describe_evidence(bisection.steps, bisection.confidence, bisection.flaky))
    _show_caveats_and_warnings(bisection)


def show_minimization(minimization: Minimization) -> None:
    """Prints the pins that `minimize` found to cause the bug."""
    _show_headline(minimization.verdict, minimization)
    culprits = []
    for pin in minimization.culprits:
        working_version = minimization.working[pin.partition("==")[0]]
        if working_version:
            culprits.append(f"{pin} (works with {working_version})")
        else:
            culprits.append(f"{pin} (works without it)")
    field("culprits", *culprits)
    field("missing", *minimization.missing)
    field("why", minimization.reason)
    field("left out", *_limit([f"{pin} does not install here" for pin in minimization.left_out]))
    field("evidence", _describe_evidence(minimization.steps, None, minimization.flaky))
    _show_caveats_and_warnings(minimization)


def show_sweep(sweep: Sweep) -> None:
    """Prints the switches that `sweep` tried, and those that help as YAML to paste."""
    _show_headline(sweep.verdict, sweep)
    field("why", sweep.reason)
    _show_caveats_and_warnings(sweep)
    unproven = {trial.name: trial.reason for trial in sweep.trials if trial.verdict == "unproven"}
    field("unproven", *_reason_lines(unproven))
    field("warning", *dict.fromkeys(note for trial in sweep.mitigations for note in trial.notes))
    if sweep.trials:
        say()
        rows = [(trial.name, trial.switch, trial.verdict, trial.runs or "", trial.about) for trial in sweep.trials]
        table(("Name", "Switch", "Verdict", "Runs", "What it does"), rows)
    if sweep.mitigations:
        say(f"\nTo keep, paste under `fixes` of the setup '{sweep.setup}':\n")
    indent = "  " if sweep.setup == REPORTED else "      "  # a reduction's keys are nested two levels deeper
    for trial in sweep.mitigations:
        comment = f"# Confidence {trial.confidence:.1%}. {trial.source}".rstrip()
        say(textwrap.indent(f"{comment}\n{trial.fix}".rstrip(), indent))


def _show_headline(verdict: str, report: SearchReport) -> None:
    subject = f"{report.scenario}, setup {report.setup}"
    if report.runner:
        subject += f", on {report.runner}"
    headline(verdict, subject)


def _show_caveats_and_warnings(report: SearchReport) -> None:
    show_caveats(report)
    field("warning", *report.warnings)


def _describe_evidence(steps: Sequence[SearchStep], confidence: float | None, is_flaky: bool) -> str | None:
    runs = sum(step.runs for step in steps)
    if not runs:
        return None
    text = f"{runs} runs at {len(steps)} points"
    resumed = sum(step.resumed for step in steps)
    if resumed:
        text += f" ({resumed} stored earlier)"
    if is_flaky:
        text += "; the bug is flaky"
    if confidence:
        text += f"; confidence {confidence:.1%}"
    return text


def _reason_lines(reasons: Mapping[str, str]) -> list[str]:
    """Returns one short line for each label and its reason."""
    lines = []
    for label, reason in reasons.items():
        line = f"{label}: {' '.join(reason.split())}"
        if len(line) > _LONGEST_REASON:
            line = line[: _LONGEST_REASON - 3] + "..."
        lines.append(line)
    return _limit(lines)


def _limit(lines: list[str]) -> list[str]:
    if len(lines) == _MOST_LINES + 1:  # "and 1 more" would save nothing
        return lines
    return first_lines(lines, _MOST_LINES, "--json has all")
