"""Narrowing differences against made-up environments, with seeded chance."""

import random

import pytest

from reprofarm.studies.minimize.mixes import Difference, differences_to_try
from reprofarm.studies.minimize.reduction import reduce
from reprofarm.studies.search.counts import Count

NAMES = [f"p{number}" for number in range(30)]


class World:
    """The bug needs all of `cause`. A package of `drags` installs only with its value; `pair` runs only together."""

    width = 1

    def __init__(self, cause, *, drags=None, pair=(), rate=1.0, seed=0):
        self.cause, self.drags, self.pair = set(cause), drags or {}, set(pair)
        self.rate, self.chance, self.counts, self.spent = rate, random.Random(seed), {}, 0

    def installed(self, mix):
        return mix | {self.drags[name] for name in mix if name in self.drags}

    def count(self, mix):
        return self.counts.get(self.installed(mix), Count())

    def observe(self, mixes):
        for mix in map(self.installed, mixes):
            was, differs = self.count(mix), len(self.pair & mix) == 1
            seen = not differs and self.cause <= mix and self.chance.random() < self.rate
            self.counts[mix] = Count(was.seen + seen, was.clean + (not seen and not differs), was.different + differs)
            self.spent += 1


@pytest.mark.parametrize("size", [1, 2, 3])
def test_exactly_the_packages_that_must_change_together_are_found(size):
    chance = random.Random(size)
    for _ in range(60):
        world = World(chance.sample(NAMES, size))
        assert reduce(world, NAMES, 300).culprits == world.cause
        assert world.spent <= 16 * size


def test_a_package_that_only_drags_the_culprit_along_is_cleared():
    assert reduce(World(["p20"], drags={"p3": "p20"}), NAMES, 300).culprits == {"p20"}


def test_a_package_that_the_culprit_cannot_install_without_is_named_too():
    assert reduce(World(["p3"], drags={"p3": "p20"}), NAMES, 300).culprits == {"p3", "p20"}


def test_mixes_that_fail_differently_do_not_hide_the_culprit():
    chance = random.Random(4)
    for _ in range(40):
        culprit, *pair = chance.sample(NAMES[:12], 3)
        assert reduce(World([culprit], pair=pair), NAMES[:12], 300).culprits == {culprit}, (culprit, pair)


def test_a_flaky_bug_rarely_blames_the_innocent():
    found = [reduce(World(["p4", "p9"], rate=0.6, seed=seed), NAMES[:12], 600) for seed in range(100)]
    assert sum(each.culprits == {"p4", "p9"} for each in found) >= 95


def test_a_bug_that_no_difference_brings_has_no_culprits():
    assert reduce(World([]), NAMES, 300)[:2] == (frozenset(), "bug-at-good-end")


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
    assert (stages[3]["h2"], stages[3]["uvloop"]) == (Difference(None, "4.1"), Difference("0.19", None))
