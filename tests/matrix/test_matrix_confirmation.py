"""Years of nightly matrices over a flaky bug, by seeded simulation of the runs' verdicts."""

import random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from reprofarm.studies.matrix.confirmation import Confirmation
from reprofarm.studies.matrix.plan import PlannedCell

NAMED = SimpleNamespace(name="simulated", stand_in=None)
PLANNED = PlannedCell(scenario=NAMED, setup=NAMED, expected="reproduced")


def flaky_trial(rate, chance):
    """Returns a stand-in for a Trial whose runs show the bug at this rate."""

    def run(title=""):
        return SimpleNamespace(verdict="reproduced" if chance.random() < rate else "clean")

    return SimpleNamespace(run=run, change=None)


def nights(rates, seed):
    """Yields for each night whether a change was announced, and how many runs it took."""
    chance = random.Random(seed)
    cell = None
    for rate in rates:
        confirmation = Confirmation(PLANNED, cell, 60, lambda: False)
        result = confirmation.run(flaky_trial(rate, chance), "")
        verdict = result.counts.representative.verdict
        cell = PLANNED.to_cell(verdict, "as-expected" if result.is_settled else "unsettled", "")
        cell = replace(cell, previous=confirmation.previous_verdict, history=confirmation.history_after(result, ""))
        yield result.is_settled and confirmation.previous_verdict not in (None, verdict), result.counts.runs


@pytest.mark.parametrize("rate", [0.05, 0.1, 0.3, 0.5, 0.9])
def test_a_flaky_bug_is_wrongly_announced_on_under_one_night_in_a_hundred(rate):
    announced = [changed for seed in range(20) for changed, _ in nights([rate] * 200, seed)]
    print(f"rate {rate}: {sum(announced) / len(announced):.2%} of nights")
    assert sum(announced) / len(announced) < 0.01


@pytest.mark.parametrize(("history", "runs"), [(1, 30), (5, 8), (30, 5)])
def test_a_steady_bug_that_goes_is_announced_that_night_and_only_then(history, runs):
    assert list(nights([1] * history + [0, 0], 0))[history:] == [(True, runs), (False, 1)]


def test_a_rare_bug_that_goes_is_announced_once_the_nights_add_up():
    after = [changed for changed, _ in nights([0.05] * 50 + [0] * 40, 1)][50:]
    assert after.count(True) == 1
