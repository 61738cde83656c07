"""Matches a request for hardware against a machine. Pure."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable

from reprofarm.hardware.devices import Card, Device, Machine
from reprofarm.hardware.drivers import driver_warnings
from reprofarm.scenario.schema import Hardware
from reprofarm.value import Value
from reprofarm.vendors import product_named, product_with_id, same_model, vendor_named

__all__ = ["candidates", "choose", "describe", "driver_warnings", "mismatch"]

# The driver keeps a little memory back: a card sold with 64 GiB reports 65520 MiB.
_VRAM_TOLERANCE = 0.99
_AFTER_AN = (*"AEIOUaeiou", "NVIDIA")


class _Unit(Value, frozen=True):
    """One of what `count` counts: a whole card, or a partition."""

    card: Card
    devices: tuple[Device, ...]
    vram_bytes: int | None


def describe(request: Hardware) -> str:
    """The request as a noun phrase: 'a Hygon K100_AI', '8 AMD MI308X cards'."""
    name = _name(request)
    if request.partition:
        name += " partition"
    if request.count == 1:
        name = f"{'an' if name.startswith(_AFTER_AN) else 'a'} {name}"
    elif request.model and not request.partition:
        name = f"{request.count} {name} cards"
    else:
        name = f"{request.count} {name}s".replace("GPU or DCUs", "GPUs or DCUs")
    return f"{name} with at least {_gib(request.min_vram)}" if request.min_vram else name


def mismatch(machine: Machine, request: Hardware) -> str | None:
    """What the machine has instead, or None if it can serve the request once its devices are free."""
    if _pools(machine, request):
        return None
    if not machine.cards:
        return "has no GPU or DCU"
    alike = _units(machine, request)
    if not alike:
        return f"has {_inventory(machine.cards, with_arch=bool(request.arch))}"
    roomy = [unit for unit in alike if _has_room(unit, request)]
    if not roomy:
        size = max(unit.vram_bytes or 0 for unit in alike)
        memory = f"{_gib(size)}, not {_gib(request.min_vram or 0)}" if size else "unknown memory"
        return f"has {_tally(alike, request)} with {memory}"
    mixed = " of one model" if len(roomy) >= request.count else ""
    return f"has {_tally(roomy, request)}, not {request.count}{mixed}"


def choose(machine: Machine, request: Hardware, busy: Container[str] = ()) -> tuple[Device, ...] | None:
    """The devices to use, in KFD order, or None if too few are free. `busy` holds render paths."""
    free_pools = [[unit for unit in pool if _is_free(unit.devices, busy)] for pool in _pools(machine, request)]
    offers = [(_pack(free, request, busy), len(free)) for free in free_pools if len(free) >= request.count]
    if not offers:
        return None
    # The tightest fit leaves whole cards, and then whole hives, for larger requests.
    units, _ = min(offers, key=lambda offer: (_cost(offer[0], request, busy), offer[1]))
    return _devices_of(machine, units)


def candidates(machine: Machine, request: Hardware) -> tuple[Device, ...]:
    """Every device that `choose` might ever give for the request."""
    return _devices_of(machine, (unit for pool in _pools(machine, request) for unit in pool))


def _pools(machine: Machine, request: Hardware) -> list[list[_Unit]]:
    """The sets within which the request may be served: hives if any is large enough, else all of one model."""
    units = [unit for unit in _units(machine, request) if _has_room(unit, request)]
    hives = _groups(units, lambda card: (_kind(card), card.hive or card.devices[0].render), request.count)
    return hives or _groups(units, _kind, request.count)


def _groups(units: list[_Unit], key: Callable[[Card], Hashable], at_least: int) -> list[list[_Unit]]:
    groups: dict[Hashable, list[_Unit]] = {}
    for unit in units:
        groups.setdefault(key(unit.card), []).append(unit)
    return [group for group in groups.values() if len(group) >= at_least]


def _kind(card: Card) -> Hashable:
    return card.label, card.devices[0].arch


def _units(machine: Machine, request: Hardware) -> list[_Unit]:
    cards = [card for card in machine.cards if _is_wanted(card, request)]
    if request.partition:
        return [_Unit(card, (device,), device.vram_bytes) for card in cards for device in card.devices]
    return [_Unit(card, card.devices, card.vram_bytes) for card in cards]


def _is_wanted(card: Card, request: Hardware) -> bool:
    device, vendor = card.devices[0], vendor_named(request.vendor)
    return (
        (not request.vendor or device.vendor == (vendor.name if vendor else request.vendor))
        # Tools print an arch with its features, as in gfx942:sramecc+:xnack-.
        and (not request.arch or device.arch == request.arch.lower().partition(":")[0])
        and (not request.model or any(same_model(request.model, name) for name in _model_names(card)))
    )


def _model_names(card: Card) -> list[str]:
    product = product_with_id(card.pci_id)
    names = (card.devices[0].model, card.name, card.pci_id, *(product.aliases if product else ()))
    return [name for name in names if name]


def _has_room(unit: _Unit, request: Hardware) -> bool:
    return (unit.vram_bytes or 0) >= (request.min_vram or 0) * _VRAM_TOLERANCE


def _is_free(devices: tuple[Device, ...], busy: Container[str]) -> bool:
    return not any(device.render in busy for device in devices)


def _pack(free: list[_Unit], request: Hardware, busy: Container[str]) -> list[_Unit]:
    """Cards already in use come first, the fullest of them before the others, and undivided cards last."""
    room = Counter(unit.card for unit in free)

    def order(unit: _Unit) -> tuple[bool, bool, int]:
        untouched = _is_free(unit.card.devices, busy)
        is_undivided = request.partition and len(unit.card.devices) == 1
        return untouched, is_undivided, 0 if untouched else room[unit.card]

    return sorted(free, key=order)[: request.count]


def _cost(units: list[_Unit], request: Hardware, busy: Container[str]) -> tuple[int, int]:
    """How many free cards the units take, and how many of those are undivided where partitions were asked for."""
    taken = {unit.card for unit in units if _is_free(unit.card.devices, busy)}
    return len(taken), sum(request.partition and len(card.devices) == 1 for card in taken)


def _devices_of(machine: Machine, units: Iterable[_Unit]) -> tuple[Device, ...]:
    chosen = {device for unit in units for device in unit.devices}
    return tuple(device for device in machine.devices if device in chosen)


def _name(request: Hardware) -> str:
    maker, product = (product_named(request.model) if request.model else None) or (None, None)
    vendor = vendor_named(request.vendor) if request.vendor else maker
    title = vendor.title if vendor else request.vendor
    if not request.model:
        words = [title, request.arch, vendor.noun if vendor else "GPU or DCU"]
    else:
        spellings = (product.model, *product.aliases) if product else ()
        model = next((name for name in spellings if same_model(name, request.model)), request.model)
        words = [title, model, request.arch and f"({request.arch})"]
    return " ".join(filter(None, words))


def _inventory(cards: Iterable[Card], *, with_arch: bool = False) -> str:
    names = (f"{card.label} ({card.devices[0].arch or 'unknown arch'})" if with_arch else card.label for card in cards)
    return " and ".join(f"{count} {name}" for name, count in Counter(names).items())


def _tally(units: list[_Unit], request: Hardware) -> str:
    noun = "" if not request.partition else " partition" if len(units) == 1 else " partitions"
    return _inventory(unit.card for unit in units) + noun


def _gib(size: int) -> str:
    return f"{round(size / 2**30, 1):g} GiB"
