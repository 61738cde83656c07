"""How cells are fitted into a pool, on stand-in machines."""

import pytest
from msgspec.structs import replace

from reprofarm.hardware.discovery import discover
from reprofarm.scenario.schema import Hardware
from reprofarm.studies.matrix.capacity import Demand, Room
from reprofarm.studies.matrix.health import Health
from reprofarm.studies.matrix.plan import Place
from tests.stand_in import make_host

ONE, EIGHT, NONE = Demand(Hardware(), False), Demand(Hardware(count=8), False), Demand(None, False)
A, B = Place("rack", "a"), Place("rack", "b")


@pytest.fixture
def machine(tmp_path):
    return discover(make_host(tmp_path, *["MI300X"] * 8, nodes=False))


def fill(room, place, demand):
    claims = []
    while claim := room.offer(place, demand):
        room.take(claim)
        claims.append(claim)
    return claims


def test_one_machine_drains_for_a_run_of_eight_while_the_other_stays_busy(machine):
    room = Room({A: machine, B: machine}, {"rack": None}, None)
    on_a, on_b = fill(room, A, ONE), fill(room, B, ONE)
    assert len(on_a) == len(on_b) == 8
    for claim in (*on_a[:3], on_b[0]):
        room.give_back(claim)
    room.keep_for([A, B], EIGHT)
    assert (room.offer(A, ONE), room.offer(B, ONE).devices) == (None, on_b[0].devices)
    for claim in on_a[3:]:
        room.give_back(claim)
    room.forget_kept()
    assert len(room.offer(A, EIGHT).devices) == 8


@pytest.mark.parametrize(("slots", "jobs", "runs"), [(None, None, 8 + 6), (3, None, 3), (None, 10, 10), (20, None, 20)])
def test_slots_cap_a_runner_and_jobs_the_pool(machine, slots, jobs, runs):
    room = Room({A: machine, B: replace(machine, cards=(), cores=3)}, {"rack": slots}, jobs)
    assert room.in_order_of_choice([A, B], NONE) == [B, A]
    assert len(fill(room, B, NONE) + fill(room, A, NONE)) == runs


def test_a_run_that_must_be_alone_has_no_neighbour(machine):
    room = Room({A: machine}, {"rack": None}, None)
    assert len(fill(room, A, Demand(None, True))) == 1
    assert room.offer(A, ONE) is None


def test_one_scenarios_faults_set_no_machine_aside():
    health = Health()
    assert not any(health.note_fault(A, "poison", "boom") for _ in range(9))
    assert health.note_fault(A, "another", "boom")
    assert (bool(health.why_not(A)), health.why_not(B)) == (True, None)
