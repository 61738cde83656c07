"""From pins to an exact set of packages, with the image's vendor builds left as they are."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.requirements import Requirement

from reprofarm.environment.host_settings import is_http
from reprofarm.environment.images.session import SCRATCH, Output
from reprofarm.environment.installation import at_commit
from reprofarm.environment.inventory import Installed, Inventory
from reprofarm.environment.locks import vendor_builds as vendor
from reprofarm.environment.locks.lock import Lock, Locked
from reprofarm.environment.locks.resolver import is_range
from reprofarm.environment.relay.downloads import cached_file
from reprofarm.environment.relay.pages import valid_sha256
from reprofarm.environment.uv import PylockEntry, Uv
from reprofarm.errors import Blocked, IndexFault
from reprofarm.scenario.pins import canonical_name, is_vendor_pin, pin_name
from reprofarm.value import Value

# Every base has these, in versions that differ. Taking them from the index lets one lock serve all.
_INSTALLERS = ("pip", "setuptools", "wheel")
_DESCRIBED = f"{SCRATCH}/described"


class Request(Value, frozen=True):
    pins: tuple[str, ...]
    as_of: datetime | None
    preferred: dict[str, str]  # from the lock, then the snapshot
    snapshot: dict[str, str]
    inventory: Inventory
    builds: dict[str, Installed]  # the image's vendor builds
    standing: dict[str, Locked] = {}  # an earlier lock's packages
    newest: frozenset[str] = frozenset()  # the packages for which no version is preferred
    untouched: frozenset[str] = frozenset()  # the pinned packages that a change leaves as they were locked
    kept: dict[str, Locked] = {}  # those that stay as locked, although their source may have other content by now


def resolve(uv: Uv, request: Request) -> Lock:
    """Raises Blocked when no set of packages fits, and FarmFault when the index fails."""
    if held := _held(uv, request):
        with suppress(Blocked):
            return _resolve(uv, request, held)
    return _resolve(uv, request, {})


def _held(uv: Uv, request: Request) -> dict[str, Installed]:
    """The earlier lock's packages that are installed and may stay.

    If they all can, no index is asked about them, and no source package among them is run for its metadata.
    Nothing is held beside a new range, which would then give way to them.
    """
    unsettled = [pin for pin in request.pins if not _is_settled(pin, request)]
    if uv.installed is None or any(is_range(pin) for pin in unsettled):
        return {}
    moving = {*map(pin_name, unsettled), *request.builds}
    return {
        name: package
        for name, package in uv.installed.packages.items()
        if (locked := request.standing.get(name))
        and (locked.origin == "index" or name in request.kept)
        and locked.version == package.version
        and name not in moving
        and not any("@" in need for need in package.requires)
        and vendor.is_version(package.version)
    }


def _is_settled(pin: str, request: Request) -> bool:
    """Whether a change leaves this pin of its setup alone, and the earlier lock meets it."""
    name = pin_name(pin)
    locked = request.standing.get(name)
    return name in request.untouched and locked is not None and vendor.allows(Requirement(pin), locked.version)


def _by_name(pin: str) -> str:
    """The pin without its version or address."""
    wanted = Requirement(pin)
    extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
    return wanted.name + extras + (f"; {wanted.marker}" if wanted.marker else "")


def _resolve(uv: Uv, request: Request, held: Mapping[str, Installed]) -> Lock:
    whole = request
    request = replace(request, pins=tuple(_by_name(pin) if pin_name(pin) in held else pin for pin in request.pins))
    from_pool = {pin_name(pin): _pool_wheel(uv, pin, request) for pin in request.pins if _needs_pool(pin, request)}
    absent = _reporters_builds(request)
    hashes = _fetch_addressed(uv, request)
    relayed = replace(request, pins=tuple(_relayed(uv, pin, request, hashes) for pin in request.pins))
    moved, entries = _solve(uv, relayed, [*_constraints(uv, request, from_pool, absent), *_hold(uv, held)])
    if needed := [f"{entry['name']}=={absent[entry['name']]}" for entry in entries if entry["name"] in absent]:
        return resolve(uv, replace(whole, pins=(*whole.pins, *needed)))
    packages = {entry["name"]: _locked(uv, entry, request, from_pool) for entry in entries}
    for name, package in packages.items():
        kept = request.kept.get(name)
        if kept and kept.origin == package.origin and (kept.origin == "pin" or kept.version == package.version):
            packages[name] = kept
        elif name in hashes:
            packages[name] = replace(package, sha256=(hashes[name],))
    packages |= {name: request.standing[name] for name in held.keys() & packages.keys()}
    return Lock(moved_as_of=f"{moved:%Y-%m-%dT%H:%M:%SZ}" if moved else None, packages=packages)


def _fetch_addressed(uv: Uv, request: Request) -> dict[str, str]:
    """Brings the files that pins name by their address into the download cache. Returns each package's hash."""
    hashes = {}
    for pin in request.pins:
        name, address = pin_name(pin), Requirement(pin).url or ""
        if not is_http(address):
            continue
        kept = request.kept.get(name)
        if kept and kept.sha256 and cached_file(valid_sha256(kept.sha256[0])):
            hashes[name] = kept.sha256[0]
        else:
            hashes[name] = _fetch(uv, name, address)
    return hashes


