"""Compares what the farm offers with a snapshot of what a release offered. More may be offered, but never less."""

import json
import os
from pathlib import Path

FOLDER = Path(__file__).with_name("snapshots")


def assert_kept(name, facts):
    """Fails if a fact of the snapshot is not among `facts`. With ADD_TO_SNAPSHOTS=1, new facts are added to it."""
    file = FOLDER / f"{name}.txt"
    promised = set(file.read_text("utf-8").splitlines()) if file.exists() else set()
    if os.environ.get("ADD_TO_SNAPSHOTS"):
        promised |= set(facts)
        file.write_text("".join(f"{fact}\n" for fact in sorted(promised)), "utf-8")
    assert promised, f"there is no snapshot {file.name}"
    lost = sorted(promised - set(facts))
    assert not lost, "\n".join([f"these facts of {file.name} no longer hold:", *lost])


def leaves(content, path):
    """Yields the path and the value of everything in parsed JSON that is neither a list nor an object."""
    if isinstance(content, dict) and content:
        for key, value in content.items():
            yield from leaves(value, f"{path}.{key}")
    elif isinstance(content, list) and content:
        for item in content:
            yield from leaves(item, f"{path}[]")
    else:
        yield path, content


def values(content, path):
    """Returns a fact for each value in parsed JSON."""
    return {f"{place} = {json.dumps(value, ensure_ascii=False)}" for place, value in leaves(content, path)}
