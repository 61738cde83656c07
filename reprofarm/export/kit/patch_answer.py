"""Says how patching went."""

from __future__ import annotations

import sys
from typing import Any


def answer(content: dict[str, Any], changed: object = None) -> None:
    if "problem" in content or not content["applied"]:
        sys.exit(f"The patch does not apply: {content.get('problem', 'it touches no installed file')}")
    for path in content["skipped"]:
        print(f"Skipped {path}, which is not an installed file.")
