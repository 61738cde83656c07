"""How cells are fitted into a pool, on stand-in machines."""

import pytest
from msgspec.structs import replace

from reprofarm.hardware.discovery import discover
from reprofarm.scenario.schema import Hardware
from reprofarm.studies.matrix.capacity import Capacity, MachineHealth, ResourceRequest
from reprofarm.studies.matrix.plan import MachineId
from tests.stand_in import make_host

ONE = ResourceRequest(Hardware(), alone=False)
EIGHT = ResourceRequest(Hardware(count=8), alone=False)
NONE = ResourceRequest(None, alone=False)
A = MachineId("rack", "a")
B = MachineId("rack", "b")


@pytest.fixture
def machine(tmp_path):
    return discover(make_host(tmp_path, *["MI300X"] * 8, nodes=False))


def fill(capacity, machine_id, request):
    reservations = []
    while reservation := capacity.available(machine_id, request):
        capacity.reserve(reservation)
        reservations.append(reservation)
    return reservations


def test_one_machine_drains_for_a_run_of_eight_while_the_other_stays_busy(machine):
    capacity = Capacity({A: machine, B: machine}, {"rack": None}, None)
    on_a = fill(capacity, A, ONE)
    on_b = fill(capacity, B, ONE)
    assert len(on_a) == len(on_b) == 8
    for reservation in (*on_a[:3], on_b[0]):
        capacity.release(reservation)
    capacity.hold_for([A, B], EIGHT)
    assert (capacity.available(A, ONE), capacity.available(B, ONE).devices) == (None, on_b[0].devices)
    for reservation in on_a[3:]:
        capacity.release(reservation)
    capacity.clear_holds()
    assert len(capacity.available(A, EIGHT).devices) == 8


@pytest.mark.parametrize(("slots", "jobs", "runs"), [(None, None, 8 + 6), (3, None, 3), (None, 10, 10), (20, None, 20)])
def test_slots_cap_a_runner_and_jobs_the_pool(machine, slots, jobs, runs):
    capacity = Capacity({A: machine, B: replace(machine, cards=(), cores=3)}, {"rack": slots}, jobs)
    assert capacity.by_preference([A, B], NONE) == [B, A]
    assert len(fill(capacity, B, NONE) + fill(capacity, A, NONE)) == runs


def test_a_run_that_must_be_alone_has_no_neighbour(machine):
    capacity = Capacity({A: machine}, {"rack": None}, None)
    assert len(fill(capacity, A, ResourceRequest(None, alone=True))) == 1
    assert capacity.available(A, ONE) is None


def test_one_scenarios_faults_set_no_machine_aside():
    health = MachineHealth()
    assert not any(health.record_fault(A, "poison", "boom") for _ in range(9))
    assert health.record_fault(A, "another", "boom")
    assert (bool(health.why_set_aside(A)), health.why_set_aside(B)) == (True, None)
