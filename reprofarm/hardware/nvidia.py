"""Finds NVIDIA's cards, which are not in the KFD topology, and the driver's files that a container needs."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from reprofarm.hardware.devices import Card, Device
from reprofarm.vendors import NVIDIA
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

_GPUS_FOLDER = "proc/driver/nvidia/gpus"
_LIBRARY_FOLDERS = ("usr/local/nvidia/lib64", "usr/lib/*-linux-gnu", "usr/lib64", "usr/lib")
# The driver's libraries for compute, by the names under which each is loaded.
_LIBRARIES = (
    "libcuda.so",
    "libcuda.so.1",
    "libnvidia-ml.so.1",
    "libnvidia-ptxjitcompiler.so.1",
    "libnvidia-nvvm.so.4",
    "libnvidia-nvvm70.so.4",
    "libnvidia-gpucomp.so.*",
)
# CUDA's images look for them in the first, and other images in the second.
_LIBRARY_FOLDERS_IN_CONTAINER = ("/usr/local/nvidia/lib64", "/usr/lib")
_TOOL_FOLDERS = ("usr/local/nvidia/bin", "usr/bin")
# Glob patterns for all that this module reads under a machine's root. mirror.py copies these from a remote machine.
PATTERNS = (
    f"{_GPUS_FOLDER}/*/information",
    *(f"{folder}/{name}" for folder in _LIBRARY_FOLDERS for name in _LIBRARIES),
    *(f"{folder}/nvidia-smi" for folder in _TOOL_FOLDERS),
)
_MODEL = re.compile(r"[RG]TX (?:PRO )?A?\d+(?: ?(?:Ti|SUPER|D|Ada)\b)*|\b[A-Z]{1,2}\d{1,4}[A-Z]?\b")
_TOOL_SECONDS = 60  # without persistence mode, nvidia-smi wakes each card in turn


class _Gpu(NamedTuple):
    """A card, as the driver lists it."""

    address: str
    name: str
    minor: str


class _GpuDetails(NamedTuple):
    """What only nvidia-smi says about a card."""

    vram_bytes: int | None = None
    arch: str | None = None
    uses_mig: bool = False


def nvidia_cards(root: Path, notes: list[str]) -> list[Card]:
    """Returns the usable cards, by PCI address. It adds a sentence to `notes` for each card that is left out."""
    gpus = sorted(_gpus_from_kernel(root) or _gpus_from_tool(root))
    if not gpus:
        return []
    details_by_address = _query_details(root)
    cards = []
    for gpu in gpus:
        details = details_by_address.get(gpu.address, _GpuDetails())
        reason = _why_unusable(root, gpu, details)
        if reason:
            notes.append(f"The NVIDIA card at {gpu.address} is left out: {reason}")
            continue
        device_file = f"/dev/nvidia{gpu.minor}"
        device = Device(NVIDIA.name, _model(gpu.name), details.arch, details.vram_bytes, device_file, gpu.address)
        cards.append(Card((device,), name=gpu.name))
    return cards


def driver_mounts(root: Path) -> dict[str, str]:
    """Returns the host's paths of the driver's libraries and of nvidia-smi, by their paths in a container."""
    libraries = {}
    for folder in reversed(_LIBRARY_FOLDERS):  # so that a library in an earlier folder wins
        for pattern in _LIBRARIES:
            for file in _files(root, f"{folder}/{pattern}"):
                libraries[file.name] = os.path.realpath(file)
    mounts: dict[str, str] = {}
    for folder in _LIBRARY_FOLDERS_IN_CONTAINER:
        mounts |= {f"{folder}/{name}": host_path for name, host_path in libraries.items()}
    for folder in _TOOL_FOLDERS:
        for file in _files(root, f"{folder}/nvidia-smi"):
            mounts.setdefault("/usr/bin/nvidia-smi", os.path.realpath(file))
    return mounts


def _files(root: Path, pattern: str) -> list[Path]:
    return [path for path in root.glob(pattern) if path.is_file()]


def _why_unusable(root: Path, gpu: _Gpu, details: _GpuDetails) -> str | None:
    if not gpu.minor.isdecimal():
        return "the driver gives it no device file"
    device_file = root / f"dev/nvidia{gpu.minor}"
    if (root / "dev").is_dir() and not device_file.exists():
        return f"there is no {device_file}"
    if details.uses_mig:
        return "it is divided by MIG, which is not supported"
    return None


def _model(name: str) -> str | None:
    """Returns the model in the driver's name for a card: `NVIDIA A100-SXM4-80GB` is an A100."""
    if match := _MODEL.search(name):
        return match[0]
    if name in ("", "Unknown"):
        return None
    return name.removeprefix("NVIDIA ")


