"""Whether the package index answers: to this machine, and inside a build container."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

from reprofarm.admin.doctor.result import CheckResult
from reprofarm.containers.client import Image
from reprofarm.environment.host_settings import HostSettings, read_host_settings
from reprofarm.environment.images.layers import Layers
from reprofarm.environment.images.session import Output

_ASK = ("--no-deps", "--no-build", "--no-cache")
_IMPATIENT = {"UV_HTTP_TIMEOUT": "15", "UV_HTTP_RETRIES": "0", "UV_NO_CONFIG": "1", "UV_PYTHON_DOWNLOADS": "never"}
_MENDS = {
    r"40[13] ": "it refuses this user: mend the login in PIP_INDEX_URL or pip.conf",
    r"(?i)certificate": "its certificate is not trusted: name your site's CA bundle in PIP_CERT or SSL_CERT_FILE",
    r"": "name an index that this machine reaches in PIP_INDEX_URL or pip.conf, or a proxy in HTTPS_PROXY",
}


def index_from_here() -> CheckResult:
    settings = read_host_settings()
    if settings.no_index:
        return CheckResult("index", "ok", "none is used, as pip is set to take only its find-links")
    output = _ask_from_here(settings)
    if _has_answered(output):
        return CheckResult("index", "ok", f"{'the configured' if settings.index else 'the default'} index answers")
    mend = next(mend for sign, mend in _MENDS.items() if re.search(sign, output.tail))
    return CheckResult("index", "fault", f"the index does not answer: {_cause(output)}", mend)


def index_from_a_build(layers: Layers, image: Image) -> CheckResult:
    with layers.uv(image) as uv:
        output, _ = uv.compile(["pip"], [*_ASK, *uv.public_sources()])
    if _has_answered(output):
        return CheckResult("index", "ok", "a build container reaches the index")
    mend = "check the host's index and proxy settings, which the farm follows when it fetches for a build"
    cause = output.fault or _cause(output)
    return CheckResult("index", "fault", f"a build container does not reach the index: {cause}", mend)


def _ask_from_here(settings: HostSettings) -> Output:
    """With uv, as a build does, so that the default index is uv's own."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ca.pem").write_bytes(settings.ca_bundle)
        others = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
        env = others | settings.variables(f"{folder}/ca.pem") | _IMPATIENT | {"NO_COLOR": "1"}
        command = [find_uv_bin(), "pip", "compile", "-", "--python", sys.executable, *_ASK]
        done = subprocess.run(command, input=b"pip", capture_output=True, cwd=folder, env=env, check=False)
    return Output(done.returncode, settings.redact(done.stderr.decode(errors="replace")))


def _has_answered(output: Output) -> bool:
    """A site's own index need not hold the package that was asked for."""
    return not output.status or ("No solution found" in output.tail and not output.is_network_trouble)


def _cause(output: Output) -> str:
    said = " ".join(output.tail.split())
    refusal = re.search(r"40[13] \w+", said)
    return refusal[0] if refusal else re.split(r"(?i)caused by: |cause: |[╰├]─▶ ", said)[-1][-300:]
