"""What `capture` read, wrote and still needs."""

import textwrap

import msgspec

from reprofarm.admin.capture import Captured
from reprofarm.intake.duplicates import Match
from reprofarm.intake.writing import flow
from reprofarm.views.terminal import field, headline, say

_MOST_PACKAGES = 6


def show_capture(captured: Captured) -> None:
    if captured.scenario:
        headline("captured", f"{captured.scenario}, in {captured.path}")
    else:
        headline("preview", "nothing was written")
    _show_facts(captured)
    field("assumed", *captured.assumed)
    field("leads", *(f"{each.lead} (line {each.line}; source: {each.source})" for each in captured.findings))
    field("same as", *map(_told, captured.duplicates))
    field("related to", *map(_told, captured.related))
    field("stand-in", captured.stand_in)
    field("blocked by", *captured.blocked_by)
    if captured.reply:
        say(f"\nTo send to the reporter:\n\n{textwrap.indent(captured.reply, '  ')}")
    if not captured.scenario:
        say(f"\nscenario.yaml would be:\n\n{textwrap.indent(captured.draft, '  ').rstrip()}")
    else:
        first = "fill in what its scenario.yaml lists under `missing`, then " if captured.blocked_by else ""
        say(f"\nNext: {first}repro {captured.scenario}")


def _show_facts(captured: Captured) -> None:
    def placed(fact: str, value: object) -> str | None:
        source = captured.sources.get(fact)
        return f"{value}{f'  (line {source.line})' if source else ''}" if value else None

    facts = captured.facts
    field("failure", placed("failure", facts.failure and f"{facts.failure.kind}: {str(facts.failure)[:300]}"))
    field("vendor", placed("vendor", facts.vendor))
    field("card", placed("gpu", facts.gpu))
    field("driver", placed("driver", facts.driver))
    field("toolkit", placed("toolkit", facts.toolkit.version and f"{facts.toolkit.name} {facts.toolkit.version}"))
    field("image", placed("image", facts.image))
    packages = [placed(f"packages.{name}", f"{name} {version}") for name, version in facts.packages.items()]
    field("packages", *(packages if len(packages) <= _MOST_PACKAGES else [f"{len(packages)} are listed"]))
    field("model", placed("model", facts.model))
    field("command", placed("command", facts.command))
    field("env", *(placed(f"env.{name}", f"{name}={value}") for name, value in facts.env.items()))
    field("date", placed("date", facts.date))


def _told(match: Match) -> str:
    fixes = (f"\n  fix {name}: {flow(_brief(msgspec.to_builtins(fix)))}" for name, fix in match.fixes.items())
    return (
        f"{match.scenario} ({match.status}), {match.title}: {match.reason}{''.join(fixes) or '; it has no known fix'}"
    )


def _brief(change: dict[str, object]) -> dict[str, object]:
    return {key: "a diff" if key == "patch" else value for key, value in change.items()}
