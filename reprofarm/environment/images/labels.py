"""How the farm's images are named and labelled. A child inherits labels, so every layer sets STEP and PARENT anew."""

from reprofarm.containers.client import LABEL, Image

BASES, LAYERS = f"{LABEL}/base", f"{LABEL}/env"
STEP = f"{LABEL}.step"  # apt, packages, build or patch
PARENT = f"{LABEL}.parent"  # the engine records none for an image that was loaded
ROOT = f"{LABEL}.root"  # the image that the packages were resolved for
PACKAGES = f"{LABEL}.packages"
WITH_CODE = f"{LABEL}.with-code"  # the packages whose own code ran while the image was built
DEPTH = f"{LABEL}.depth"  # how many package layers lie on the root


def layer_labels(step: str, parent: Image) -> dict[str, str]:
    return {STEP: step, PARENT: parent["Id"]}


def labels_of(image: Image) -> dict[str, str]:
    """Of an inspected image, or of an entry of the engine's list."""
    return image.get("Config", image).get("Labels") or {}


def own_tags(image: Image) -> list[str]:
    return [tag for tag in image.get("RepoTags") or () if tag.rpartition(":")[0] in (BASES, LAYERS)]
