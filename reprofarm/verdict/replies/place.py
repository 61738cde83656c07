"""What a check reports: how a reply broke down, and where."""

from reprofarm.value import Value


class Degeneration(Value, frozen=True):
    kind: str  # empty, token-run, loop, repetition or gibberish
    reason: str
    start: int  # character offsets in the reply's text
    end: int
    part: str = ""  # "reasoning" or "tool arguments", if the offsets are in that part and not in the text


def quoted(piece: str) -> str:
    """Short and on one line, with control characters escaped: a reply is a stranger's text."""
    piece = piece.strip() or piece
    return repr(piece if len(piece) <= 40 else piece[:39] + "…")
