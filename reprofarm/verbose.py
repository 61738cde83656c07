"""The farm's own log, which `--verbose` shows. Secrets are removed from each record before any handler sees it."""

import logging
import sys
import traceback

from reprofarm.redaction import output_redactor

_FORMAT = "%(asctime)s.%(msecs)03d %(name)s: %(message)s"


def get_logger(name: str) -> logging.Logger:
    """Returns a module's logger. Use it in place of `logging.getLogger`, which would not remove secrets."""
    logger = logging.getLogger(name)
    logger.addFilter(_remove_secrets)
    return logger


def show_log() -> None:
    """Sends the whole log to standard error."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter(_FORMAT, "%H:%M:%S"))
    farm_logger = logging.getLogger("reprofarm")
    farm_logger.addHandler(handler)
    farm_logger.setLevel(logging.DEBUG)


def _remove_secrets(record: logging.LogRecord) -> bool:
    """Replaces a record's message, arguments and exception with their redacted text."""
    redactor = output_redactor()
    # In a dictionary or a list, a key such as `HF_TOKEN` shows that its value is a secret.
    if isinstance(record.args, tuple):
        record.args = tuple(redactor.data(argument) for argument in record.args)
    else:
        record.args = redactor.data(record.args)
    message = record.getMessage()
    if record.exc_info:
        message += "\n" + "".join(traceback.format_exception(*record.exc_info)).rstrip()
    record.msg = redactor.text(message)
    record.args = None
    record.exc_info = None
    return True
