"""Reports whether the patch applied."""

from __future__ import annotations

import sys
from typing import Any


def send_answer(content: dict[str, Any], changed: object = None) -> None:
    """Ends the build if the patch did not apply, and otherwise names the files that it skipped."""
    if "problem" in content:
        problem = content["problem"]
        if content.get("hint"):
            problem += f"; {content['hint']}"
        sys.exit(f"The patch does not apply: {problem}")
    if not content["applied"]:
        sys.exit("The patch does not apply: it touches no installed file")
    for path in content["skipped"]:
        print(f"Skipped {path}, which is not an installed file.")
