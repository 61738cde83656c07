"""Environments between a working list of packages and the failing one."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from packaging.requirements import Requirement
from packaging.version import Version

from reprofarm.environment.locks.vendor_builds import is_version
from reprofarm.files import digest
from reprofarm.scenario.pins import canonical_name, pin_name
from reprofarm.scenario.schema import Change
from reprofarm.studies.bisect.release_axis import with_extras
from reprofarm.studies.minimize.reduction import Mix
from reprofarm.studies.search.counts import Count
from reprofarm.studies.search.session import SearchSession, Variant
from reprofarm.value import Value

_NAMED_IN_A_LABEL = 3
_EXACT_PIN = re.compile(r"([\w.-]+)(?:\[[^\]]*\])?==")


class Difference(Value, frozen=True):
    """A package's version on each side. None: it is not there."""

    working: str | None
    failing: str | None


def differences_to_try(
    working: Mapping[str, str], failing: Mapping[str, str], pins: Sequence[str]
) -> list[dict[str, Difference]]:
    """Ever wider sets. Versions come first, as a list may be partial, and holds much that the scenario never loads."""
    pinned = [name for name in map(pin_name, pins) if name in failing]
    shared = [name for name in dict.fromkeys([*pinned, *sorted(failing)]) if name in working]
    changed = {
        name: Difference(working[name], failing[name]) for name in shared if not _same(working[name], failing[name])
    }
    added = {name: Difference(None, failing[name]) for name in pinned if name not in working}
    lacking = {name: Difference(version, None) for name, version in working.items() if name not in failing}
    stages = [changed, changed | lacking, changed | added, changed | added | lacking]
    return [stage for index, stage in enumerate(stages) if stage and stage not in stages[:index]]


def _same(one: str, other: str) -> bool:
    return Version(one) == Version(other) if is_version(one) and is_version(other) else one == other


class Mixes:
    """Pins every difference to one side. Those that the resolver names in a conflict follow to the failing side."""

    def __init__(self, laboratory: SearchSession, differences: Mapping[str, Difference]) -> None:
        self._laboratory, self._differences, self.width = laboratory, differences, laboratory.width
        self._followers: dict[Mix, Mix] = {}
        self.variant = cache(self._variant)

    @property
    def spent(self) -> int:
        return self._laboratory.spent

    def installed(self, mix: Mix) -> Mix:
        # What does not install even in the working list's own company never will.
        grown = mix | self._followers.get(mix, Mix()) | self._followers.get(Mix(), Mix())
        return mix if grown == mix else self.installed(grown)

    def count(self, mix: Mix) -> Count:
        count = self._laboratory.count(self.variant(self.installed(mix)).label)
        return Count() if count.blocked and self._named_by_conflict(self.installed(mix)) else count

    def observe(self, mixes: Sequence[Mix]) -> None:
        """A mix that met a conflict grows, and so counts as untried again."""
        tried = [self.installed(mix) for mix in mixes]
        self._laboratory.observe([self.variant(mix) for mix in tried])
        self._followers |= {mix: named for mix in tried if (named := self._named_by_conflict(mix))}
        if Mix() in mixes:
            self._followers[Mix()] = self.installed(Mix())

    def pin(self, name: str, version: str) -> str:
        return f"{with_extras(name, self._laboratory.site.setup.pins)}=={version}"

    def _named_by_conflict(self, mix: Mix) -> Mix:
        step = self._laboratory.step(self.variant(mix))
        named = map(canonical_name, _EXACT_PIN.findall(step.reason) if step.verdict == "blocked" else ())
        return Mix(name for name in named if name in self._differences) - mix

    def _variant(self, mix: Mix) -> Variant:
        if len(mix) == len(self._differences):
            return Variant("the failing packages", None)
        pins = tuple(pin for name in self._differences if (pin := self._pin_in(mix, name)))
        named = ", ".join(sorted(mix)) if len(mix) <= _NAMED_IN_A_LABEL else f"{len(mix)} differences"
        # The digest tells apart mixes that read alike.
        return Variant(f"the working list{' + ' if mix else ''}{named} [{digest(pins)[:6]}]", Change(pins=pins))

    def _pin_in(self, mix: Mix, name: str) -> str | None:
        difference = self._differences[name]
        if name not in mix:
            # A change can only replace a pin, so one that never applies stands for none.
            return self.pin(name, difference.working) if difference.working else f"{name}; python_version < '0'"
        is_addressed = any(pin_name(pin) == name and Requirement(pin).url for pin in self._laboratory.site.setup.pins)
        return self.pin(name, difference.failing) if difference.failing and not is_addressed else None
