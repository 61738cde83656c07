"""A package's releases as an axis."""

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from reprofarm.environment.builder import Environment
from reprofarm.environment.catalogue import BaseImage
from reprofarm.environment.locks.vendor_builds import ACCELERATOR_STACK, is_version
from reprofarm.environment.releases import Release, public_releases, vendor_releases
from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted, suggestion
from reprofarm.scenario.pins import pin_name
from reprofarm.scenario.schema import Change, Setup
from reprofarm.studies.bisect.axis import Axis, Ends
from reprofarm.studies.search.session import Variant


def parse_versions(ends: Ends) -> dict[str, Version]:
    versions = {}
    for flag, end in ends.given().items():
        try:
            versions[flag] = Version(end)
        except InvalidVersion:
            raise BadInput(f"{flag}: {quoted(end)} is not a version; write one such as 0.5.1") from None
    return versions


def with_extras(package: str, pins: Sequence[str]) -> str:
    """`uvicorn[standard]` stays so in every release."""
    extras = [extra for pin in pins if pin_name(pin) == package for extra in sorted(Requirement(pin).extras)]
    return f"{package}[{','.join(extras)}]" if extras else package


def list_releases(
    package: str, environment: Environment, base: BaseImage, given: Mapping[str, Version], wheels: Sequence[str]
) -> list[Release]:
    """A vendor build's come from the pool alone: the public project of that name may be a stranger's."""
    installed, locked = environment.packages.get(package), environment.lock.packages.get(package)
    if installed is None and "--bad" not in given:
        mend = suggestion(package, environment.packages)
        raise BadInput(f"--package: the scenario does not install {quoted(package)}, so give --bad too; or {mend}")
    is_shipped = installed is not None and (locked is None or locked.origin != "index")
    has_vendor_stack = base.vendor or any("+" in environment.packages.get(name, "") for name in ACCELERATOR_STACK)
    is_stack = is_shipped and package in {*base.stack, *(ACCELERATOR_STACK if has_vendor_stack else ())}
    if is_stack or "+" in (installed or "") or any(version.local for version in given.values()):
        releases = [each for each in vendor_releases(package, wheels) if is_stack or each.version.local]
        mend = "it is a vendor build, so add its wheels to `wheels` in pool.yaml, or bisect --images"
    else:
        releases, mend = public_releases(package, wheels), "check its name, and the host's index settings"
    if not releases:
        raise BadInput(f"--package: no release of {quoted(package)} was found; {mend}")
    return releases


def release_axis(
    package: str,
    releases: Sequence[Release],
    setup: Setup,
    environment: Environment,
    given: Mapping[str, Version],
    *,
    pre: bool,
) -> Axis:
    installed = environment.packages.get(package, "")
    own = Version(installed) if is_version(installed) else None
    known = {release.version: release for release in releases}
    if own:
        known.setdefault(own, Release(own))
    ends = {flag: _release_meant(flag, version, package, known) for flag, version in given.items()}
    python = environment.python_version
    left_out = {
        version: why
        for version, release in known.items()
        if version not in (own, *ends.values()) and (why := _why_left_out(release, python, pre))
    }
    versions = sorted(known.keys() - left_out.keys())
    name = with_extras(package, setup.pins)

    def variant(place: int) -> Variant:
        version = versions[place]
        return Variant(str(version), None if version == own else Change(pins=(f"{name}=={version}",)))

    good, bad = (versions.index(end) if end else None for end in (ends.get("--good"), ends.get("--bad", own)))
    reasons = {str(version): left_out[version] for version in sorted(left_out)}
    return Axis(package, tuple(map(str, versions)), variant, good, bad, reasons)


def _release_meant(flag: str, version: Version, package: str, known: Mapping[Version, Release]) -> Version:
    """0.5.0 also means the one vendor build 0.5.0+das."""
    meant = [each for each in known if each == version] or [each for each in known if Version(each.public) == version]
    if len(meant) == 1:
        return meant[0]
    older, newer = sorted(each for each in known if each < version), sorted(each for each in known if each > version)
    near = ", ".join(map(str, sorted(meant) or [*older[-2:], *newer[:2]]))
    raise BadInput(f"{flag}: {package} has no release {version}; the nearest are {near}")


def _why_left_out(release: Release, python: str, pre: bool) -> str | None:
    # A vendor's builds are nearly all cut from between two releases.
    if release.version.is_prerelease and not release.version.local and not pre:
        return "a pre-release"
    if release.is_yanked:
        return "yanked"
    return None if release.runs_on(python) else f"not for Python {python}"
