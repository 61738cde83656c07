"""Reports whether the patch applied."""

from __future__ import annotations

import sys
from typing import Any


def answer(content: dict[str, Any], changed: object = None) -> None:
    """Ends the build if the patch did not apply, and otherwise names the files that it skipped."""
    if "problem" in content or not content["applied"]:
        sys.exit(f"The patch does not apply: {content.get('problem', 'it touches no installed file')}")
    for path in content["skipped"]:
        print(f"Skipped {path}, which is not an installed file.")
