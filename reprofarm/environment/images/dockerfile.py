"""Builds a base image from a Dockerfile, whose commands reach what a `build` step does."""

import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from docker.errors import APIError
from docker.utils.build import tar

from reprofarm.containers.client import LABEL, DockerEngine, Image
from reprofarm.environment.host_settings import HostSettings
from reprofarm.environment.images.online import allow_apt_sources, open_gateway
from reprofarm.environment.images.session import Output, open_workshop
from reprofarm.environment.relay.routes import Relay
from reprofarm.environment.relay.sources import Sources
from reprofarm.progress import Progress

_FROM_LINE = re.compile(r"^[ \t]*FROM\s+(--\S+\s+)*\S+([ \t]+AS[ \t]+\S+)?[ \t\r]*$", re.IGNORECASE | re.MULTILINE)
_RUN_LINE = re.compile(r"^\s*RUN\b", re.IGNORECASE | re.MULTILINE)
_ADDS_AN_ADDRESS = re.compile(r"^\s*ADD\s.*https?://", re.IGNORECASE | re.MULTILINE)


def build_dockerfile(
    engine: DockerEngine,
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
    problem = f"images/{folder.name}/Dockerfile did not build"
    if not has_network and _ADDS_AN_ADDRESS.search(recipe):
        # The engine itself would fetch it, past the relay.
        Output(1, "", refused=("an address in an ADD line",)).require(problem)
    relay = Relay(Sources(), is_granted=has_network)
    said = []
    with ExitStack() as stack:
        network, arguments = "none", {}
        if _RUN_LINE.search(recipe):
            network = stack.enter_context(open_gateway(engine, next(iter(parents), None), spare, relay))
            arguments = _build_arguments(relay)
            _allow_mirrors(engine, parents, relay, progress)
        context = stack.enter_context(tempfile.TemporaryFile())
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
    output.require(problem)
    assert image is not None
    return image


def _build_arguments(relay: Relay) -> dict[str, str]:
    """They stay in the image's history, so they name no server but the relay."""
    variables = relay.variables(ca_path="")
    return {name: value for name, value in variables.items() if name not in ("UV_INSECURE_HOST", "PIP_TRUSTED_HOST")}


def _allow_mirrors(engine: DockerEngine, parents: Sequence[Image], relay: Relay, progress: Progress) -> None:
    for parent in parents:
        # An image without a shell has no apt either.
        with suppress(APIError), open_workshop(engine, parent, HostSettings(), progress) as workshop:
            allow_apt_sources(workshop, relay)
