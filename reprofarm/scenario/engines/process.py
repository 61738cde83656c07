"""What pool.yaml says of a process runner."""

import os
from pathlib import Path
from typing import Literal

from reprofarm.scenario.readers import Keys, any_text, choice, list_of, mapping_of, scalar
from reprofarm.scenario.values import parse_env_name
from reprofarm.value import Value

Isolation = Literal["full", "partial", "none"]


class Settings(Value, frozen=True):
    python: str | None = None  # an existing environment, or its interpreter, to use as it is
    isolation: Isolation = "full"
    paths: tuple[str, ...] = ()  # more of the host for runs to read
    env: dict[str, str] = {}  # what an image's own variables would be


def keys(folder: Path) -> Keys:
    """Relative paths count from `folder`, the pool file's."""
    path = scalar(lambda written: os.path.normpath(folder / os.path.expanduser(written)))
    return {
        "python": path,
        "isolation": choice("full", "partial", "none"),
        "paths": list_of(path),
        "env": mapping_of(any_text, key=parse_env_name),
    }
