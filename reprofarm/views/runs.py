"""Runs and verdicts on the terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from reprofarm.hardware.devices import describe_devices
from reprofarm.store.result import Drift, Timings
from reprofarm.store.summary import Probing, Summary
from reprofarm.views.terminal import duration, field, headline

if TYPE_CHECKING:
    from reprofarm.verdict.pasted import OfflineVerdict


def show_summary(summary: Summary) -> None:
    runner = f", on {summary.runner}{f' ({summary.node})' if summary.node else ''}" if summary.runner else ""
    headline(summary.verdict, f"{summary.scenario}, setup {summary.setup}{runner}")
    field("failure", summary.failure)
    field("why", summary.reason)
    field("rate", len(summary.results) > 1 and describe_rate(summary))
    field("change", summary.change)
    show_circumstances(summary)
    field("kernel", *summary.kernel_lines[:10])
    field("probes", summary.probes and _probes(summary.probes))
    field("caches", summary.caches)
    field("drift", summary.drift and _drift(summary.drift))
    field("took", summary.timings.total and len(summary.results) == 1 and _timings(summary.timings))
    field("log", log_place(summary))


def show_recording(summary: Summary, path: Path | None) -> None:
    show_summary(summary)
    field("reference", path or "not written: only a clean run makes one")


def show_offline_verdict(scenario: str, opinion: "OfflineVerdict") -> None:
    headline(opinion.verdict, scenario)
    field("failure", opinion.failure)
    field("why", opinion.reason)


def show_circumstances(summary: Summary) -> None:
    """What a reader must know before quoting the verdict."""
    field("stand-in", summary.stand_in)
    field("not run", *(f"{passed.setup}: {passed.reason}" for passed in summary.passed_over))
    field("assumed", *summary.assumed)
    field("devices", describe_devices(summary.devices) + (f", driver {summary.driver}" if summary.driver else ""))
    field("warning", *summary.warnings)


def describe_rate(summary: Summary) -> str:
    faults = f"; {summary.errors} fault(s) of the farm not counted" if summary.errors else ""
    rate = summary.rate
    interval = f": {rate.estimate:.0%} (95% interval {rate.low:.0%} to {rate.high:.0%})" if rate else ""
    return f"seen in {summary.seen} of {summary.runs} runs{interval}{faults}"


def log_place(summary: Summary) -> str | None:
    return summary.log and summary.log + (f" (line {summary.failure_line})" if summary.failure_line else "")


def _probes(probes: Probing) -> str:
    latency = f"median {probes.median_seconds:.3g} s, slowest {probes.slowest_seconds:.3g} s"
    return f"{probes.passed} of {probes.made} passed; {latency}"


def _drift(drift: Drift) -> str:
    examples = ", ".join(f"{name} {was} -> {now}" for name, (was, now) in list(drift.changed.items())[:3])
    changed = f"{len(drift.changed)} changed" + (f" ({examples})" if examples else "")
    return f"from the reporter's packages: {changed}, {len(drift.missing)} missing, {len(drift.extra)} extra"


def _timings(timings: Timings) -> str:
    parts = {"building": timings.build, "waiting for devices": timings.wait, "running": timings.run}
    notable = ", ".join(f"{duration(seconds)} {name}" for name, seconds in parts.items() if seconds >= 1)
    return duration(timings.total) + (f" ({notable})" if notable else "")
