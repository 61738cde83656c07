"""Handles Ctrl-C while the program's modules load. It imports nothing slow, so that it is in place at once."""

import os
import signal
import sys
import threading

INTERRUPTED = 130  # the exit code


def exit_at_once_on_ctrl_c() -> None:
    """Makes Ctrl-C exit without a traceback, for the time before a task starts, when there is nothing to clean up.

    A background job, which ignores Ctrl-C, goes on ignoring it.
    """
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_interrupted)
    # ./invoke holds the signal back while Python itself starts.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def raise_on_ctrl_c() -> None:
    """Makes Ctrl-C raise KeyboardInterrupt again, so that a task can release what it holds."""
    if signal.getsignal(signal.SIGINT) is _exit_interrupted:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = _repeat_lost_interrupt


def _exit_interrupted(*_: object) -> None:
    if "--json" in sys.argv:  # the command line has not been parsed yet
        os.write(1, b'{\n  "error": "interrupted"\n}\n')
    os.write(2, b"error: interrupted\n")
    os._exit(INTERRUPTED)


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Sends Ctrl-C again if it came during a callback, where Python drops exceptions. Every import ends in one."""
    if not issubclass(lost.exc_type, KeyboardInterrupt):
        sys.__unraisablehook__(lost)
        return
    threading.Timer(0.01, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
