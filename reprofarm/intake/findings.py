"""Applies the rules to a report. What they find are leads, not causes."""

import re
from collections.abc import Callable
from typing import NamedTuple

from reprofarm.hardware.devices import Device, Machine
from reprofarm.hardware.drivers import driver_warnings
from reprofarm.intake.architectures import arch_of
from reprofarm.intake.cards import model_of
from reprofarm.intake.facts import Reading
from reprofarm.intake.rules import RULES, Rule
from reprofarm.intake.toolkits import TITLES, built_for
from reprofarm.value import Value

_MOST_NAMED = 4


class Lead(Value, frozen=True):
    rule: str
    lead: str
    line: int | None
    source: str


class Sign(NamedTuple):
    found: str
    line: int | None


def find_leads(reading: Reading) -> list[Lead]:
    applying = (rule for rule in RULES if reading.facts.vendor in rule.vendors)
    signs = ((rule, _sign(rule, reading)) for rule in applying)
    return [Lead(rule.name, rule.lead.format(found=sign.found), sign.line, rule.source) for rule, sign in signs if sign]


def _sign(rule: Rule, reading: Reading) -> Sign | None:
    signs = []
    if rule.text:
        signs.append(_in_text(rule.text, reading))
    if rule.package:
        signs.append(_in_packages(rule.package, reading))
    if rule.container_lacks:
        signs.append(_not_in_container(rule.container_lacks, reading))
    if rule.check:
        signs.append(CHECKS[rule.check](reading))
    return signs[0] if all(signs) else None


def _in_text(pattern: str, reading: Reading) -> Sign | None:
    """The failure's own words come first. They may also lie in the part of a huge log that the page leaves out."""
    if reading.symptom and (found := re.search(pattern, reading.symptom.failure.message)):
        return Sign(found[0], reading.symptom.line)
    hit = reading.page.first(pattern)
    return Sign(hit.match[0], hit.line.number) if hit else None


def _in_packages(pattern: str, reading: Reading) -> Sign | None:
    matching = {
        name: claim for name, claim in reading.packages.items() if re.fullmatch(pattern, f"{name}=={claim.value}")
    }
    names = [f"{name} {claim.value}" for name, claim in matching.items()]
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return Sign(", ".join(names[:_MOST_NAMED]) + more, next(iter(matching.values())).line.number) if names else None


def _not_in_container(pattern: str, reading: Reading) -> Sign | None:
    container = reading.container
    if container is None or re.search(pattern, container.settings) or "..." in container.settings:
        return None
    return Sign("", next(each.line.number for each in reading.commands if each.container is container))


def _another_toolkit(reading: Reading) -> Sign | None:
    name, installed = reading.facts.toolkit.name or "", reading.facts.toolkit.version
    for package, claim in reading.packages.items():
        for toolkit in ("rocm", "dtk"):
            built = built_for(claim.value, toolkit)
            if built and (toolkit != name or (installed and built.split(".")[:2] != installed.split(".")[:2])):
                has = f"{TITLES.get(name, 'another toolkit')} {installed or ''}".strip()
                found = f"{package} {claim.value} was built for {TITLES[toolkit]} {built}, and the machine has {has}"
                return Sign(found, claim.line.number)
    return None


def _another_target(reading: Reading) -> Sign | None:
    arch = reading.facts.arch or arch_of(model_of(reading.facts.gpu or ""))
    hits = list(reading.page.find(r"(?:GPU_TARGETS|PYTORCH_ROCM_ARCH|GPU_ARCHS)=['\"]?(gfx[\w;,-]{1,300})"))
    if not arch or not hits or any(arch in hit.match[1] or "generic" in hit.match[1] for hit in hits):
        return None
    return Sign(f"The build targets {hits[0].match[1]}, and the card is {arch}", hits[0].line.number)


def _unsuited_driver(reading: Reading) -> Sign | None:
    facts = reading.facts
    if not (reading.driver and facts.vendor and facts.toolkit.name and facts.toolkit.version):
        return None
    machine, card = (
        Machine(drivers={facts.vendor: reading.driver.value}),
        Device(facts.vendor, None, None, None, "", None),
    )
    warnings = driver_warnings(machine, None, [card], (facts.toolkit.name, facts.toolkit.version))
    return Sign(warnings[0].replace("this machine", "the reporter"), reading.driver.line.number) if warnings else None


CHECKS: dict[str, Callable[[Reading], Sign | None]] = {
    "toolkit": _another_toolkit,
    "targets": _another_target,
    "driver": _unsuited_driver,
}
