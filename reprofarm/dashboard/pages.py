"""Which pages the site has, and what each is made from. A page is rendered only if it has to be written."""

from collections.abc import Iterator
from functools import partial

import msgspec

from reprofarm.dashboard.contents import Contents, Dossier
from reprofarm.dashboard.folder import Page
from reprofarm.dashboard.grid import grid_of, tiles_of
from reprofarm.dashboard.history import evidence_of, runs_of_steps, series_of
from reprofarm.dashboard.log import excerpt_of
from reprofarm.dashboard.picture import picture_of
from reprofarm.dashboard.rendering import HERE, RUNS, SCENARIOS, Renderer, page_path
from reprofarm.dashboard.replies import marked_replies
from reprofarm.errors import BadInput
from reprofarm.files import digest
from reprofarm.runners.agent_client import LOG_NAME
from reprofarm.scenario.schema import REPORTED
from reprofarm.store.results import Results
from reprofarm.store.run_index import IndexedRun, read_run

INDEX = "index.html"
_STATIC = ("reprofarm.css", "reprofarm.js")
_RECENT = 12


class Pages:
    def __init__(self, contents: Contents, results: Results, renderer: Renderer, newest: int) -> None:
        self._contents, self._results, self._renderer = contents, results, renderer
        stored = [run.id for run in contents.runs]
        wanted = set(stored[max(0, len(stored) - newest) :]).union(*map(evidence_of, contents.dossiers))
        self.paged = wanted.intersection(stored)

    def all(self) -> Iterator[Page]:
        """What is linked to comes first, so a site that is being served has no dead link meanwhile."""
        for file in _STATIC:
            yield _ready(file, (HERE / "static" / file).read_text("utf-8"))
        for dossier in self._contents.dossiers:
            runs = [run for run in dossier.runs if run.id in self.paged]
            yield from (self._run_page(dossier, run) for run in runs)
            yield self._scenario_page(dossier, runs)
        values = {"contents": self._contents, "grid": grid_of(self._contents), "paged": self.paged}
        recent = self._contents.runs[: -_RECENT - 1 : -1]
        verified = [each for dossier in self._contents.dossiers for each in dossier.verified]
        verified.sort(key=lambda each: each.last_run, reverse=True)
        outdated = {run for dossier in self._contents.dossiers for run in dossier.outdated_runs}
        values |= {"recent": recent, "verified": verified, "outdated_runs": outdated}
        yield _ready(INDEX, self._renderer.render("index.html", INDEX, **values))

    def _scenario_page(self, dossier: Dossier, paged: list[IndexedRun]) -> Page:
        path = page_path(SCENARIOS, dossier.name)
        inputs = digest(self._renderer.identity, msgspec.msgpack.encode((dossier, paged), enc_hook=ascii))
        return Page(path, inputs, partial(self._render_scenario, path, dossier))

    def _render_scenario(self, path: str, dossier: Dossier) -> str:
        return self._renderer.render(
            "scenario.html",
            path,
            dossier=dossier,
            scenario=dossier.scenario,
            tiles=tiles_of(dossier, {cell.key for cell in dossier.cells}) if dossier.cells else [],
            series=series_of(dossier),
            bisections=[(each, picture_of(each)) for each in dossier.bisections],
            step_runs=runs_of_steps(dossier),
            paged=self.paged,
        )

    def _run_page(self, dossier: Dossier, run: IndexedRun) -> Page:
        path = page_path(RUNS, run.id)
        inputs = digest(self._renderer.identity, run, dossier.title, dossier.outdated_runs.get(run.id))
        return Page(path, inputs, partial(self._render_run, path, dossier, run))

    def _render_run(self, path: str, dossier: Dossier, run: IndexedRun) -> str:
        render, scrubber = partial(self._renderer.render, dossier=dossier, run=run), self._renderer.scrubber
        try:
            result = read_run(self._results, run.id)
        except BadInput as error:  # `gc` took it since it was listed
            return render("lost.html", path, problem=str(error))
        return render(
            "run.html",
            path,
            result=result,
            is_reduction=result.setup != REPORTED,
            expected=msgspec.to_builtins(result.as_run.expect.bug),
            log=excerpt_of(self._results.root / run.id / LOG_NAME, result.failure_line, scrubber),
            replies=marked_replies(result, scrubber),
        )


def _ready(path: str, content: str) -> Page:
    return Page(path, digest(content.encode(errors="replace")), lambda: content)
