"""How an error shows what the user wrote, and what they may have meant."""

import re
from collections.abc import Iterable

_SHOWN_LENGTH = 80


def quoted(text: str) -> str:
    """The user's text for an error: on one line, short, and without what could be a password."""
    before, at, after = text.rpartition("@")
    if at:
        scheme = re.match(r"[\w+ @-]{1,60}://", before)
        text = f"{scheme[0] if scheme else ''}***@{after}"
    else:  # YAML cuts an unquoted address short at a comma or '#' in its password
        text = re.sub(r"://[^/:]*:(?![0-9]{1,5}/).*", "://***", text[: 2 * _SHOWN_LENGTH], flags=re.DOTALL)
    return repr(text if len(text) <= _SHOWN_LENGTH else text[:_SHOWN_LENGTH] + "...")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib  # only errors pay for it

    by_folded = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word[:100].casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The nearest known name where one is near, else the choices."""
    names = list(known)
    if match := nearest(word, names):
        return f"did you mean '{match}'?"
    return "use one of: " + ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
