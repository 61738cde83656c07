"""Which cells a matrix has, and where each may run. Builds and runs nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from reprofarm.errors import FarmFault
from reprofarm.hardware.devices import Machine
from reprofarm.hardware.drivers import driver_warnings
from reprofarm.hardware.selection import candidates, describe
from reprofarm.runners.base import Runner
from reprofarm.scenario.changes import apply_change
from reprofarm.scenario.pool import Stack
from reprofarm.scenario.schema import Change, Hardware, Scenario, Setup
from reprofarm.store.matrices import Cell, Outcome
from reprofarm.studies.placement import NoRunner, fitting_runners
from reprofarm.value import Value
from reprofarm.verdict.outcome import Verdict

CPU = "CPU"


class Place(NamedTuple):
    """One machine of the pool."""

    runner: str
    node: str | None = None

    def __str__(self) -> str:
        return f"{self.runner}/{self.node}" if self.node else self.runner


class Target(Value, frozen=True):
    """A model of device under one driver, and the machines that have it."""

    hardware: str
    driver: str | None = None
    is_stand_in: bool = False
    request: Hardware | None = None  # narrowed to that model
    places: tuple[Place, ...] = ()


class Planned(Value, frozen=True, kw_only=True):
    scenario: Scenario
    setup: Setup
    fix: str | None = None
    stack: str | None = None
    change: Change | None = None
    expected: Verdict
    target: Target = Target(CPU)
    why_unsupported: str | None = None  # why it cannot run
    is_cut_off: bool = False  # the obstacle is a runner that does not answer

    @property
    def as_run(self) -> Setup:
        return apply_change(self.setup, self.change) if self.change else self.setup

    @property
    def variant(self) -> str:
        change = f"fix:{self.fix}" if self.fix else f"stack:{self.stack}" if self.stack else "unchanged"
        return f"{self.scenario.name}/{self.setup.name}/{change}"

    @property
    def key(self) -> str:
        driver = f"@{self.target.driver}" if self.target.driver else ""
        return f"{self.variant}/{self.target.hardware}{driver}{'+stand-in' if self.target.is_stand_in else ''}"

    def ended(self, verdict: Verdict, outcome: Outcome, reason: str) -> Cell:
        return Cell(
            key=self.key,
            scenario=self.scenario.name,
            setup=self.setup.name,
            fix=self.fix,
            stack=self.stack,
            hardware=self.target.hardware,
            driver=self.target.driver,
            expected=self.expected,
            verdict=verdict,
            outcome=outcome,
            reason=reason,
            stand_in=self.setup.stand_in,
            ended=datetime.now(UTC),
        )


def variants(scenario: Scenario, stacks: Mapping[str, Stack], *, only_stacks: bool = False) -> Iterator[Planned]:
    """Each setup unchanged, with each fix, and under each stack that applies."""
    tags = {tag.casefold() for tag in scenario.tags}
    applying = {name: s for name, s in stacks.items() if not s.tags or tags & {tag.casefold() for tag in s.tags}}
    under_stack: Verdict = "clean" if scenario.status == "fixed" else "reproduced"
    for setup in scenario.setups:
        if not only_stacks:
            yield Planned(scenario=scenario, setup=setup, expected="reproduced")
            for name, fix in setup.fixes.items():
                yield Planned(scenario=scenario, setup=setup, fix=name, change=fix, expected="clean")
        for name, stack in applying.items():
            yield Planned(scenario=scenario, setup=setup, stack=name, change=stack.change, expected=under_stack)


class Planner:
    """Spreads variants over the hardware of the runners that answer."""

    def __init__(
        self,
        runners: Sequence[Runner],
        machines: Mapping[Place, Machine],
        silent: Mapping[str, str],
        earlier: Iterable[Cell],
    ) -> None:
        self._runners, self._machines, self._silent = runners, machines, silent
        self._stand_ins = {runner.config.name for runner in runners if runner.config.stand_in_root}
        self._targets = cache(self._find_targets)
        self._stranded: dict[tuple[str | None, ...], list[Cell]] = defaultdict(list)
        for cell in earlier:
            if cell.summary and cell.summary.runner in silent:
                self._stranded[cell.scenario, cell.setup, cell.fix, cell.stack].append(cell)

    def cells(self, variant: Planned) -> list[Planned]:
        """One for each target, or one that says why there is none."""
        setup = variant.as_run
        try:
            able = tuple(runner.config.name for runner in fitting_runners(setup, self._runners))
            cells = [replace(variant, target=target) for target in self._suited_targets(variant, setup.hardware, able)]
            return cells + self._cut_off(variant, cells)
        except FarmFault as fault:
            return [replace(self._blocked(variant, str(fault)), is_cut_off=True)]
        except NoRunner as lack:
            return self._cut_off(variant, []) or [self._blocked(variant, str(lack))]

    def _suited_targets(self, variant: Planned, request: Hardware | None, able: tuple[str, ...]) -> list[Target]:
        """Another driver than the setup's only warns, but a change that is a driver proves nothing without it."""
        if targets := self._targets(request, able, True):
            return targets
        if request and not (variant.change and variant.change.hardware and request.driver):
            targets = self._targets(request, able, False)
        if not targets:
            driver = f" under driver {request.driver}" if request and request.driver else ""
            raise NoRunner(f"no machine that is up has {describe(request) if request else 'room'}{driver}")
        return targets

    def _find_targets(self, request: Hardware | None, able: tuple[str, ...], same_driver: bool) -> list[Target]:
        places = [place for place in self._machines if place.runner in able]
        if request is None:
            return [Target(CPU, places=tuple(places))] if places else []
        found: dict[tuple[str, str | None], list[Place]] = defaultdict(list)
        for place in places:
            for kind in _kinds(self._machines[place], request, same_driver):
                found[kind].append(place)
        return [self._target(request, *kind, places) for kind, places in found.items()]

    def _target(self, request: Hardware, model: str, driver: str | None, places: list[Place]) -> Target:
        real = [place for place in places if place.runner not in self._stand_ins]
        narrowed = replace(request, model=request.model or model or None)
        return Target(model or "unknown device", driver, not real, narrowed, tuple(real or places))

    def _cut_off(self, variant: Planned, planned: Sequence[Planned]) -> list[Planned]:
        """A cell that last ran on a runner that is now silent must not quietly drop out of the matrix."""
        keys, lost = {cell.key for cell in planned}, []
        for cell in self._stranded.get((variant.scenario.name, variant.setup.name, variant.fix, variant.stack), ()):
            runner = cell.summary.runner if cell.summary else None
            if cell.key not in keys:
                target = Target(cell.hardware, cell.driver, cell.key.endswith("+stand-in"))
                why = f"the runner {runner} was set aside: {self._silent[str(runner)]}"
                lost.append(replace(variant, target=target, why_unsupported=why, is_cut_off=True))
        return lost

    def _blocked(self, variant: Planned, why: str) -> Planned:
        request = variant.as_run.hardware
        label = CPU if request is None else request.model or request.arch or request.vendor or "any device"
        if not self._runners:
            why = "no runner answers: " + "; ".join(f"{name}: {reason}" for name, reason in self._silent.items())
        return replace(variant, target=Target(label), why_unsupported=why, is_cut_off=not self._runners)


def _kinds(machine: Machine, request: Hardware, same_driver: bool) -> list[tuple[str, str | None]]:
    fitting = set(candidates(machine, request))
    cards = [card for card in machine.cards if fitting.intersection(card.devices)]
    suited = [card for card in cards if not (same_driver and driver_warnings(machine, request, card.devices, None))]
    first = [(card.devices[0], card.pci_id) for card in suited]
    return list(dict.fromkeys((d.model or pci_id or "", machine.drivers.get(d.vendor or "")) for d, pci_id in first))
