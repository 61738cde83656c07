"""Installs Debian packages into a build container, from its image's sources or the host's mirror."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from reprofarm.containers.client import LABEL
from reprofarm.environment.images.debian_mirror import find_mirror
from reprofarm.environment.images.session import SCRATCH, ContainerSession
from reprofarm.errors import Blocked

_UNATTENDED = {"DEBIAN_FRONTEND": "noninteractive"}


def install_apt(workshop: ContainerSession, packages: Sequence[str]) -> None:
    """Lists, downloads and the mirror's address all stay in the scratch volume, and so out of the image."""
    if not workshop.has("/usr/bin/apt-get"):
        raise Blocked("`apt` needs a Debian or Ubuntu image; with this one, install the packages in a `build` step")
    options = {
        "Dir::State::Lists": f"{SCRATCH}/apt/lists",
        "Dir::Cache": f"{SCRATCH}/apt/cache",
        "Dir::Log": f"{SCRATCH}/apt/cache",
        "Acquire::Languages": "none",
        "Acquire::Check-Valid-Until": "false",  # mirrors lag, and old images name archived releases
        **({"Acquire::https::CaInfo": f"{SCRATCH}/ca.pem"} if workshop.settings.ca_bundle else {}),
        **_own_sources(workshop),
    }
    apt = ["apt-get", "--quiet", "--yes", *(f"--option={name}={value}" for name, value in options.items())]
    workshop.run(["mkdir", "-p", f"{SCRATCH}/apt/lists/partial", f"{SCRATCH}/apt/cache/archives/partial"])
    # One dead source among several is common in old images, so only the install decides.
    updated = workshop.run([*apt, "update"])
    installed = workshop.run([*apt, "install", "--no-install-recommends", *packages], _UNATTENDED)
    trouble = [line for line in updated.tail.splitlines() if line.startswith(("W:", "E:"))]
    both = replace(
        installed,
        tail="\n".join([*trouble, installed.tail]),
        fault=installed.fault or updated.fault,
        refused=(*updated.refused, *installed.refused),
    )
    both.require("the `apt` packages did not install")


def _own_sources(workshop: ContainerSession) -> dict[str, str]:
    """A bootstrapped image has no sources. Another Debian image keeps its own, unless the user names a mirror."""
    suite = (workshop.parent["Config"].get("Labels") or {}).get(f"{LABEL}.debian")
    if not suite and os.environ.get("REPROFARM_DEBIAN_MIRROR"):
        ask = '. /etc/os-release && [ "$ID" = debian ] && echo "$VERSION_CODENAME"; true'
        suite = workshop.read(["/bin/sh", "-c", ask], "reading the image's release").decode().strip()
    if not suite:
        return {}
    assert workshop.relay is not None
    mirror = workshop.relay.offer("mirror", find_mirror())
    workshop.put({"sources.list": f"deb {mirror} {suite} main\n".encode()})
    return {"Dir::Etc::SourceList": f"{SCRATCH}/sources.list", "Dir::Etc::SourceParts": "-"}
