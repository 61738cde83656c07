"""Parts of error messages: what the user wrote, where they wrote it, and what they may have meant."""

import difflib
import re
from collections.abc import Iterable

from reprofarm.errors import BadInput

_SHOWN_LENGTH = 80
_MOST_CHOICES = 30


def quoted(text: str) -> str:
    """Returns the user's text for an error: in quotes, on one line, short, and without what could be a password."""
    before, at_sign, after = text.rpartition("@")
    if at_sign:
        text = f"***@{after}"
        scheme = re.match(r"[\w+ @-]{1,60}://", before)
        if scheme:
            text = scheme[0] + text
    else:
        # YAML cuts an unquoted address short at a comma or '#' in its password, and the '@' is then lost.
        text = re.sub(r"://[^/:]*:(?![0-9]{1,5}/).*", "://***", text[: 2 * _SHOWN_LENGTH], flags=re.DOTALL)
    if len(text) > _SHOWN_LENGTH:
        text = text[:_SHOWN_LENGTH] + "..."
    return repr(text)


def reason_with_place(error: BadInput) -> str:
    """Returns an error's reason after its file and line, if it has them, for another error to repeat."""
    return str(BadInput(error.reason, file=error.file, line=error.line))


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Returns the known name that is most like the word, in any letter case, or None if none is near."""
    by_folded = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word[:100].casefold(), by_folded, n=1)
    if not matches:
        return None
    return by_folded[matches[0]]


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns the hint for an unknown name: the nearest known one, or else the choices."""
    names = list(known)
    match = nearest(word, names)
    if match:
        return f"did you mean '{match}'?"
    if len(names) > _MOST_CHOICES:
        names = [*names[:_MOST_CHOICES], "..."]
    return "use one of: " + ", ".join(names)
