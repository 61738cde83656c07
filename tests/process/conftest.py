import pytest


@pytest.fixture
def here(workspace):
    """Gives the workspace a pool of one process runner with these keys. Skips where that cannot work."""

    def make(pool=None, **keys):
        workspace.pool(runners={"here": {"engine": "process", **keys}}, **(pool or {}))

    make()
    status = workspace.farm().runners()[0].status()
    if status.state != "ready":
        pytest.skip(f"the process runner cannot work here: {' '.join(status.notes)}")
    return make
