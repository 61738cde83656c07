"""Reads the text files that people save: UTF-8, UTF-16 or GBK, with any line ending.

The output of the farm's own programs is UTF-8, and needs only `data.decode(errors="replace")`.
"""

import re
from pathlib import Path

import chardet

from reprofarm.errors import BadInput
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030")  # GB18030 includes GBK
# chardet weighs only the first 256 KiB that it is given, and a long log's first Chinese may come much later.
_LEADING_ASCII = re.compile(rb"(?:[\t\n\r -~]{65536})*+(?:[\t\n\r -~]*+\Z)?")
# Damaged UTF-8 can be valid GBK by chance. chardet's confidence is then under this, as it is for very little Chinese.
_DOUBTFUL_GBK = 0.015


def decode(data: bytes) -> str:
    """Returns saved text with `\\n` for every line ending. Bytes that are not valid become U+FFFD."""
    encoding, _ = _detect(data)
    return _normalise(data.decode(encoding, "replace"))


def read_text(path: Path, limit: int, what: str) -> str:
    """Reads a file or a pipe of at most `limit` bytes, as `decode` does, and warns if it may have been misread.

    `what` names it in messages, as in "log" or "pool file".
    """
    what = re.sub(r"^(the|an?) ", "", what)
    data = _read_bytes(path, limit, what)
    encoding, confidence = _detect(data)
    if encoding != "utf-8":
        logger.debug("reading %s as %s, with a confidence of %.3f", path, encoding, confidence)
    if encoding == "gb18030" and confidence < _DOUBTFUL_GBK:
        _warn(path, f"the {what} is read as GBK, but may be damaged UTF-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        _warn(f"{path}:{line}", f"the {what} has bytes that are not valid {encoding.upper()}, first on this line")
        text = data.decode(encoding, "replace")
    return _normalise(text)


def printable(text: object) -> str:
    """Returns text that JSON can hold, with `?` for each byte of a file's name that is not UTF-8."""
    return str(text).encode(errors="replace").decode()


def _detect(data: bytes) -> tuple[str, float]:
    """Returns chardet's choice among the supported encodings, and its confidence."""
    sample = data.replace(b"\x1b", b" ")  # chardet takes a log with many colour codes for binary data
    sample = _LEADING_ASCII.sub(b"", sample, count=1)
    detected = chardet.detect(
        sample, include_encodings=_ENCODINGS, no_match_encoding="utf-8", max_bytes=len(sample) + 1, compat_names=False
    )
    encoding = detected["encoding"] or "utf-8"  # it names none for text with many control codes
    return encoding, detected["confidence"]


def _warn(place: object, problem: str) -> None:
    """Prints a warning. Without `--verbose`, `logging` sends it to standard error as it is."""
    logger.warning("warning: %s: %s; if its text comes out wrong, save it as valid UTF-8", place, problem)


def _normalise(text: str) -> str:
    """Removes a BOM, and makes every line ending `\\n`."""
    return text.lstrip("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, limit: int, what: str) -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise BadInput(f"the {what} does not exist", file=path, hint="check the path") from error
    except IsADirectoryError as error:
        raise BadInput("this is a folder", file=path, hint=f"name the {what} itself") from error
    except (OSError, ValueError) as error:
        reason = f"the {what} cannot be read: {getattr(error, 'strerror', error)}"
        raise BadInput(reason, file=path, hint="check its path and its permissions") from error
    if len(data) > limit:
        raise BadInput(f"the {what} is over the limit of {_describe_size(limit)}", file=path, hint="cut it down")
    return data


def _describe_size(count: int) -> str:
    for unit, factor in (("MiB", 2**20), ("KiB", 2**10)):
        if count and count % factor == 0:
            return f"{count // factor} {unit}"
    return f"{count} bytes"
