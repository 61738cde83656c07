"""Keeps a resolver away from vendor builds.

uv cannot see what an image holds, and would take the public wheel of the same name. So each installed package is
described to it by a wheel that holds only metadata, and each vendor build is tied to its description.
"""

import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from reprofarm.environment.inventory import Installed, Inventory
from reprofarm.environment.locks.lock import Lock
from reprofarm.scenario.pins import canonical_name

# In a vendor's image these are built for its hardware even when their versions do not say so.
ACCELERATOR_STACK = frozenset(
    {
        *("torch", "torchvision", "torchaudio", "triton", "pytorch-triton-rocm", "triton-kernels"),
        *("vllm", "sglang", "sgl-kernel", "aiter", "amd-aiter", "amdsmi", "flash-attn", "xformers"),
        *("apex", "deepspeed", "transformer-engine", "bitsandbytes", "lmslim", "lightop"),
    }
)


def vendor_builds(inventory: Inventory, declared: Iterable[str], is_vendor_image: bool) -> dict[str, Installed]:
    """The image's packages that nothing from the public index may replace."""
    local = {name for name, package in inventory.packages.items() if "+" in package.version}
    stack = ACCELERATOR_STACK if is_vendor_image or local & ACCELERATOR_STACK else frozenset()
    return {name: package for name, package in inventory.packages.items() if name in {*local, *stack, *declared}}


def allows(requirement: Requirement, version: str) -> bool:
    return is_version(version) and requirement.specifier.contains(version, prereleases=True)


def is_version(version: str) -> bool:
    try:
        return bool(Version(version))
    except InvalidVersion:
        return False


def requirements_of(package: Installed) -> Iterator[Requirement]:
    for line in package.requires:
        try:
            yield Requirement(line)
        except InvalidRequirement:
            continue


def is_optional(requirement: Requirement) -> bool:
    return "extra" in str(requirement.marker or "")


def limits_set_by(builds: Mapping[str, Installed], inventory: Inventory) -> Iterator[tuple[str, Requirement]]:
    """What each vendor build needs of other packages. A need that the image itself does not meet is no limit."""
    for name, build in builds.items():
        for need in requirements_of(build):
            other = inventory.packages.get(canonical_name(need.name))
            if other and need.specifier and not is_optional(need) and allows(need, other.version):
                yield name, need


def harm_to(builds: Mapping[str, Installed], before: Inventory, after: Inventory, lock: Lock) -> Iterator[str]:
    """Sentences on what a pin or a build step did to the image's vendor builds, which a dependency cannot do."""
    now = after.versions
    for name, build in builds.items():
        if now.get(name) != build.version and name not in lock.to_install:
            yield f"A build step replaced the vendor's {name} {build.version} with {now.get(name, 'nothing')}."
    for name, need in limits_set_by({n: b for n, b in builds.items() if now.get(n) == b.version}, before):
        if (version := now.get(canonical_name(need.name))) and not allows(need, version):
            yield f"The vendor's {name} requires {need.name}{need.specifier}, but {version} is installed."


def describing_wheel(name: str, version: str, requires: Iterable[str]) -> tuple[str, bytes]:
    """The file name and content of a wheel that says what a package is, and installs nothing."""
    stem = f"{name.replace('-', '_')}-{Version(version)}"
    fields = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {need}" for need in requires)]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(["Metadata-Version: 2.1", *fields, ""]))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{stem}-py3-none-any.whl", buffer.getvalue()