def _gpus_from_kernel(root: Path) -> list[_Gpu]:
    gpus = []
    for file in (root / _GPUS_FOLDER).glob("*/information"):
        try:
            text = file.read_text("ascii", errors="replace")
        except OSError as error:
            logger.debug("cannot read about an NVIDIA card: %s", error)
            text = ""
        gpus.append(_Gpu(file.parent.name, _field(text, "Model"), _field(text, "Device Minor")))
    return gpus


def _gpus_from_tool(root: Path) -> list[_Gpu]:
    """Lists the cards with nvidia-smi. A sandboxed kernel, such as gVisor's, has the device files but no list."""
    if not (root / "dev/nvidiactl").exists():
        return []
    # The parts alternate between a card's address and the text about it.
    parts = re.split(r"(?m)^GPU (\w+:\w+:\w+\.\d)$", _run_nvidia_smi(root, "--query"))[1:]
    gpus = []
    for address, text in zip(parts[::2], parts[1::2], strict=True):
        gpus.append(_Gpu(_kernel_address(address), _field(text, "Product Name"), _field(text, "Minor Number")))
    return gpus


def _query_details(root: Path) -> dict[str, _GpuDetails]:
    """Returns each card's details by its address. The kernel's files give neither the memory nor the architecture."""
    query = "--query-gpu=pci.bus_id,memory.total,compute_cap,mig.mode.current"
    details = {}
    for line in _run_nvidia_smi(root, query, "--format=csv,noheader,nounits").splitlines():
        fields = line.split(", ")
        if len(fields) == 4:
            details[_kernel_address(fields[0])] = _parse_details(*fields[1:])
    return details


def _parse_details(mebibytes: str, compute_capability: str, mig_mode: str) -> _GpuDetails:
    vram_bytes = None
    if mebibytes.isdecimal():
        vram_bytes = int(mebibytes) * 2**20
    arch = None
    if re.fullmatch(r"\d+\.\d", compute_capability):
        arch = "sm_" + compute_capability.replace(".", "")
    return _GpuDetails(vram_bytes, arch, uses_mig=mig_mode == "Enabled")


def _run_nvidia_smi(root: Path, *arguments: str) -> str:
    """Returns the output of the machine's nvidia-smi, or nothing if it is missing or cannot run."""
    folders = [str(root / folder) for folder in _TOOL_FOLDERS]
    if root == Path("/"):
        folders.append(os.environ.get("PATH", ""))
    tool = shutil.which("nvidia-smi", path=os.pathsep.join(folders))
    if tool is None:
        logger.debug("%s has no nvidia-smi that can be run", root)
        return ""
    command = [tool, *arguments]
    try:
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TOOL_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        logger.debug("%s failed: %s", shlex.join(command), error)
        return ""
    logger.debug(
        "%s -> exit code %d %s", shlex.join(command), result.returncode, result.stderr.decode(errors="replace")
    )
    return result.stdout.decode(errors="replace")


def _field(text: str, name: str) -> str:
    """Returns the value of the line `name: value`, or nothing."""
    match = re.search(rf"(?m)^[ \t]*{name}[ \t]*:(.*)$", text)
    return match[1].strip() if match else ""


def _kernel_address(address: str) -> str:
    """Returns a PCI address as the kernel writes it. nvidia-smi gives the domain eight digits instead of four."""
    return re.sub(r"^0000(?=\w{4}:)", "", address.lower())