def _fetch(uv: Uv, name: str, address: str) -> str:
    try:
        sha256 = uv.relay.sources.sha256_at(address, must_keep=True)
    except IndexFault as fault:
        raise IndexFault(f"{name} could not be fetched from its server: {fault}") from None
    if sha256 is None:
        raise Blocked(f"there is no file at the address of {name}: its server answered 'not found'")
    return sha256


def _relayed(uv: Uv, pin: str, request: Request, hashes: Mapping[str, str]) -> str:
    kept = request.kept.get(pin_name(pin))
    return uv.relayed(at_commit(pin, kept.commit if kept else None), hashes.get(pin_name(pin)))


def _needs_pool(pin: str, request: Request) -> bool:
    wanted, build = Requirement(pin), request.builds.get(pin_name(pin))
    return not wanted.url and (not vendor.allows(wanted, build.version) if build else is_vendor_pin(pin))


def _reporters_builds(request: Request) -> dict[str, str]:
    """The snapshot's vendor builds that neither the image nor a pin speaks for."""
    settled = {*request.inventory.packages, *map(pin_name, request.pins)}
    return {
        name: v for name, v in request.snapshot.items() if "+" in v and name not in settled and vendor.is_version(v)
    }


def _pool_wheel(uv: Uv, pin: str, request: Request) -> PylockEntry:
    for sources in uv.vendor_sources():
        output, entries = uv.compile([pin], ["--no-deps", "--no-build", *sources])
        if entries and entries[0].get("wheels"):
            return _with_hash(uv, entries[0])
        if "No solution found" not in output.tail or output.is_network_trouble:
            output.require(f"the pool's `wheels` could not be searched for {pin}")
    has = request.inventory.packages.get(pin_name(pin))
    raise Blocked(
        f"{pin} is a vendor build, so the public index is not asked for it. The image has "
        f"{has.version if has else 'none'}: use an image that holds it, or add its wheel to `wheels` in pool.yaml"
    )


def _with_hash(uv: Uv, entry: PylockEntry) -> PylockEntry:
    """A folder lists no hashes, nor does every index, and a vendor may rebuild a wheel under the same name."""
    wheel = entry["wheels"][0]
    address = _address_of(wheel)
    if "sha256" not in wheel.get("hashes", {}):
        if is_http(address):
            sha256 = _fetch(uv, entry["name"], uv.relay.address_of(address))
        else:
            sha256 = _sha256_in_folder(uv, address)
        wheel = {**wheel, "hashes": {"sha256": sha256}}
    return {**entry, "wheels": [{**wheel, "url": address}]}


def _address_of(file: PylockEntry) -> str:
    return str(file.get("url") or f"file://{SCRATCH}/{file['path']}".replace(f"{SCRATCH}//", "/"))


def _sha256_in_folder(uv: Uv, address: str) -> str:
    said = uv.workshop.read(["sha256sum", unquote(address.removeprefix("file://"))], "reading a wheel in a folder")
    return said.decode().split()[0].lstrip("\\")


def _constraints(
    uv: Uv, request: Request, from_pool: Mapping[str, PylockEntry], absent: Mapping[str, str]
) -> list[str]:
    """Describes the image's packages to uv, and returns the lines that tie vendor builds down."""
    addressed = {pin_name(pin) for pin in request.pins if Requirement(pin).url}
    kept = {name: build for name, build in request.builds.items() if name not in {*from_pool, *addressed}}
    tied = {**kept, **{name: Installed(version) for name, version in absent.items()}}
    others = {name: p for name, p in request.inventory.packages.items() if name not in {*request.builds, *_INSTALLERS}}
    files, lines = {"described/README": b""}, []
    for name, package in (others | tied).items():
        if vendor.is_version(package.version):
            # A vendor build's own needs are met in the image, or left unmet by the vendor's choice.
            needs = [need for need in vendor.requirements_of(package) if name not in tied or vendor.is_optional(need)]
            file, files[f"described/{file}"] = vendor.describing_wheel(
                name, package.version, (str(need) for need in needs if not need.url)
            )
            lines += [f"{name} @ file://{_DESCRIBED}/{file}"] if name in tied else []
    uv.workshop.put(files)
    lines += [f"{name} @ {entry['wheels'][0]['url']}" for name, entry in from_pool.items()]
    return [*lines, *_limits(request, kept)]


