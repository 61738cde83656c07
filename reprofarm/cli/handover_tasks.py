"""Tasks that hand a scenario to a person."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from reprofarm.cli.command import Answer, command
from reprofarm.cli.run_tasks import open_farm
from reprofarm.errors import BadInput

_LANGUAGES = {"en": "en", "english": "en", "zh": "zh", "cn": "zh", "chinese": "zh", "中文": "zh"}


@command(
    "export",
    out="The folder to write. Files of your own in it are never replaced.",
    setup="The setup to export. By default, the first that has shown the bug, else the one that `repro` would take.",
    lang="The comment's language: en or zh.",
    with_report="Also export the text of the bug report that the scenario was captured from.",
)
def export(
    name: str,
    *,
    out: str | None = None,
    setup: str | None = None,
    fix: str | None = None,
    lang: str = "en",
    with_report: bool = False,
) -> Answer:
    """Write a reproducer that needs only Docker, and a comment to paste upstream.

    Example: export scenario-004 --out for-upstream --lang zh
    """
    from reprofarm.export.data import gather
    from reprofarm.export.writing import check_destination, show_exported, write_export

    if not out:
        raise BadInput("give the folder to write: --out DIR")
    if (language := _LANGUAGES.get(lang.lower().replace("_", "-").partition("-")[0])) is None:
        raise BadInput("--lang is en or zh")
    farm, folder = open_farm(), Path(os.path.abspath(os.path.expanduser(out)))
    check_destination(farm, folder)
    exported = write_export(farm, gather(farm, name, setup=setup, fix=fix), folder, language, with_report=with_report)
    return Answer(exported, partial(show_exported, exported))


@command("shell", name="A folder of scenarios/, or a past run: its id, the start of one, or its folder.")
def shell(
    name: str,
    *,
    setup: str | None = None,
    runner: str | None = None,
    fix: str | None = None,
    pin: Sequence[str] = (),
    env: Sequence[str] = (),
    image: str | None = None,
    patch: str | None = None,
    hardware: str | None = None,
    as_of: str | None = None,
) -> Answer:
    """Open a shell in the container of a setup or a past run. It exits with the shell's own code.

    Example: shell scenario-004 --pin httpx==0.27.2
    """
    from reprofarm.admin.shell import find_shell_target
    from reprofarm.scenario.changes import change_from_flags
    from reprofarm.views.shell import show_shell_banner, stand_in_label

    change = change_from_flags(pins=pin, env=env, image=image, patch=patch, hardware=hardware, as_of=as_of)
    visit = find_shell_target(open_farm(), name, setup=setup, runner=runner, fix=fix, change=change)
    output = sys.stderr if "--json" in sys.argv else sys.stdout  # which is then the JSON's alone
    job, code = visit.job, visit.runner.shell(visit.job, partial(show_shell_banner, visit), output.buffer)
    about = {"scenario": job.scenario, "setup": job.setup.name, "stand_in": stand_in_label(visit), "id": visit.run}
    where = {"runner": visit.runner.config.name, "image": job.environment.image, "exit_code": code}
    return Answer(about | where, lambda: None, code)


TASKS = (export, shell)
