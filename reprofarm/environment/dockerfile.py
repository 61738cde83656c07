"""Builds a base image from a Dockerfile, whose commands reach what a `build` step does."""

import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from docker.errors import APIError
from docker.utils.build import tar

from reprofarm.engine.client import LABEL, Engine, Image
from reprofarm.environment.host_settings import HostSettings
from reprofarm.environment.online import allow_apt_sources, open_gateway
from reprofarm.environment.relay.routes import Relay
from reprofarm.environment.relay.sources import Sources
from reprofarm.environment.workshop import Output, open_workshop
from reprofarm.progress import Progress

_FROM_LINE = re.compile(r"^[ \t]*FROM\s+(--\S+\s+)*\S+([ \t]+AS[ \t]+\S+)?[ \t\r]*$", re.IGNORECASE | re.MULTILINE)


def build_dockerfile(
    engine: Engine,
    folder: Path,
    recipe: str,
    tag: str,
    parents: Sequence[Image],
    spare: Callable[[], Image],
    progress: Progress,
    *,
    has_network: bool,
) -> Image:
    """`recipe` is the Dockerfile's text, and `parents` are the images that it builds on."""
    relay = Relay(Sources(), is_granted=has_network)
    for parent in parents:
        # An image without a shell has no apt either.
        with suppress(APIError), open_workshop(engine, parent, HostSettings(), progress) as workshop:
            allow_apt_sources(workshop, relay)
    said = []
    with (
        open_gateway(engine, next(iter(parents), None), spare, relay) as network,
        tempfile.TemporaryFile() as context,
    ):
        # Build arguments stay in the image's history. These name only the relay.
        hidden = ("UV_INSECURE_HOST", "PIP_TRUSTED_HOST")
        arguments = {name: value for name, value in relay.variables("").items() if name not in hidden}
        declared = "".join(f"\nARG {name}" for name in arguments if not name.lower().endswith("_proxy"))
        tar(folder, dockerfile=(".Dockerfile", _FROM_LINE.sub(rf"\g<0>{declared}", recipe)), fileobj=context)
        events = engine.api.build(
            fileobj=context,
            custom_context=True,
            dockerfile=".Dockerfile",
            tag=tag,
            labels={LABEL: "image"},
            buildargs=arguments,
            network_mode=network,
            use_config_proxy=False,
            forcerm=True,
            decode=True,
        )
        for event in events:
            if line := relay.sources.settings.redact(event.get("stream") or event.get("error") or "").strip():
                said.append(line)
                progress.detail(line)
    image = engine.image(tag)
    fault, refused = relay.take_troubles()
    output = Output(0 if image else 1, "\n".join(said), fault, refused, is_offline=not has_network)
    output.require(f"images/{folder.name}/Dockerfile did not build")
    assert image is not None
    return image
