"""Tasks that set the farm up."""

import os
from functools import partial
from pathlib import Path

from reprofarm.cli.command import ANOTHER_ANSWER, HOPED_FOR, Answer, command
from reprofarm.errors import BadInput


@command("doctor", runner="Check only this runner, besides this machine.")
def doctor(*, runner: str | None = None) -> Answer:
    """Check the engine, permissions, devices, driver, disk and index, and say how to mend each fault.

    Example: doctor --runner local
    """
    from reprofarm.admin.doctor import diagnosis as study
    from reprofarm.views.doctor import show_diagnosis
    from reprofarm.views.live_progress import LiveProgress

    diagnosis = study.doctor(LiveProgress(), runner)
    return Answer(diagnosis, partial(show_diagnosis, diagnosis), HOPED_FOR if diagnosis.healthy else ANOTHER_ANSWER)


@command("init", folder="Where to make it. By default, the current folder.")
def init(folder: str = ".") -> Answer:
    """Make a workspace with the shipped scenarios. Nothing is overwritten.

    Example: init my-farm
    """
    from reprofarm.admin.init import make_workspace
    from reprofarm.views.terminal import field, say

    made = make_workspace(Path(os.path.abspath(os.path.expanduser(folder))))

    def show() -> None:
        say(f"The workspace is {made.path}")
        field("created", *made.created)
        field("kept", *made.kept)
        say("In it, try `reprofarm doctor` and `reprofarm repro scenario-004`.")

    return Answer(made, show)


@command("schema", kind="scenario (the default) or pool.")
def schema(kind: str = "scenario") -> Answer:
    """Print the JSON Schema of scenario or pool files, for an editor.

    Example: schema pool
    """
    from reprofarm.admin.init import schema_text
    from reprofarm.scenario.json_schema import pool_schema, scenario_schema

    if kind not in ("scenario", "pool"):
        raise BadInput("there is a schema for `scenario` and one for `pool`")
    content = pool_schema() if kind == "pool" else scenario_schema()
    return Answer(content, partial(print, schema_text(content).decode(), end=""))


@command("completion", shell="bash, zsh or fish. By default, that of $SHELL.")
def completion(shell: str | None = None) -> Answer:
    """Print a script that completes tasks, flags and scenario names in a shell.

    Example: completion bash
    """
    from reprofarm.cli.completion import script_for

    script = script_for(shell or Path(os.environ.get("SHELL") or "bash").name)
    return Answer({"script": script}, partial(print, script, end=""))


TASKS = (doctor, init, schema, completion)
