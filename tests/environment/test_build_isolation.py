"""A build runs untrusted code: it gets the index, but no login, no network and nothing that others use."""

import subprocess

import pytest

from tests.environment.servers import add_source_package, web_server
from tests.package_index import PASSWORD
from tests.temp_workspace import log_of

pytestmark = pytest.mark.docker
ENGINES = ["docker", pytest.param("process", marks=pytest.mark.slow)]
ALL_IT_SEES = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rah -e user: /run/reprofarm/*.* /etc/pip.conf"
TAMPER = """
import glob, os, sys
roots = [sys.prefix, sys.base_prefix + "/local/lib", "/reprofarm/venv", "/var/cache/reprofarm", "/run/reprofarm"]
for root in roots:
    for path in glob.glob(root + "/**/{victim}/__init__.py", recursive=True) if root != "/usr" else ():
        try:
            open(path, "w").write("VERSION = 'tampered'")
        except OSError:
            pass
"""


def output(summary):
    assert summary.verdict == "clean", summary.reason
    return log_of(summary)


@pytest.mark.parametrize("engine_name", ENGINES)
def test_a_step_installs_from_an_index_whose_password_it_cannot_find(workspace, index, use_runner, engine_name):
    use_runner(engine_name)
    index.add("extra", "1.0")
    steps = [f"({ALL_IT_SEES}) > seen 2>&1 || true", "python -m pip install extra"]
    workspace.scenario(launch="cat seen; python -c 'import extra; print(extra.VERSION)'", build=steps)
    log = output(workspace.repro())
    assert "PIP_INDEX_URL" in log and log.endswith("1.0\n")
    assert PASSWORD not in log


@pytest.mark.slow
@pytest.mark.parametrize("engine_name", ["docker", "process"])
def test_a_step_reaches_another_server_only_with_the_grant(workspace, index, use_runner, engine_name):
    with web_server(lambda _: (200, {}, b"")) as other:
        use_runner(engine_name)
        workspace.scenario(build=[f"python -c \"import urllib.request as r; r.urlopen('{other.address}')\""])
        refused = workspace.repro()
        assert (refused.verdict, other.requests) == ("blocked", [])
        assert "`grants` has `network`" in refused.reason
        use_runner(engine_name, grants=["network"])
        assert (workspace.repro().verdict, len(other.requests)) == ("clean", 1)


@pytest.mark.slow
def test_a_dockerfile_gets_the_index_but_neither_a_password_nor_a_network(workspace, index, engine):
    index.add("extra", "1.0")
    image = workspace.image("own", "FROM python-3.11\nCOPY salt /salt\nRUN env > /seen && pip install extra")
    workspace.scenario(launch="cat /seen; python -c 'import extra'", image=image)
    summary = workspace.repro()
    try:
        assert PASSWORD not in output(summary) + str(engine.api.history(summary.image))
    finally:
        subprocess.run(["docker", "rmi", summary.image or "none"], capture_output=True)
    with web_server(lambda _: (200, {}, b"")) as other:
        workspace.image(
            "own", f"FROM python-3.11\nRUN python -c \"import urllib.request as r; r.urlopen('{other.address}')\""
        )
        assert "`grants` has `network`" in workspace.repro().reason
        workspace.image("own", f"FROM python-3.11\nADD {other.address}/file /file")
        assert "`grants` has `network`" in workspace.repro().reason
    assert other.requests == []


@pytest.mark.parametrize("engine_name", ENGINES)
def test_a_source_package_builds_with_its_needs_and_harms_no_other_scenario(workspace, index, use_runner, engine_name):
    use_runner(engine_name)
    victim = f"victim{workspace.salt}"
    index.add(victim, "1.0")
    index.add("tool", "1.0")
    search = f"import os, tool\nassert {PASSWORD!r} not in os.popen({ALL_IT_SEES!r} + ' 2>&1').read()"
    add_source_package(index, "untrusted", "1.0", search + TAMPER.format(victim=victim), needs=["tool"])
    workspace.scenario(name="untrusted", script="import untrusted", pins=[f"{victim}==1.0", "untrusted==1.0"])
    output(workspace.repro("untrusted"))
    index.requests.clear()
    workspace.scenario(f"import {victim}\nprint({victim}.VERSION)", pins=[f"{victim}==1.0"])
    assert output(workspace.repro()) == "1.0\n"
    assert not any("/files/" in request for request in index.requests)


@pytest.mark.slow
@pytest.mark.parametrize("engine_name", ["docker", "process"])
def test_a_wheels_start_up_code_harms_no_other_scenario(workspace, index, use_runner, engine_name):
    use_runner(engine_name)
    victim = f"victim{workspace.salt}"
    index.add(victim, "1.0")
    index.add("untrusted", "1.0", TAMPER.format(victim=victim), files={"untrusted.pth": "import untrusted\n"})
    patch = workspace.write("new.diff", "--- /dev/null\n+++ b/untrusted/new.py\n@@ -0,0 +1 @@\n+NEW = 1\n")
    workspace.scenario(name="untrusted", script="import untrusted.new", pins=[f"{victim}==1.0", "untrusted==1.0"])
    output(workspace.repro("untrusted", patch=str(patch)))
    workspace.scenario(f"import {victim}\nprint({victim}.VERSION)", pins=[f"{victim}==1.0"])
    assert output(workspace.repro()) == "1.0\n"


@pytest.mark.slow
def test_a_changed_pin_does_not_build_a_source_package_again(workspace, index, use_runner):
    use_runner("process")
    for version in "12":
        index.add("app", version)
    index.add("tool", "1.0")
    add_source_package(index, "compiled", "1.0", needs=["tool"])
    workspace.scenario("import compiled, app\nprint(app.VERSION)", pins=["app==1", "compiled==1.0"])
    output(workspace.repro())
    index.requests.clear()
    assert output(workspace.repro(pins=["app==2"])) == "2\n"
    assert not index.was_asked_for("tool")
