"""What `--verbose` shows of a run's container, its sandbox, and the requests to a cluster."""

import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from reprofarm.errors import BadInput
from reprofarm.progress import Progress
from reprofarm.runners.kubernetes.api import ApiFault, KubernetesApi
from reprofarm.runners.registry import make_runner
from reprofarm.scenario.pool import Pool, RunnerConfig
from reprofarm.scenario.pool_engines import KubernetesSettings

TOKEN = "token-of-the-test"


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, logger="reprofarm")
    return caplog


def test_the_settings_of_the_container_or_the_sandbox_are_shown(workspace, backend, log):
    workspace.scenario(hardware={"model": "K100_AI"}, shm="300m", network="none")
    assert backend.repro("hygon").verdict == "clean"
    assert any("/dev/mkfd" in message and str(300 * 2**20) in message for message in log.messages)


def test_an_ssh_address_with_a_password_is_not_shown(tmp_path, log):
    config = RunnerConfig(name="far", engine="docker", host="ssh://me:open sesame@far.invalid")
    with pytest.raises(BadInput):
        make_runner(config, Pool(runners=(config,)), tmp_path, Progress())
    assert "sesame" not in log.text


class RefusingServer(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"message": "no room for it"}).encode()
        self.send_response(422)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_a_request_to_a_cluster_is_shown_with_its_manifest_and_status(tmp_path, log):
    pytest.importorskip("kubernetes")
    with HTTPServer(("127.0.0.1", 0), RefusingServer) as server:
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "test", "user": {"token": TOKEN}}],
        }
        (tmp_path / "config").write_text(json.dumps(kubeconfig))
        threading.Thread(target=server.handle_request, daemon=True).start()
        api = KubernetesApi(KubernetesSettings(kubeconfig=str(tmp_path / "config")))
        with pytest.raises(ApiFault):
            api.call("POST", "/jobs", {"kind": "Job", "command": ["python", "import os\nos.wait()"]})
    assert "'kind': 'Job'" in log.text
    assert "answered 422: no room for it" in log.text
    assert "os.wait" not in log.text
    assert TOKEN not in log.text
