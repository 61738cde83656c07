import pytest

from reprofarm import Workspace
from reprofarm.admin.capture import capture


@pytest.fixture
def take(workspace):
    """Captures a text in the workspace. Gives the answer, and the reported setup as it loads."""
    opened = Workspace(workspace.root)

    def take(text):
        captured = capture(opened, text)
        return captured, opened.scenario(captured.scenario).setups[0]

    return take
