"""What an answer on the terminal says about a scenario's assumptions."""

import pytest

from reprofarm.studies.run_counts import RunCounts, summarize
from reprofarm.views.runs import show_summary
from reprofarm.views.scenarios import show_scenario

SHORT = "The adapter has rank 8."
LONG = "The image is the vendor's PyTorch image with the reporter's build added; the report names no image."


@pytest.mark.parametrize(
    ("assumed", "rows"),
    [
        ((), []),
        ((SHORT,), [SHORT]),
        ((LONG,), ["1 thing that the report does not say; `show otter` lists it"]),
        ((SHORT, LONG), ["2 things that the report does not say; `show otter` lists them"]),
    ],
)
def test_a_run_gives_one_line_and_show_gives_every_assumption(workspace, archive, capsys, assumed, rows):
    workspace.scenario(name="otter", assumed=list(assumed), stand_in="A stub took the card's place.")
    show_summary(summarize(RunCounts(archive.run("otter", assumed=assumed)), archive.results))
    output = capsys.readouterr().out
    assert [line.split(maxsplit=1)[1] for line in output.splitlines() if line.startswith("  assumed")] == rows
    assert LONG not in output
    assert "setup reported" in output and "A stub took the card's place." in output

    show_scenario(archive.workspace.scenario("otter"))
    output = capsys.readouterr().out
    assert all(assumption in output for assumption in assumed)
