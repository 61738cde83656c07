"""The two halves of the bench, as one answer."""

from msgspec.structs import asdict

from bench.measure import measure
from bench.overhead import measure_overhead
from bench.view import show_figures, show_overhead
from reprofarm.cli.command import Answer
from reprofarm.errors import BadInput
from reprofarm.views.live_progress import LiveProgress


def run_bench(only: str | None, *, every_search: bool) -> Answer:
    """Runs one half of the bench, or both. The exit code is 1 if a target is missed."""
    if only not in (None, "runs", "builds"):
        raise BadInput("--only takes runs or builds")
    overhead = [] if only == "builds" else measure_overhead(LiveProgress())
    figures = None if only == "runs" else measure(LiveProgress(), every_search=every_search)
    passed = all(ratio.holds is not False for ratio in overhead) and (figures is None or figures.passed)

    def show() -> None:
        if overhead:
            show_overhead(overhead)
        if figures:
            show_figures(figures)

    return Answer(
        {**(asdict(figures) if figures else {}), "overhead": overhead, "passed": passed}, show, int(not passed)
    )
