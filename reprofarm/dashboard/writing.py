"""Writes a workspace's site, and says what was done."""

import os
from pathlib import Path

from reprofarm.dashboard.contents import read_contents, secrets_of
from reprofarm.dashboard.folder import update_folder
from reprofarm.dashboard.pages import INDEX, Pages
from reprofarm.dashboard.privacy import Scrubber, host_places
from reprofarm.dashboard.rendering import RUNS, SCENARIOS, Renderer
from reprofarm.errors import BadInput
from reprofarm.progress import Progress
from reprofarm.scenario.workspace import Workspace
from reprofarm.store.results import Results
from reprofarm.value import Value
from reprofarm.views.terminal import field, headline

_MAX_NAMED = 10


class Written(Value, frozen=True, kw_only=True):
    path: str  # the folder
    index: str
    scenarios: int
    runs: int
    run_pages: int
    written: int  # files
    unchanged: int
    removed: int
    problems: tuple[str, ...]


def write_site(workspace: Workspace, folder: Path, newest: int, progress: Progress) -> Written:
    """Besides the runs that are evidence, the `newest` get a page."""
    if Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(workspace.scenarios)):
        raise BadInput("is within scenarios/, whose files go into runs; give another --out", file=folder)
    with progress.step("Reading the results"):
        contents = read_contents(workspace)
    with progress.step("Writing the site"):
        renderer = Renderer(Scrubber(host_places(workspace, contents.pool), secrets_of(contents)))
        pages = Pages(contents, Results(workspace.results), renderer, newest)
        files = list(pages.all())
        changes = update_folder(folder, files, (SCENARIOS, RUNS))
    return Written(
        path=str(folder),
        index=str(folder / INDEX),
        scenarios=sum(not each.is_gone for each in contents.dossiers),
        runs=len(contents.runs),
        run_pages=len(pages.paged),
        written=changes.written,
        unchanged=len(files) - changes.written,
        removed=changes.removed,
        problems=tuple(contents.problems),
    )


def show_written(site: Written) -> None:
    headline("report", site.index)
    field("holds", f"{site.scenarios:,} scenario(s) and {site.runs:,} run(s), {site.run_pages:,} with a page")
    field("files", f"{site.written:,} written, {site.unchanged:,} unchanged, {site.removed:,} removed")
    more = len(site.problems) - _MAX_NAMED
    field("unreadable", *site.problems[:_MAX_NAMED], more > 0 and f"and {more} more; --json lists them")
