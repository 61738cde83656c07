"""What pool.yaml says of a docker runner."""

from pathlib import Path
from typing import Literal

from reprofarm.scenario.quantities import parse_duration, parse_size
from reprofarm.scenario.readers import Keys, choice, scalar
from reprofarm.value import Value


class Settings(Value, frozen=True):
    build_on: Literal["builder", "host"] = "builder"  # of an SSH host; without a `builder` in the pool, the host
    busy_memory: int | None = None  # a card with more than this taken is someone else's
    busy_wait: float | None = None


def keys(folder: Path) -> Keys:
    """Relative paths count from `folder`, the pool file's."""
    return {
        "build_on": choice("builder", "host"),
        "busy_memory": scalar(parse_size),
        "busy_wait": scalar(parse_duration),
    }
