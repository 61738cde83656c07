"""The ways in which people write secrets. Each module finds places in a text, and `redaction.py` replaces them.

Every task's output passes through here. So patterns are kept as strings, which `re` compiles when a text first needs
them. Every repeat that may be tried twice has a bound, which keeps the time linear in the length of the text.
"""

from typing import NamedTuple

REDACTED = "REDACTED"  # means nothing to a shell, to YAML or to a URL


class Found(NamedTuple):
    """The place of a secret in a text."""

    start: int
    end: int
    replacement: str = REDACTED
