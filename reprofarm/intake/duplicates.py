"""Decides whether a report shows the bug of an existing scenario, or a related one."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import msgspec

from reprofarm.intake.cards import model_of
from reprofarm.intake.facts import ParsedReport
from reprofarm.intake.symptoms import DEGENERATE, UNSPECIFIED
from reprofarm.logs.failures import LoggedFailure, Scan
from reprofarm.logs.fingerprint import is_generic
from reprofarm.logs.matching import match_scan
from reprofarm.logs.patterns import SearchFailed
from reprofarm.scenario.schema import Bug, Change, Scenario
from reprofarm.value import Value
from reprofarm.vendors import same_model
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

Relation = Literal["same", "related"]


class KnownScenario(NamedTuple):
    """An existing scenario, with what identifies its bug."""

    scenario: Scenario
    fingerprints: frozenset[str] = frozenset()  # of its report's failure, and of its reproductions
    report: str | None = None  # the digest of the report that it was captured from


class ScenarioMatch(Value, frozen=True):
    """An existing scenario whose bug is the same as a report's, or is related to it."""

    scenario: str
    relation: Relation
    reason: str
    title: str
    status: str
    fixes: dict[str, Change]


class _Similarity(NamedTuple):
    relation: Relation
    reason: str


def find_matches(parsed: ParsedReport, digest: str, known_scenarios: Iterable[KnownScenario]) -> list[ScenarioMatch]:
    """Returns the scenarios whose bug is the same as the report's, or related. `digest` is that of its text."""
    matches = []
    for known in known_scenarios:
        similarity = _compare(parsed, digest, known)
        if not similarity:
            continue
        scenario = known.scenario
        fixes: dict[str, Change] = {}
        for setup in scenario.setups:
            fixes.update(setup.fixes)
        relation, reason = similarity
        matches.append(ScenarioMatch(scenario.name, relation, reason, scenario.title, scenario.status, fixes))
    return matches


def _compare(parsed: ParsedReport, digest: str, known: KnownScenario) -> _Similarity | None:
    if known.report == digest:
        return _Similarity("same", "it was captured from this very report")
    symptom = parsed.symptom
    if symptom is None or symptom.failure.type == UNSPECIFIED:
        return None
    error = symptom.log_error
    if error is None:
        return _compare_descriptions(parsed, known.scenario)
    is_distinctive = bool(error.frames) or not is_generic(error.kind, error.message)
    if is_distinctive and symptom.failure.fingerprint in known.fingerprints:
        return _Similarity("same", "the failure has the same fingerprint")

    first_related = None
    for setup in known.scenario.setups:
        similarity = _compare_with_conditions(parsed, error, setup.expect.bug)
        if similarity and similarity.relation == "same":
            return similarity
        first_related = first_related or similarity
    return first_related


def _compare_with_conditions(parsed: ParsedReport, error: LoggedFailure, bug: Bug) -> _Similarity | None:
    """Applies a scenario's `expect.bug` to the report's root cause alone.

    A wrapper or a harmless error that matches makes no duplicate.
    """
    if bug.reply or bug.metric:
        return None
    output = parsed.scan.output if bug.log or bug.regex else ""
    scanned = Scan([error], output)
    try:
        held = match_scan(msgspec.to_builtins(bug), scanned).held
    except SearchFailed:  # another scenario's regex must not keep a report from being captured
        logger.debug("the regex %r of a scenario could not be applied to the report", bug.regex, exc_info=True)
        return None
    if not held:
        return None

    # "size=1894" is in "size=18944", but is not the same message.
    ends_inside_a_number = bug.message and re.search(re.escape(bug.message) + r"(?<=\d)\d", error.message)
    if all(held.values()) and not ends_inside_a_number:
        has_text = bug.message or bug.log or bug.regex
        is_generic_text = (bug.message or bug.log) and is_generic(error.kind, error.message)
        if has_text and not is_generic_text:
            return _Similarity("same", "the report's failure meets the scenario's `expect.bug`")
        if has_text or bug.signal:
            return _Similarity(
                "related", "the error is the same, but a generic one, and no frames show the same origin"
            )
        return None  # the class of an exception alone shows no relation

    is_same_class = all(match_scan({"exception": bug.exception}, scanned).held.values())
    if bug.message and is_same_class and _without_values(bug.message) in _without_values(error.message):
        return _Similarity("related", "it is the same error with other values")
    return None


def _without_values(message: str) -> str:
    """Returns a message with `#` for each number and each value after `=`, and without white space."""
    masked = re.sub(r"(?<==)\S+|\d+(?:\.\d+)?", "#", message)
    return re.sub(r"\s+", "", masked)


def _compare_descriptions(parsed: ParsedReport, scenario: Scenario) -> _Similarity | None:
    """Compares the symptom, the model and the card, which are all that a report without a logged error gives."""
    failure = parsed.facts.failure
    if failure is None:
        return None
    setup = scenario.setups[0]
    bug = setup.expect.bug
    is_same_symptom = (bug.reply and failure.type == DEGENERATE) or (bug.hang and failure.kind == "hang")
    if not is_same_symptom:
        return None

    family = re.match(r"[a-z]+-?[a-z]?\d[\d.]*", (parsed.facts.model or "").lower())  # "qwen2.5", "kimi-k2"
    described = " ".join([scenario.title, setup.launch, *setup.assets.values()]).lower()
    is_same_model = bool(family and re.search(re.escape(family[0]) + r"(?![\d.])", described))
    card = model_of(parsed.facts.gpu or "")
    is_same_card = bool(card and setup.hardware and same_model(card, setup.hardware.model or ""))
    if is_same_model and is_same_card and bug.reply:
        return _Similarity("same", "it is the same symptom, with the same model on the same card")
    if is_same_model:
        return _Similarity("related", "it is the same symptom, with the same model")
    if is_same_card:
        return _Similarity("related", "it is the same symptom, with the same card")
    return None
