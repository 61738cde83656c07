import pytest


@pytest.fixture
def use_runner(workspace):
    """Gives the workspace a pool of one runner of an engine. Skips where that cannot work."""

    def use(engine, pool=None, **keys):
        workspace.pool(runners={"only": {"engine": engine, **keys}}, **(pool or {}))
        status = workspace.farm().runners()[0].status()
        if engine == "process" and status.state != "ready":
            pytest.skip(f"the process runner cannot work here: {' '.join(status.notes)}")

    return use
