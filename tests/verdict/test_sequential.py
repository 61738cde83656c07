"""The stopping rule of `verify`, held to the figures that the README and the docs give."""

import pytest

from reprofarm.verdict.sequential import DEFAULT_BUDGET, REPRODUCTIONS_NEEDED, confidence, decide
from tests.verdict.verify_simulation import RATES, simulate


@pytest.mark.parametrize("budget", [DEFAULT_BUDGET, 2000])
@pytest.mark.parametrize("rate", RATES)
def test_a_change_that_does_nothing_is_seldom_called_fixed(rate, budget):
    assert simulate(rate, rate, budget)[0] <= 0.031


def exact_chance_of_fixed(rate_before, rate_after, budget):
    """Follows every sequence of runs. One reproduction with the change ends a sequence as `not-fixed`."""
    fixed = 0
    undecided = {0: 1.0}  # reproductions without the change -> the chance of being there
    for runs_left in range(budget - 2, -1, -2):
        following = {}
        for seen, chance in undecided.items():
            for count, step in ((seen, 1 - rate_before), (seen + 1, rate_before)):
                assert decide(count, 1, 0, runs_left) == "not-fixed"
                decision = decide(count, 0, 0, runs_left)
                if decision == "fixed":
                    fixed += chance * step * (1 - rate_after)
                elif decision is None:
                    following[count] = following.get(count, 0) + chance * step * (1 - rate_after)
        undecided = following
    return fixed


@pytest.mark.parametrize("rate", [0.001, 0.01, *RATES])
def test_the_bound_of_1_in_32_holds_for_any_rate_and_a_huge_budget(rate):
    assert exact_chance_of_fixed(rate, rate, 20_000) <= 1 / 32


def test_fixed_has_a_confidence_of_31_in_32():
    assert confidence(REPRODUCTIONS_NEEDED) == 31 / 32


def test_a_true_fix_of_a_30_percent_bug_is_proven_within_the_budget():
    share, _, most_runs = simulate(0.3, 0)
    assert share >= 0.97
    assert exact_chance_of_fixed(0.3, 0, DEFAULT_BUDGET) == pytest.approx(0.97, abs=0.0005)
    assert most_runs <= DEFAULT_BUDGET


def test_a_bug_that_always_appears_takes_ten_runs():
    assert simulate(1, 0) == (1, 10, 10)


@pytest.mark.parametrize(
    ("counts", "decision"),
    [
        ((1, 0, 0, 58), None),
        ((5, 1, 0, 50), "not-fixed"),
        ((5, 0, 1, 50), "different"),
        ((0, 0, 3, 50), None),
        ((0, 0, 3, 0), "unproven"),
        ((3, 0, 0, 2), "unproven"),
    ],
)
def test_decisions(counts, decision):
    assert decide(*counts) == decision
