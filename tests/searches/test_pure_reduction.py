"""Narrowing differences against made-up environments, with seeded chance."""

import random

import pytest

from reprofarm.studies.minimize.reduction import reduce
from reprofarm.studies.minimize.study import PackageDifference, differences_to_try
from reprofarm.studies.search.counts import PointCounts

NAMES = [f"p{number}" for number in range(30)]


class FakeMixes:
    """The bug needs all of `cause`. `requires` maps a package to one it needs. `pair` runs only together."""

    jobs = 1

    def __init__(self, cause, *, requires=None, pair=(), rate=1.0, seed=0):
        self.cause = set(cause)
        self.requires = requires or {}
        self.pair = set(pair)
        self.rate = rate
        self.chance = random.Random(seed)
        self.counts = {}
        self.spent = 0

    def installed(self, mix):
        return mix | {self.requires[name] for name in mix if name in self.requires}

    def count(self, mix):
        return self.counts.get(self.installed(mix), PointCounts())

    def observe(self, mixes):
        for mix in map(self.installed, mixes):
            was = self.count(mix)
            differs = len(self.pair & mix) == 1
            seen = not differs and self.cause <= mix and self.chance.random() < self.rate
            clean = not seen and not differs
            self.counts[mix] = PointCounts(was.seen + seen, was.clean + clean, was.different + differs)
            self.spent += 1


@pytest.mark.parametrize("size", [1, 2, 3])
def test_exactly_the_packages_that_must_change_together_are_found(size):
    chance = random.Random(size)
    for _ in range(60):
        oracle = FakeMixes(chance.sample(NAMES, size))
        assert reduce(oracle, NAMES, 300).culprits == oracle.cause
        assert oracle.spent <= 16 * size


def test_a_package_that_only_requires_the_culprit_is_not_named():
    assert reduce(FakeMixes(["p20"], requires={"p3": "p20"}), NAMES, 300).culprits == {"p20"}


def test_a_package_that_the_culprit_cannot_install_without_is_named_too():
    assert reduce(FakeMixes(["p3"], requires={"p3": "p20"}), NAMES, 300).culprits == {"p3", "p20"}


def test_mixes_that_fail_differently_do_not_hide_the_culprit():
    chance = random.Random(4)
    for _ in range(40):
        culprit, *pair = chance.sample(NAMES[:12], 3)
        assert reduce(FakeMixes([culprit], pair=pair), NAMES[:12], 300).culprits == {culprit}, (culprit, pair)


def test_a_flaky_bug_rarely_gets_a_wrong_culprit():
    found = [reduce(FakeMixes(["p4", "p9"], rate=0.6, seed=seed), NAMES[:12], 600) for seed in range(100)]
    assert sum(reduction.culprits == {"p4", "p9"} for reduction in found) >= 95


def test_a_bug_that_no_difference_brings_has_no_culprits():
    assert reduce(FakeMixes([]), NAMES, 300)[:2] == (frozenset(), "bug-at-good-end")


def test_versions_are_tried_before_packages_that_one_side_lacks():
    working = {"anyio": "3.7", "httpx": "0.27.0", "idna": "3.10.0", "uvloop": "0.19"}
    failing = {"anyio": "4.0", "httpx": "0.28.1", "idna": "3.10", "h2": "4.1", "hpack": "4.0"}
    stages = differences_to_try(working, failing, ["httpx==0.28.1", "h2"])
    assert [list(stage) for stage in stages] == [
        ["httpx", "anyio"],
        ["httpx", "anyio", "uvloop"],
        ["httpx", "anyio", "h2"],
        ["httpx", "anyio", "h2", "uvloop"],
    ]
    assert (stages[3]["h2"], stages[3]["uvloop"]) == (PackageDifference(None, "4.1"), PackageDifference("0.19", None))
