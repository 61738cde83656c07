"""Seeded simulation of `verify`'s stopping rule. `python -m tests.verdict.verify_simulation` prints the docs' table."""

import random
from statistics import mean

from reprofarm.verdict.sequential import DEFAULT_BUDGET, decide

RATES = (0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.0)
ATTEMPTS = 10_000


def attempt(chance, rate_before, rate_after, budget):
    before = after = runs = 0
    while True:
        before += chance.random() < rate_before
        after += chance.random() < rate_after
        runs += 2
        if decision := decide(before, after, 0, budget - runs):
            return decision, runs


def simulate(rate_before, rate_after, budget=DEFAULT_BUDGET):
    """Returns the share of attempts that say `fixed`, and the mean and the most runs."""
    chance = random.Random(1)
    decisions, runs = zip(*(attempt(chance, rate_before, rate_after, budget) for _ in range(ATTEMPTS)), strict=True)
    return decisions.count("fixed") / ATTEMPTS, mean(runs), max(runs)


if __name__ == "__main__":
    for rate in RATES:
        useless = simulate(rate, rate)
        true = simulate(rate, 0)
        print(f"| {rate:.0%} | {useless[0]:.1%} | {useless[1]:.1f} | {true[0]:.1%} | {true[1]:.1f} |")