def _hold(uv: Uv, held: Mapping[str, Installed]) -> Iterable[str]:
    for name, package in held.items():
        file, content = vendor.describing_wheel(name, package.version, package.requires)
        uv.workshop.put({f"held/{file}": content})
        yield f"{name} @ file://{SCRATCH}/held/{file}"


def _limits(request: Request, builds: Mapping[str, Installed]) -> Iterable[str]:
    """What vendor builds need holds against a dependency, but gives way to a pin and to what the reporter had."""
    pinned = set(map(pin_name, request.pins))
    for _, need in vendor.limits_set_by(builds, request.inventory):
        name = canonical_name(need.name)
        if name not in pinned and (name not in request.snapshot or vendor.allows(need, request.snapshot[name])):
            yield f"{name}{need.specifier}" + (f"; {need.marker}" if need.marker else "")


def _solve(uv: Uv, request: Request, constraints: list[str]) -> tuple[datetime | None, list[PylockEntry]]:
    """The date that `as_of` had to move to, if any, and the resolution."""
    uv.workshop.put({"constraints.txt": "\n".join(constraints).encode()})
    options = [*uv.public_sources(), f"--find-links={_DESCRIBED}", "--constraint", "constraints.txt"]
    image_has = {name: v for name, v in request.inventory.versions.items() if name not in _INSTALLERS}
    preferred = {name: v for name, v in (image_has | request.preferred).items() if vendor.is_version(v)}
    preferred = {name: version for name, version in preferred.items() if name not in request.newest}
    moved = None
    output, entries = uv.compile(request.pins, [*options, *_until(request.as_of)], preferred)
    if output.status and request.as_of and (released := _newest_pin(uv, request, options)) and released > request.as_of:
        moved = released
        output, entries = uv.compile(request.pins, [*options, *_until(moved)], preferred)
    _require_solution(output, request)
    return moved, entries


def _until(moment: datetime | None) -> list[str]:
    """uv's limit is exclusive, and the index's times have fractions that a lock's do not."""
    return [f"--exclude-newer={moment + timedelta(seconds=1):%Y-%m-%dT%H:%M:%SZ}"] if moment else []


def _newest_pin(uv: Uv, request: Request, options: list[str]) -> datetime | None:
    """The first moment at which every pin could be met."""
    bounded = [pin for pin in request.pins if any(s.operator[0] in "=>~" for s in Requirement(pin).specifier)]
    _, entries = uv.compile(bounded, [*options, "--no-deps", "--resolution=lowest"])
    times = [[file["upload-time"] for file in _files(entry) if "upload-time" in file] for entry in entries]
    return max((min(uploads) for uploads in times if uploads), default=None)


def _require_solution(output: Output, request: Request) -> None:
    problem = "no set of packages fits the pins"
    if output.is_network_trouble or output.refused:
        problem = "the pins could not be resolved"
    elif named := [f"{name} {build.version}" for name, build in request.builds.items() if name in output.tail]:
        problem += f" beside the image's vendor builds ({', '.join(named)}), which are never replaced"
    elif request.builds:
        problem += " and what the image's vendor builds require (a pin overrides that)"
    output.require(problem)


def _files(entry: PylockEntry) -> list[PylockEntry]:
    """The files that an install may choose from."""
    return list(entry.get("wheels") or [entry[key] for key in ("sdist", "archive") if key in entry])


def _locked(uv: Uv, entry: PylockEntry, request: Request, from_pool: Mapping[str, PylockEntry]) -> Locked:
    name = entry["name"]
    entry = from_pool.get(name, entry)
    version, files = entry.get("version", "0"), _files(entry)
    hashes = tuple(file["hashes"]["sha256"] for file in files if "sha256" in file.get("hashes", {}))
    locked = Locked(version, size=max((file.get("size", 0) for file in files), default=0), sha256=hashes)
    if name in from_pool:
        return replace(locked, origin="wheels")
    if any(pin_name(pin) == name and Requirement(pin).url for pin in request.pins):
        return replace(locked, origin="pin", commit=entry.get("vcs", {}).get("commit-id"))
    has = request.inventory.packages.get(name)
    if has and name not in _INSTALLERS and vendor.allows(Requirement(f"{name}=={version}"), has.version):
        return Locked(has.version, origin="image")
    in_folders = [address for address in map(_address_of, files) if _is_in_a_wheel_folder(address)]
    if in_folders:
        hashes = (*hashes, *(_sha256_in_folder(uv, address) for address in in_folders))
        return replace(locked, sha256=tuple(dict.fromkeys(hashes)), in_folder=True)
    return locked


def _is_in_a_wheel_folder(address: str) -> bool:
    """As opposed to on an index, or among the wheels that only describe a package."""
    return address.startswith("file://") and address.split("/")[-2] not in ("described", "held")
