import math

import pytest
from msgspec.structs import replace

from reprofarm.verdict.replies.reference import compare
from reprofarm.verdict.replies.reply import Reply

OPENING = {"It is": -0.01}
SURE = {" red": -0.05, " blue": -4.0}
TIED = {" red": -0.65, " blue": -0.75}
SENTENCE = "The ferry leaves at dawn and crosses the strait in about two hours."


def greedy(*steps: dict[str, float], finish_reason: str = "stop") -> Reply:
    tokens = tuple(max(step, key=step.__getitem__) for step in steps)
    return Reply("".join(tokens), None, finish_reason, tokens, steps)


@pytest.mark.parametrize(
    ("reference", "actual"),
    [
        (greedy(OPENING, SURE), greedy(OPENING, {" red": -0.1, " blue": -5.5})),
        (greedy(OPENING, TIED, {" wine": 0}), greedy(OPENING, {" red": -0.75, " blue": -0.65}, {" sky": 0})),
        (greedy(OPENING, SURE), greedy(OPENING, finish_reason="length")),
        (greedy(OPENING, {" red": -0.65, "</s>": -0.75}), greedy(OPENING)),
        (greedy(OPENING, SURE), Reply("It is red")),
    ],
)
def test_noise_is_no_divergence(reference: Reply, actual: Reply) -> None:
    assert compare(reference, actual) is None


@pytest.mark.parametrize(
    ("actual", "reason"),
    [
        (greedy(OPENING, {" blue": -0.1, " red": -3.0}), "' blue' came where the reference has ' red'"),
        (greedy(OPENING, {" green": -0.1}), "' green' came"),
        (greedy(OPENING, {" red": -0.9, " blue": -1.0}), "' blue' rose by 3.00"),
        (greedy(OPENING, {" red": math.nan}), "not a number"),
        (greedy(OPENING), "ends before the reference"),
    ],
)
def test_a_real_change_is_found_at_its_position(actual: Reply, reason: str) -> None:
    found = compare(greedy(OPENING, SURE), actual)
    assert found is not None
    assert (found.position, found.start) == (1, len("It is"))
    assert reason in found.reason


def test_the_tolerance_decides() -> None:
    reference, actual = greedy(TIED), greedy({" red": -0.75, " blue": -0.65})
    assert [compare(reference, actual, tolerance) is None for tolerance in (0, 0.05, 0.2)] == [False, False, True]


def test_the_same_tokens_must_spell_the_same_text() -> None:
    reference = greedy(OPENING, SURE)
    assert compare(reference, replace(reference, text="Itisred")) is not None


@pytest.mark.parametrize(
    ("expected", "text", "start"),
    [
        (SENTENCE, f" {SENTENCE}\n", None),
        (SENTENCE, "The ferry leaves at dawn and takes about two hours to cross the strait.", None),
        (SENTENCE, "Bananas ripen faster in a paper bag than on the shelf.", 0),
        (SENTENCE, "", 0),
        ("The capital of France is Paris.", " The capital of France is Lyon.", 26),
        (f"The product is exactly 391. {SENTENCE}", f"The product is exactly 401. {SENTENCE}", 23),
    ],
)
def test_texts_without_log_probabilities(expected: str, text: str, start: int | None) -> None:
    found = compare(Reply(expected), Reply(text))
    assert (found and found.start) == start


def test_no_tolerance_demands_the_same_text() -> None:
    assert compare(Reply(SENTENCE), Reply(SENTENCE.replace("crosses", "sails")), 0) is not None
