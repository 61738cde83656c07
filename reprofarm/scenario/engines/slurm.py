"""What pool.yaml says of a slurm runner."""

import os
import re
from pathlib import Path

from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted
from reprofarm.scenario.quantities import parse_duration, parse_size
from reprofarm.scenario.readers import Keys, flag, list_of, scalar
from reprofarm.value import Value

# The farm chooses the node and the devices, and needs srun's own input and output as they are.
_NOT_THE_POOLS = {
    "partition": "use the key `partition`",
    "constraint": "use the key `features`",
    **dict.fromkeys(("gres", "gpus", "gpus-per-node", "gpus-per-task"), "a scenario's `hardware` sets it"),
    **dict.fromkeys(("nodes", "nodelist", "exclude", "ntasks", "time", "job-name"), "the farm sets it for each run"),
    **dict.fromkeys(("input", "output", "error", "label", "pty", "unbuffered"), "the farm talks to the job that way"),
}


class Settings(Value, frozen=True):
    features: tuple[str, ...] = ()  # that a node must have
    options: tuple[str, ...] = ()  # for srun
    image_folder: str | None = None  # at the same path here and on the nodes
    shared_cache: bool = False  # whether the nodes see the models that this machine downloads
    busy_memory: int | None = None  # bytes in use, above which a card counts as someone else's
    queue_timeout: float = 7200
    python: str = "python3"  # on the nodes


def keys(folder: Path) -> Keys:
    """Relative paths count from `folder`, the pool file's."""
    return {
        "features": list_of(scalar(_feature)),
        "options": list_of(scalar(_option)),
        "image_folder": scalar(lambda written: os.path.normpath(folder / os.path.expanduser(written))),
        "shared_cache": flag,
        "busy_memory": scalar(parse_size),
        "queue_timeout": scalar(parse_duration),
        "python": scalar(str),
    }


def _feature(written: str) -> str:
    if not re.fullmatch(r"[\w.=:+-]+", written):
        raise BadInput(f"{quoted(written)} is not one feature's name; list several as [rocm, gfx942]")
    return written


def _option(written: str) -> str:
    found = re.fullmatch(r"--([a-z][a-z-]*)(=.*)?", written)
    if not found or re.search(r"\s--[a-z]", written):
        raise BadInput(f"{quoted(written)} is not one long option of srun; write [--account=lab, --mem=64G]")
    if mend := _NOT_THE_POOLS.get(found[1]):
        raise BadInput(f"--{found[1]} cannot be given here: {mend}")
    return written
