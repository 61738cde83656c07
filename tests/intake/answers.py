"""Compares the facts read from a report with its right answer."""

from reprofarm.intake.facts import ParsedReport
from reprofarm.intake.report import read_report


def read(text):
    return ParsedReport(read_report(text))


def comparisons(facts, answer):
    """Returns field -> (whether it is right, what was read), for each field that the answer gives."""
    failure = facts.failure
    toolkit = facts.toolkit
    command = facts.command or ""
    kind, type, message = (failure.kind, failure.type, failure.message) if failure else (None, "", "")
    checks = {
        "language": (lambda want: facts.language == want, facts.language),
        "vendor": (lambda want: facts.vendor == want, facts.vendor),
        "gpu": (lambda want: want in (facts.gpu or "") if want else facts.gpu is None, facts.gpu),
        "toolkit": (lambda want: toolkit.name == want["name"] and _starts(toolkit.version, want["version"]), toolkit),
        "image": (lambda want: facts.image == want, facts.image),
        "packages": (lambda want: facts.packages == want, facts.packages),
        "command": (lambda want: facts.command == want, facts.command),
        "command_contains": (lambda want: all(part in command for part in want) if want else not command, command),
        "env": (lambda want: facts.env == want, facts.env),
        "driver": (lambda want: facts.driver == want, facts.driver),
        "date": (lambda want: facts.date == want, facts.date),
        "kind": (lambda want: kind == want, kind),
        "error_type": (lambda want: want is None or type.endswith(want), type),
        "error_contains": (lambda want: want is None or want in message, message),
    }
    return {name: (checks[name][0](want), checks[name][1]) for name, want in answer.items()}


def mistakes(text, answer):
    return {name: got for name, (is_right, got) in comparisons(read(text).facts, answer).items() if not is_right}


def _starts(version, prefix):
    return version is None if prefix is None else (version or "").startswith(prefix)
