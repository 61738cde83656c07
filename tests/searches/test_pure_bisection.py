"""The search against made-up histories, with seeded chance."""

import math
import random
from collections import Counter

import pytest

from reprofarm.studies.search.boundary import MAX_SKIPS, paths_for, search
from reprofarm.studies.search.counts import STEADY_RUNS, PointCounts, confidence

BOTH = ("broke", "fixed")


class History:
    """A letter for each point, oldest first: X has the bug, . is healthy, b does not install, d fails differently."""

    def __init__(self, letters, *, jobs=1, rate=1.0, seed=0):
        self.letters = letters
        self.jobs = jobs
        self.rate = rate
        self.chance = random.Random(seed)
        self.counts = {}
        self.rounds = []

    @property
    def spent(self):
        return sum(map(len, self.rounds))

    def count(self, point):
        return self.counts.get(point, PointCounts())

    def observe(self, points):
        self.rounds.append(list(points))
        for point in points:
            letter = self.letters[point]
            was = self.count(point)
            seen = letter == "X" and self.chance.random() < self.rate
            clean = letter in "X." and not seen
            self.counts[point] = PointCounts(
                was.seen + seen, was.clean + clean, was.different + (letter == "d"), letter == "b"
            )

    def search(self, bad, good, **keywords):
        return search(self, paths_for(len(self.letters), bad, good, BOTH), **keywords)


def sides(result):
    return result.why_unproven or (result.path.direction, result.bad, result.good)


def test_any_boundary_is_found_in_either_direction_around_any_skips():
    chance = random.Random(1)
    for _ in range(400):
        size = chance.randint(2, 60)
        edge = chance.randint(1, size - 1)
        letters = ["X"] * edge + ["."] * (size - edge)
        for place in chance.sample(range(1, size - 1), min(size - 2, chance.choice([0, 1, 5, MAX_SKIPS - 1]))):
            letters[place] = chance.choice("bd")
        text = "".join(letters)
        bad, good, jobs = text.rindex("X"), text.index("."), chance.choice([1, 2, 3, 8])
        assert sides(History(text, jobs=jobs).search(0, size - 1)[0]) == ("fixed", bad, good), text
        mirrored = History(text[::-1], jobs=jobs).search(size - 1, 0)[0]
        assert sides(mirrored) == ("broke", size - 1 - bad, size - 1 - good), text


@pytest.mark.parametrize("edge", [1, 2, 77, 128, 199])
def test_a_steady_bug_costs_a_binary_search_and_two_more_pairs(edge):
    history = History("X" * edge + "." * (200 - edge))
    history.search(0, 199)
    assert history.rounds[0] == [0, 199]
    assert history.spent <= 2 + math.ceil(math.log2(199)) + 2 * (STEADY_RUNS - 1)
    assert history.count(edge - 1).seen == history.count(edge).clean == STEADY_RUNS


def test_more_jobs_mean_fewer_rounds():
    narrow, wide = (History("X" * 77 + "." * 123, jobs=jobs) for jobs in (1, 4))
    assert sides(narrow.search(0, 199)[0]) == sides(wide.search(0, 199)[0])
    assert len(wide.rounds) <= 6 < len(narrow.rounds)
    assert max(map(len, wide.rounds)) == 4


def test_an_outward_search_finds_a_true_boundary_of_any_window():
    chance = random.Random(2)
    for _ in range(300):
        before, window, after = chance.randint(0, 40), chance.choice([1, 1, 2, 9, 40]), chance.randint(1, 40)
        history = History("." * before + "X" * window + "." * after, jobs=chance.choice([1, 2, 4]))
        results = history.search(before + chance.randrange(window), None)
        true = {("broke", before, before - 1), ("fixed", before + window - 1, before + window)}
        assert results and set(map(sides, results)) <= true


def test_a_bug_of_one_release_gets_both_boundaries_from_its_neighbours_alone():
    history = History("." * 50 + "X" + "." * 50)
    assert list(map(sides, history.search(50, None))) == [("broke", 50, 49), ("fixed", 50, 51)]
    assert set(history.counts) == {49, 50, 51}


@pytest.mark.parametrize(
    ("letters", "bad", "good", "expected"),
    [
        ("XXXX", 0, 3, "bug-at-good-end"),
        ("..XX", 0, 3, "bug-at-good-end"),
        ("....", 0, 3, "bug-not-seen"),
        ("bdb.", 0, 3, "bug-not-seen"),
        ("XXbd", 0, 3, "nothing-clean"),
        ("XXXX", 1, None, "nothing-clean"),
        ("XdX.", 1, None, "bug-not-seen"),
        ("bdXX..bb", 0, 7, ("fixed", 3, 4)),  # skipped ends are replaced by their neighbours
        ("XXX.bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb", 0, None, ("fixed", 2, 3)),  # the doubling steps jump over it
        ("XbbbX.bbb.", 0, 9, ("fixed", 4, 5)),
        ("..XXX", None, None, ("broke", 2, 1)),
        ("XXX..", None, None, ("fixed", 2, 3)),
        ("....XX", None, 1, ("broke", 4, 3)),
    ],
)
def test_odd_histories(letters, bad, good, expected):
    result = History(letters).search(bad, good)[0]
    assert sides(result) == expected
    assert not result.is_flaky


def test_a_long_row_of_skips_gives_its_edges_without_trying_all_of_them():
    history = History("X" * 9 + "b" * 300 + "." * 9)
    assert sides(history.search(0, 317)[0]) == ("fixed", 8, 309)
    assert history.spent < 50


def test_a_bug_that_comes_and_goes_gets_one_of_its_true_boundaries():
    chance = random.Random(3)
    for _ in range(200):
        text = "X" + "".join(chance.choices("X.", k=20)) + "."
        result = History(text, jobs=chance.choice([1, 3])).search(0, 21)[0]
        assert text[result.bad : result.good + 1] == "X."


@pytest.mark.parametrize("rate", [0.25, 0.6, 0.9])
def test_a_flaky_bug_rarely_gets_a_wrong_boundary(rate):
    outcomes = Counter()
    for seed in range(400):
        edge = 1 + seed % 19
        history = History("X" * edge + "." * (20 - edge), jobs=1 + seed % 2, rate=rate, seed=seed)
        result = history.search(0, 19 if seed % 3 else None)[0]
        outcomes[result.why_unproven or (result.bad, result.good) == (edge - 1, edge)] += 1
    assert outcomes[False] <= 400 * (1 - confidence(is_flaky=False)), outcomes
    assert outcomes[True] >= 360, outcomes


def test_the_budget_ends_a_search_without_a_boundary():
    history = History("X" * 10 + "." * 10, rate=0.5, seed=1)
    result = history.search(0, 19, budget=20)[0]
    assert (result.why_unproven, result.confidence, history.spent) == ("out-of-runs", None, 20)
