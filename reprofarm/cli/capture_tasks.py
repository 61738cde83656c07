"""The task that turns a bug report into a scenario."""

from functools import partial
from pathlib import Path

from reprofarm.cli.command import Answer, command

MAX_REPORT_BYTES = 64 * 2**20


@command(
    "capture",
    file="A pasted report, or an issue saved by `gh issue view --json`; - reads standard input.",
    preview="Show what would be written, and write nothing.",
)
def capture(file: str, *, preview: bool = False) -> Answer:
    """Draft the next scenario from a bug report. Runs nothing.

    Example: capture report.txt --preview
    """
    from reprofarm.admin import capture as study
    from reprofarm.scenario.workspace import Workspace
    from reprofarm.text import read_text
    from reprofarm.views.capture import show_capture

    workspace = Workspace.find()
    text = read_text(Path("/dev/stdin" if file == "-" else file), MAX_REPORT_BYTES, "report")
    captured = study.capture(workspace, text, preview=preview)
    return Answer(captured, partial(show_capture, captured))
