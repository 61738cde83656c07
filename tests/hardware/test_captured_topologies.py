"""Topologies published by others. They are kept outside the repository, so these tests skip without them.

test_discovery.py and test_selection.py test the same behaviours on made-up topologies.
"""

from pathlib import Path

import pytest

from reprofarm.hardware.discovery import TOPOLOGY, discover
from reprofarm.hardware.selection import choose
from reprofarm.scenario.schema import Hardware

TREES = Path(__file__).resolve().parents[3] / "shared/hardware"
pytestmark = pytest.mark.skipif(not TREES.is_dir(), reason="the captured topologies are not beside the repository")


@pytest.fixture
def captured(tmp_path):
    def load(name):
        (tmp_path / TOPOLOGY).parent.mkdir(parents=True)
        (tmp_path / TOPOLOGY).symlink_to(TREES / name)
        return discover(tmp_path)

    return load


MI308X_MINORS = [128 + 8 * card + part for card in range(8) for part in range(4)]
EXPECTED = {
    "mi308x-8gpu-cpx": (("amd", "MI308X", "gfx942"), [4] * 8, 206141652992, MI308X_MINORS),
    "mi300x-cpx-63nodes": (("amd", "MI300X", "gfx942"), [8] * 7 + [7], None, range(128, 191)),
    "mi210-8gpu": (("amd", "MI210", "gfx90a"), [1] * 8, None, range(128, 136)),
    "mi25-old-kernel": (("amd", "MI25", None), [1, 1], 17163091968, [128, 129]),
    "z100l-8dcu-synthetic": (("hygon", "Z100L", "gfx906"), [1] * 8, None, range(128, 136)),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_tree(captured, name):
    kind, partitions, card_vram, minors = EXPECTED[name]
    machine = captured(name)
    assert {(device.vendor, device.model, device.arch) for device in machine.devices} == {kind}
    assert [len(card.devices) for card in machine.cards] == partitions
    assert {card.vram_bytes for card in machine.cards} == {card_vram}
    assert [device.render for device in machine.devices] == [f"/dev/dri/renderD{minor}" for minor in minors]
    assert machine.notes == ()


def test_addresses_in_two_domains(captured):
    buses = ["0000:0a", "0000:80", "0000:a4", "0000:c8", "0001:0b", "0001:81", "0001:a5", "0001:c9"]
    cards = captured("mi308x-8gpu-cpx").cards
    assert [{device.card for device in card.devices} for card in cards] == [{f"{bus}:00.0"} for bus in buses]


def test_four_cards_come_from_the_hive_that_is_free(captured):
    chosen = choose(captured("mi210-8gpu"), Hardware(count=4), {"/dev/dri/renderD129"})
    assert [device.card for device in chosen] == [f"0000:{bus}:00.0" for bus in ("e3", "c3", "83", "a3")]
