"""The `expect.bug` that recognises a report's failure in another run."""

import re

from reprofarm.intake.symptoms import DEGENERATE, Symptom
from reprofarm.logs.fingerprint import stable_stretches
from reprofarm.redaction import REDACTED

_LONGEST = 120
_TELLING = 16  # characters


def bug_of(symptom: Symptom | None) -> dict[str, object] | None:
    """None where the report gives nothing that a run could be held against."""
    if symptom is None:
        return None
    failure = symptom.failure
    if failure.kind == "signal":
        return {"signal": failure.type}
    if symptom.found is None:
        described: dict[str, dict[str, object]] = {
            DEGENERATE: {"reply": "degenerate"},
            "Hang": {"hang": True},
            "Memory access fault": {"message": "Memory access fault"},
        }
        return described.get(failure.type)
    message = _stable(failure.message)
    if failure.kind == "exception" and re.fullmatch(r"[\w.<>]+", failure.type):
        return {"exception": failure.type.rpartition(".")[2], **({"message": message} if message else {})}
    return {"message": message} if message else None


def _stable(message: str) -> str:
    """The first telling stretch that holds no address, path or size."""
    parts = (part for stretch in stable_stretches(message) for part in stretch.split(REDACTED))
    stretches = [_cut(part).strip().lstrip(":,.)]").rstrip(" :,([").strip() for part in parts]
    fullest = next((each for each in stretches if len(each) >= _TELLING), max(stretches, key=len, default=""))
    return fullest if re.search(r"\w", fullest) else ""


def _cut(stretch: str) -> str:
    """At a sentence's end or between words. A long message goes on to advice, which changes between releases."""
    if len(stretch) <= _LONGEST:
        return stretch
    end = stretch.find(". ", 2 * _TELLING, _LONGEST)
    return stretch[:end] if end > 0 else stretch[:_LONGEST].rpartition(" ")[0] or stretch[:_LONGEST]
