"""What `doctor` found, a runner at a time."""

from itertools import groupby

from reprofarm.admin.doctor.diagnosis import Diagnosis
from reprofarm.views.terminal import say

_WORDS = {"ok": "ok", "warning": "WARNING", "fault": "FAULT", "unchecked": "unchecked"}


def show_diagnosis(diagnosis: Diagnosis) -> None:
    for runner, findings in groupby(diagnosis.checks, key=lambda each: each.runner):
        say(f"runner {runner}" if runner else "this machine")
        for finding in findings:
            say(f"  {_WORDS[finding.state]:10}{finding.check:12}{' '.join(finding.detail.split())}")
            if finding.mend:
                say(f"  {'':10}{'mend':12}{finding.mend}")
    faults, warnings = (sum(each.state == state for each in diagnosis.checks) for state in ("fault", "warning"))
    say(f"\n{faults or 'No'} fault{'s' * (faults != 1)}, {warnings or 'no'} warning{'s' * (warnings != 1)}.")
