"""Adds a layer to an image without `commit`, which on some storage drivers walks every file of the image."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from reprofarm.containers.client import LABEL, DockerEngine, Image


def load_layer(engine: DockerEngine, parent: Image, layer: bytes, config: Mapping[str, Any], tag: str) -> Image | None:
    """`layer` is a tar with whiteouts. None if the engine wants the parent's layers sent too, as containerd's does."""
    from docker.errors import APIError

    layers = [*parent["RootFS"]["Layers"], f"sha256:{hashlib.sha256(layer).hexdigest()}"]
    names = [f"{number}.tar" for number in range(len(layers))]
    files = {
        "manifest.json": json.dumps([{"Config": "image.json", "RepoTags": [tag], "Layers": names}]).encode(),
        "image.json": json.dumps(_description(parent, layers, config)).encode(),
        names[-1]: layer,
    }
    try:
        events = list(engine.api.load_image(archive_of(files), quiet=True))
    except APIError:
        return None
    return None if any("error" in event for event in events) else engine.image(tag)


def _description(parent: Image, layers: list[str], config: Mapping[str, Any]) -> dict[str, Any]:
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
    return {
        **{key.lower(): parent[key] for key in ("Architecture", "Os", "Variant") if parent.get(key)},
        "created": now,
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": layers},
        "history": [{"created": now, "created_by": LABEL}] * len(layers),
    }


def archive_of(files: Mapping[str, bytes], mode: int = 0o644) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), mode
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
