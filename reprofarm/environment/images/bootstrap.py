"""Makes a Debian base image from a mirror, for machines that reach no image registry.

The host only downloads and unpacks archives in memory, so it needs neither root nor any Debian tool.
Debian's own dpkg then installs everything inside a container.
"""

import io
import os
import re
import tarfile
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from reprofarm.containers.client import LABEL, DockerEngine, Image
from reprofarm.environment.catalogue import Bootstrap
from reprofarm.environment.host_settings import HostSettings, read_host_settings
from reprofarm.environment.images.debian_mirror import Mirror, data_archive, find_mirror, with_dependencies
from reprofarm.environment.images.session import SCRATCH, open_workshop
from reprofarm.errors import FarmFault
from reprofarm.progress import Progress

MERGED_FOLDERS = ("bin", "sbin", "lib", "lib64")
CONFIG = [
    "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "ENV LANG=C.UTF-8",
    'CMD ["/bin/bash"]',
    f"LABEL {LABEL}=image",
]
# The essential packages depend on each other in a circle, so the first go in by force, in debootstrap's order.
INSTALL = f"""
set -e
export DEBIAN_FRONTEND=noninteractive
printf 'force-unsafe-io\\npath-exclude /usr/share/%s/*\\n' doc info locale man > /etc/dpkg/dpkg.cfg.d/slim
mkdir -p /var/lib/dpkg && touch /var/lib/dpkg/status
printf '#!/bin/sh\\nexit 101\\n' > /usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d
ln -s mawk /usr/bin/awk
cd {SCRATCH}
for name in base-passwd base-files dpkg libc6 perl-base; do dpkg --force-depends -i essential/$name.deb; done
rm /usr/bin/awk
for name in mawk debconf; do dpkg --force-depends -i essential/$name.deb; done
dpkg --force-depends --skip-same-version -i essential/*.deb
dpkg --force-depends -i other/*.deb
"""


def bootstrap_debian(engine: DockerEngine, recipe: Bootstrap, tag: str, progress: Progress) -> Image:
    essential, other = _download(recipe, engine.api.version()["Arch"], read_host_settings())
    unpacked = f"{tag}-unpacked-{os.urandom(4).hex()}"
    repository, _, version = unpacked.rpartition(":")
    engine.api.import_image_from_data(_root_archive(essential.values()), repository, version, changes=CONFIG)
    try:
        with open_workshop(engine, engine.inspect(unpacked), HostSettings(), progress, network="none") as shop:
            shop.put({f"essential/{name}.deb": deb for name, deb in essential.items()})
            shop.put({f"other/{name}.deb": deb for name, deb in other.items()})
            installed = shop.run(["/bin/sh", "-c", INSTALL + "\n".join(recipe.finish)])
            if installed.status:
                raise FarmFault(f"Debian {recipe.debian} did not install:\n{installed.tail}")
            return shop.commit(tag, {f"{LABEL}.debian": recipe.debian})
    finally:
        engine.api.remove_image(unpacked)


def _download(
    recipe: Bootstrap, architecture: str, settings: HostSettings
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """The packages that dpkg needs in order to run, and the rest."""
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(8) as pool:
        mirror = Mirror(find_mirror(), settings, Path(scratch))
        packages = mirror.packages(recipe.debian, architecture)
        first = ["mawk", "usr-is-merged", *(name for name, package in packages.items() if "Essential" in package)]
        essential = {package["Package"] for package in with_dependencies(first, packages)}
        chosen = with_dependencies([*first, "apt", *recipe.packages], packages)
        contents = pool.map(lambda package: mirror.fetch(package["Filename"], package["SHA256"]), chosen)
        debs = {package["Package"]: content for package, content in zip(chosen, contents, strict=True)}
    return {name: debs[name] for name in essential}, {name: debs[name] for name in debs.keys() - essential}


def _root_archive(debs: Iterable[bytes]) -> bytes:
    """Every package's files in one tar, with /bin and its kind as links into /usr, as Debian requires."""
    buffer = io.BytesIO()
    added: set[str] = set()  # the engine refuses a path that comes twice
    with tarfile.open(fileobj=buffer, mode="w") as root:
        for deb in debs:
            with tarfile.open(fileobj=data_archive(deb)) as package:
                for entry in package:
                    content = package.extractfile(entry) if entry.isfile() else None
                    entry.name = _under_usr(entry.name)
                    entry.linkname = _under_usr(entry.linkname) if entry.islnk() else entry.linkname
                    if entry.name not in added and not re.match(r"\./usr/share/(doc|info|locale|man)/", entry.name):
                        added.add(entry.name)
                        root.addfile(entry, content)
        for folder in MERGED_FOLDERS:
            link = tarfile.TarInfo(f"./{folder}")
            link.type, link.linkname = tarfile.SYMTYPE, f"usr/{folder}"
            root.addfile(link)
    return buffer.getvalue()


def _under_usr(name: str) -> str:
    return re.sub(rf"^\./({'|'.join(MERGED_FOLDERS)})(?=/|$)", r"./usr/\1", name)
