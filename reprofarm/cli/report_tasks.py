"""The task that writes the dashboard."""

from functools import partial
from pathlib import Path

from reprofarm.cli.command import Answer, command
from reprofarm.errors import BadInput

DEFAULT_RUNS = 2000


@command(
    "report",
    out="The folder to write to. Your own files in it stay. By default, results/site.",
    runs=f"How many of the newest runs get a page, besides those that are evidence. By default {DEFAULT_RUNS}.",
)
def report(*, out: str | None = None, runs: int = DEFAULT_RUNS) -> Answer:
    """Write the dashboard: a static site of the matrix, the scenarios and their runs.

    Example: report --out site
    """
    import os

    from reprofarm.dashboard.writing import show_written, write_site
    from reprofarm.scenario.workspace import Workspace
    from reprofarm.views.live_progress import LiveProgress

    if runs < 0:
        raise BadInput(f"--runs must be 0 or more, not {runs}")
    if out == "":
        raise BadInput("--out is empty; name a folder")
    workspace = Workspace.find()
    folder = Path(os.path.abspath(os.path.expanduser(out))) if out else workspace.results / "site"
    written = write_site(workspace, folder, runs, LiveProgress())
    return Answer(written, partial(show_written, written))


TASKS = (report,)
