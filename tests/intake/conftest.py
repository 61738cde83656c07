import pytest

from reprofarm import Workspace
from reprofarm.admin.capture import capture


@pytest.fixture
def run_capture(workspace):
    """Captures a text in the workspace. Returns the result, and the reported setup as it loads."""
    opened = Workspace(workspace.root)

    def run_capture(text):
        captured = capture(opened, text)
        return captured, opened.scenario(captured.scenario).setups[0]

    return run_capture
