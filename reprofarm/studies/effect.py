"""Decides whether a changed run says anything of the change: did it take effect, and was the work then done?"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from reprofarm.environment.builder import Environment
from reprofarm.scenario.pins import canonical_name, pin_name
from reprofarm.scenario.schema import Change, Healthy
from reprofarm.store.result import Result
from reprofarm.store.results import Results

MOST_COMPARED = 5  # failed runs, whose common lines show how far the work gets
UNSEEN_WORK = (
    "Nothing but the exit code shows that the changed runs did the work. "
    "Add `expect.healthy`, with a line that the script logs only once the work is done."
)
UNSEEN_SERVING = "Nothing shows that the changed server can serve, only that it starts. Add `probes`."


def unmet_pins(change: Change, environment: Environment) -> Iterator[str]:
    """Yields a phrase for each pin of the change that the finished environment does not meet."""
    for pin in change.pins:
        name = pin_name(pin)
        installed = environment.packages.get(name)
        locked = environment.lock.packages.get(name)
        label = f"the pin of {name}" if "@" in pin else f"the pin {pin}"
        if installed is None and canonical_name(pin.partition(";")[0].strip()) == name and ";" in pin:
            continue  # a bare name with a marker that never holds is how a change takes a package away
        if installed is None:
            yield f"{label} installed nothing" if locked is None else f"a build step removed {name}"
        elif locked and _is_same_version(installed, locked.version) and ";" not in pin:
            continue
        elif not _allows(pin, installed, locked.version if locked else None):
            was_replaced = locked and not _is_same_version(installed, locked.version)
            cause = "a build step installed" if was_replaced else "the environment still has"
            yield f"{cause} {name} {installed}, despite {label}"


def _is_same_version(one: str, other: str) -> bool:
    from packaging.utils import canonicalize_version

    return one == other or canonicalize_version(one) == canonicalize_version(other)


def _allows(pin: str, installed: str, locked: str | None) -> bool:
    from packaging.requirements import Requirement

    from reprofarm.environment.locks.vendor_builds import allows

    requirement = Requirement(pin)
    if requirement.url:
        return locked is not None and _is_same_version(installed, locked)
    return allows(requirement, installed)


def no_effect_sentence(causes: Sequence[str]) -> str:
    return f"The change did not take effect: {'; '.join(causes)}."


def why_no_effect(changed: Sequence[Result]) -> str | None:
    """Returns why the change did not take effect in one of these runs, or None."""
    return next((no_effect_sentence(result.no_effect) for result in changed if result.no_effect), None)


def why_cut_short(changed: Sequence[Result], failed: Sequence[Result], store: Results) -> str | None:
    """Returns how a clean run fell short of the `failed` ones, which had the bug. None if it got as far."""
    clean = next((result for result in changed if result.verdict == "clean"), None)
    mismatch = _shortfall(clean, failed, store) if clean and failed else None
    if mismatch is None:
        return None
    advice = "If it does the work all the same, add `expect.healthy` with a line that shows so."
    return f"The changed run never got as far as the failing one had: {mismatch}. {advice}"


def why_nothing_is_installed(change: Change | None, before: Environment, after: Environment) -> str | None:
    """Returns why a change that has only pins or a date left the environment as it was, or None."""
    if change is None or change == Change() or change != Change(pins=change.pins, as_of=change.as_of):
        return None
    if before.packages != after.packages:
        return None
    # The same version may have other bytes, as a rebuilt wheel does.
    if before.image != after.image and before.lock.to_install != after.lock.to_install:
        return None
    names = [pin_name(pin) for pin in change.pins]
    present = ", ".join(f"{name} {after.packages[name]}" for name in names if name in after.packages)
    cause = f"the setup has {present} already" if present else "the packages are the same as before"
    return no_effect_sentence([f"it installed nothing, as {cause}"])


def notes_on(changed: Result) -> list[str]:
    """Returns what a reader must know beside a verdict that rests on this changed run."""
    notes = []
    if changed.verdict == "clean" and not _shows_its_work(changed):
        notes.append(UNSEEN_SERVING if changed.as_run.ready else UNSEEN_WORK)
    if changed.verdict == "reproduced" and changed.evidence and changed.evidence.unimported:
        notes.append(f"The bug appeared before anything imported {', '.join(changed.evidence.unimported)}.")
    return notes


def _shows_its_work(result: Result) -> bool:
    """Whether being clean took more of this run than to exit 0, or to get ready."""
    setup = result.as_run
    return bool(setup.expect.healthy != Healthy() or setup.probes or setup.replies or setup.expect.bug.metric)


def _shortfall(clean: Result, failed: Sequence[Result], store: Results) -> str | None:
    # A server that got ready is further than one that failed while it started.
    if _shows_its_work(clean) or clean.as_run.ready or clean.evidence is None:
        return None
    if clean.evidence.ran_work is False and any(each.evidence and each.evidence.ran_work for each in failed):
        return "its launch ran no program"
    from reprofarm.verdict.progress import LogProgress, line_never_reached

    with suppress(FileNotFoundError):  # `gc` may have removed a stored run
        reached = [LogProgress(_judged_log(each, store), each.as_run.expect.bug) for each in failed[:MOST_COMPARED]]
        if line := line_never_reached(reached, LogProgress(_judged_log(clean, store))):
            return f"it did not get to the line “{line}”"
    return None


def _judged_log(result: Result, store: Results) -> str:
    path = store.log_path(result)
    if path is None or result.evidence is None:
        raise FileNotFoundError(result.id)
    return path.read_bytes()[: result.evidence.judged_bytes].decode(errors="replace")
