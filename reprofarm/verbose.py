"""The farm's own log, which `--verbose` shows.

Secrets and control codes are removed from each record before any handler sees it.
"""

import logging
import os
import sys
import traceback

from reprofarm.redaction import output_redactor, without_control_codes

_FORMAT = "%(asctime)s.%(msecs)03d %(name)s: %(message)s"
ERASE_LINE = "\r\x1b[2K"


def get_logger(name: str) -> logging.Logger:
    """Returns a module's logger. Use it in place of `logging.getLogger`, which would not remove secrets."""
    logger = logging.getLogger(name)
    logger.addFilter(_remove_secrets)
    return logger


def show_log() -> None:
    """Sends the whole log to standard error. A second call changes nothing."""
    farm_logger = logging.getLogger("reprofarm")
    farm_logger.setLevel(logging.DEBUG)
    if not any(isinstance(handler, _StderrHandler) for handler in farm_logger.handlers):
        handler = _StderrHandler()
        handler.setFormatter(logging.Formatter(_FORMAT, "%H:%M:%S"))
        farm_logger.addHandler(handler)


def is_live_terminal() -> bool:
    """Says whether standard error is a terminal on which a line can be redrawn."""
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


class _StderrHandler(logging.Handler):
    """Writes each record above the live progress line or the matrix's table."""

    def emit(self, record: logging.LogRecord) -> None:
        # Further lines are indented, so that text from a user's file cannot pass for a record.
        text = self.format(record).replace("\n", "\n    ") + "\n"
        # Looked up each time: while the matrix's table is live, rich replaces it with a stream that prints above it.
        stream = sys.stderr
        if stream is None:  # the program was started with standard error closed
            return
        try:
            if is_live_terminal():
                text = ERASE_LINE + text  # the progress line draws itself again below
            stream.write(text)
            stream.flush()
        except (OSError, ValueError):
            pass  # standard error is closed, which must not change a task's answer


def _with_field_names(argument: object) -> object:
    """Returns a named tuple as a dictionary. As a plain tuple it would lose the names that show a secret."""
    if isinstance(argument, tuple) and hasattr(argument, "_asdict"):
        return argument._asdict()
    return argument


def _describe_causes(error: BaseException) -> str:
    """Returns a line for an error and for each of its causes, with the place that raised it.

    Whole tracebacks would bury the log, and make an expected error look like a crash.
    """
    lines = []
    link: traceback.TracebackException | None = traceback.TracebackException.from_exception(error, lookup_lines=False)
    while link is not None:
        line = "".join(link.format_exception_only()).rstrip()
        if link.stack:
            line += f" (raised at {link.stack[-1].filename}:{link.stack[-1].lineno})"
        lines.append(line)
        context = None if link.__suppress_context__ else link.__context__
        link = link.__cause__ or context
    return "\ncaused by ".join(lines)


def _remove_secrets(record: logging.LogRecord) -> bool:
    """Replaces a record's message, arguments and exception with their redacted text."""
    redactor = output_redactor()
    # In a dictionary or a list, a key such as `HF_TOKEN` shows that its value is a secret.
    if isinstance(record.args, tuple):
        record.args = tuple(redactor.data(_with_field_names(argument)) for argument in record.args)
    else:
        record.args = redactor.data(record.args)
    try:
        message = record.getMessage()
    except (TypeError, ValueError, KeyError):
        message = f"{record.msg} (the log call's arguments do not fit: {record.args})"
    if record.exc_info and record.exc_info[1] is not None:
        message += "\n" + _describe_causes(record.exc_info[1])
    # Control codes go first, since one inside a secret would hide it.
    record.msg = redactor.text(without_control_codes(message))
    record.args = None
    record.exc_info = None
    return True
