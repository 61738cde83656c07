"""The Markdown comment. All that it says of runs comes from stored results."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from reprofarm.export.censor import Censor
from reprofarm.export.contents import without_site_prefixes
from reprofarm.export.data import Dossier, TriedFix
from reprofarm.export.history import Runs
from reprofarm.export.needs import assets_of
from reprofarm.export.rendering import render
from reprofarm.export.requests import request_commands
from reprofarm.hardware.devices import describe_devices
from reprofarm.hardware.selection import describe
from reprofarm.redaction import is_secret
from reprofarm.scenario.changes import describe_change
from reprofarm.scenario.pins import pin_name
from reprofarm.scenario.schema import Hardware
from reprofarm.store.bisections import StoredBisection
from reprofarm.store.result import Result
from reprofarm.studies.trial import STAND_IN_DEVICES
from reprofarm.verdict.sequential import REPRODUCTIONS_NEEDED

_LONGEST_PATCH = 6000
_MOST_ANSWERS = 3
_MOST_BODY_LINES = 12


class Count(NamedTuple):
    runs: int
    seen: int
    different: int


def verdict_of(runs: Runs) -> str | None:
    """None if it was never run."""
    return runs.telling.verdict if runs.telling else None


def comment(dossier: Dossier, title: str | None, language: str, censor: Censor, withheld: Sequence[str]) -> str:
    """Without a title, the comment is headed by the failure that the scenario looks for."""
    facts = _censored({**_facts(dossier), "title": title}, censor)
    facts["requests"] = list(request_commands(dossier.setup, dossier.runs.telling, censor))
    facts |= {"count": _count(dossier.runs), "withheld": withheld, "assets": assets_of(dossier)}
    return render(f"comment.{language}.md.j2", **facts)


def _facts(dossier: Dossier) -> dict[str, Any]:
    scenario, setup, run = dossier.scenario, dossier.setup, dossier.runs.telling
    return {
        "source": scenario.source,
        "assumed": scenario.assumed,
        "verdict": verdict_of(dossier.runs),
        **_stand_in(run.stand_in if run else setup.stand_in),
        "is_reduction": setup is not scenario.setups[0],
        "reported": _reported(dossier),
        "image": dossier.foundation.root.reference if dossier.built.image == setup.image else setup.image,
        "hardware": _hardware(setup.hardware),
        "pins": _pins(dossier, run),
        "launch": setup.launch,
        "ready": setup.ready,
        "env": {name: value for name, value in setup.env.items() if not is_secret(name, value)},
        "expected": {key: str(value) for key, value in msgspec.to_builtins(setup.expect.bug).items()},
        "run": run and _run(run),
        "log": dossier.log,
        "fix": dossier.fix,
        "is_locked": dossier.lock is not None,
        "fixes": [_fix(fix, dossier) for fix in dossier.fixes],
        "bisections": [_bisection(each, run.stand_in if run else setup.stand_in) for each in dossier.bisections],
    }


def _censored(value: Any, censor: Censor) -> Any:
    """Before it is escaped or cut short, which would hide a secret from the censor."""
    if isinstance(value, dict):
        return {key: _censored(each, censor) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_censored(each, censor) for each in value]
    return censor.prose(value) if isinstance(value, str) else value


def _stand_in(text: str | None) -> dict[str, Any]:
    rest = (text or "").replace(STAND_IN_DEVICES, "").strip()
    return {"stand_in": rest, "stand_in_devices": STAND_IN_DEVICES in (text or "")}


def _hardware(request: Hardware | None) -> dict[str, Any] | None:
    if request is None:
        return None
    kind = " ".join(filter(None, (request.vendor, request.model, request.arch))) or "GPU/DCU"
    return {"phrase": describe(request), "short": f"{request.count} x {kind}"}


def _reported(dossier: Dossier) -> dict[str, Any]:
    setup, run = dossier.scenario.setups[0], dossier.reported.telling
    is_real = run is not None and run.stand_in == setup.stand_in
    return {"hardware": _hardware(setup.hardware), "count": _count(dossier.reported)._asdict() if is_real else None}


def _count(runs: Runs) -> Count:
    return Count(len(runs.results), runs.count("reproduced"), runs.count("different"))


def _pins(dossier: Dossier, run: Result | None) -> list[str]:
    installed = run.environment.packages if run and run.environment else {}
    names = {pin: pin_name(pin) for pin in dossier.setup.pins}
    return [f"{name}=={installed[name]}" if name in installed else pin for pin, name in names.items()]


def _run(run: Result) -> dict[str, Any]:
    return {
        "day": f"{run.started:%Y-%m-%d}",
        "failure": run.failure and str(run.failure),
        "base": run.environment and _public(run.environment.base),
        "on_the_host": run.environment and "sha256:" not in run.environment.image,
        "python": run.environment and run.environment.python_version,
        "devices": describe_devices(run.devices),
        "driver": run.driver,
        "answers": list(_answers(run))[:_MOST_ANSWERS],
    }


def _public(base: str) -> str | None:
    """Only that a bootstrapped base stood in: any other origin may name a private registry."""
    return base.partition(",")[0] if "bootstrapped" in base else None


def _answers(run: Result) -> Iterator[str]:
    """The failed requests, and the replies where they are the bug."""
    from reprofarm.verdict.reply_checks import examine_run

    for exchange in run.evidence.exchanges if run.evidence else ():
        if exchange.problem:
            yield "\n".join([f"{exchange.target} {exchange.problem}", *exchange.body.split("\n")[:_MOST_BODY_LINES]])
    if run.evidence and run.failure and run.failure.kind == "wrong-output":
        yield from (found.failure.message for found in examine_run(run.as_run, run.evidence))


def _fix(fix: TriedFix, dossier: Dossier) -> dict[str, Any]:
    before, after, run = _count(dossier.runs), _count(fix.runs), fix.runs.telling
    stand_in = run.stand_in if run and dossier.runs.telling and run.stand_in != dossier.runs.telling.stand_in else None
    patch = without_site_prefixes(fix.change.patch or "")
    return {
        "name": fix.name,
        "change": describe_change(fix.change),
        "patch": patch if len(patch) <= _LONGEST_PATCH else None,
        "outcome": _outcome(before, after),
        "stand_in": stand_in,
        **after._asdict(),
    }


def _outcome(before: Count, after: Count) -> str:
    """It holds once it stayed clean through as many sightings as `verify` asks for."""
    if not after.runs:
        return "unrun"
    if after.seen or after.different:
        return "not-fixed" if after.seen else "different"
    expected_sightings = before.seen * min(1, after.runs / max(before.runs, 1))
    return "fixed" if round(expected_sightings, 6) >= REPRODUCTIONS_NEEDED else "unproven"


def _bisection(found: StoredBisection, stand_in: str | None) -> dict[str, Any]:
    older, newer = (_side(found, side) for side in found.boundary or ("", ""))
    return {
        "older": older,
        "newer": newer,
        "is_exact": found.verdict == "found",
        "direction": found.direction,
        "day": f"{found.ended:%Y-%m-%d}",
        "stand_in": found.stand_in if found.stand_in != stand_in else None,
    }


def _side(found: StoredBisection, point: str) -> str:
    """An image goes without its registry, which may be a private one."""
    return point.rpartition("/")[2] if found.searched in ("images", "dates") else f"{found.subject} {point}"
