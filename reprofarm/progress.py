"""The interface through which slow work reports its progress, so that it need not know about terminals."""

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    """Receives reports of progress, and ignores them. `views.live_progress.LiveProgress` shows them."""

    def note(self, text: str) -> None:
        """Reports a fact that the user should see now."""

    def detail(self, text: str) -> None:
        """Reports the latest line of output of the step under way."""

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """Reports that work which may take a while lasts as long as the `with` block."""
        yield
