"""The last layer: unified diffs, applied to the installed packages."""

import json
import re
from collections.abc import Sequence
from typing import Any

from unidiff.errors import UnidiffParseError
from unidiff.patch import Hunk, PatchedFile, PatchSet

from reprofarm.containers.client import LABEL, Image
from reprofarm.environment.images.labels import labels_of, layer_labels
from reprofarm.environment.images.layers import Layers
from reprofarm.environment.images.session import SCRATCH, ContainerSession
from reprofarm.environment.inventory import remember_inventory
from reprofarm.errors import BadInput, Blocked

SKIPPED = f"{LABEL}.skipped"
MAX_NAMED = 5
FileDiff = dict[str, Any]  # as `scripts/apply_patch.py` reads it
_NEW_PATH = re.compile(r"^\+\+\+ (?:b/)?(\S+)", re.MULTILINE)


def patched_paths(patch: str) -> list[str]:
    """Returns the path on each `+++` line of a patch, without git's `b/` prefix.

    It never raises, so it can read a patch that has not been checked. A deleted file appears as `/dev/null`.
    """
    return _NEW_PATH.findall(patch)


def parse_patches(patches: Sequence[str]) -> list[FileDiff]:
    return [diff for patch in patches for diff in _parse(patch)]


def _parse(patch: str) -> list[FileDiff]:
    mend = "save the whole output of 'git diff' or 'diff -u'"
    try:
        files = PatchSet(patch.replace("\r\n", "\n"))
    except (UnidiffParseError, ValueError) as error:
        raise BadInput(f"the patch is not a whole unified diff ({str(error).strip()[:200]}); {mend}") from None
    if not files:
        raise BadInput(f"the patch is not a unified diff; {mend}")
    return [_file_diff(file) for file in files]


def _file_diff(file: PatchedFile) -> FileDiff:
    header = str(file.patch_info or "")
    # `diff -N` names both sides, and marks the absent one only by its empty range.
    only = file[0] if len(file) == 1 else None
    is_gone = only and (only.target_start, only.target_length) == (0, 0) and "1970-" in (file.target_timestamp or "")
    is_new = only and (only.source_start, only.source_length) == (0, 0)
    return {
        "old": None if is_new else _path(file.source_file, "a/"),
        "new": None if is_gone else _path(file.target_file, "b/"),
        "how": next((how for how in ("rename", "copy") if f"\n{how} from " in header), "edit"),
        "is_binary": file.is_binary_file,
        "is_executable": "mode 100755\n" in header.replace("old mode", ""),
        "hunks": [_hunk(hunk) for hunk in file],
    }


def _path(name: str, prefix: str) -> str | None:
    name = name.strip()
    if name.startswith('"'):  # git writes other than ASCII as octal escapes
        name = name.strip('"').encode().decode("unicode_escape").encode("latin-1", "replace").decode(errors="replace")
    return None if name == "/dev/null" else name.replace("\\", "/").removeprefix(prefix)


def _hunk(hunk: Hunk) -> dict[str, Any]:
    lines: list[list[str]] = []
    for line in hunk:
        if line.line_type == "\\" and lines:
            lines[-1][1] = lines[-1][1].removesuffix("\n")
        elif line.line_type in (" ", "+", "-"):
            lines.append([line.line_type, line.value])
    title = f"@@ -{hunk.source_start},{hunk.source_length} +{hunk.target_start},{hunk.target_length} @@"
    return {"title": title, "start": hunk.source_start - bool(hunk.source_length), "lines": lines}


def with_patches(layers: Layers, parent: Image, diffs: Sequence[FileDiff]) -> tuple[Image, list[str]]:
    """The image, and a note if parts were skipped."""

    def build(tag: str) -> Image:
        inventory = layers.inventory(parent)
        with layers.progress.step("Applying the patch"), layers.workshop(parent) as workshop:
            skipped, layer = apply_diffs(workshop, inventory.python, diffs)
            image = workshop.save(tag, {**layer_labels("patch", parent), SKIPPED: skipped}, layer)
        remember_inventory(image, inventory)
        return image

    image = layers.once(parent, ["patch", diffs], build)
    return image, skipped_notes(labels_of(image)[SKIPPED])


def apply_diffs(
    workshop: ContainerSession, python: str, diffs: Sequence[FileDiff], venv: str = ""
) -> tuple[str, bytes]:
    """The names of the files that were skipped, and the changed files as a layer."""
    workshop.put({"patch.json": json.dumps(diffs).encode()})
    answer, layer = workshop.ask(python, "apply_patch", f"{SCRATCH}/patch.json", doing="patching", venv=venv)
    if "problem" in answer:
        raise Blocked(f"the patch does not apply: {answer['problem']}")
    skipped = _named(answer["skipped"])
    if not answer["applied"]:
        raise Blocked(f"the patch touches no installed file ({skipped}): pin its package, or mend its paths")
    return skipped, layer


def skipped_notes(skipped: str) -> list[str]:
    return [f"The patch's parts for files that are not installed were skipped: {skipped}."] if skipped else []


def _named(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - MAX_NAMED} more" if len(paths) > MAX_NAMED else ""
    return ", ".join(paths[:MAX_NAMED]) + more
