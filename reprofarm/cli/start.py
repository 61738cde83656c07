"""The first moments of the program, while its modules load. It imports nothing slow, so that Ctrl-C is met at once."""

import os
import signal
import sys

INTERRUPTED = 130


def main() -> None:
    """The installed `reprofarm` command."""
    exit_at_once_on_ctrl_c()
    from reprofarm.cli import program

    program.main()


def exit_at_once_on_ctrl_c() -> None:
    """Until a task starts there is nothing to clean up. A background job, which ignores Ctrl-C, goes on ignoring it."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_interrupted)
    # ./invoke holds the signal back while Python itself starts.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def raise_on_ctrl_c() -> None:
    """From here on Ctrl-C raises KeyboardInterrupt, so that a task can release what it holds."""
    if signal.getsignal(signal.SIGINT) is _exit_interrupted:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = _repeat_lost_interrupt


def _exit_interrupted(*_: object) -> None:
    if "--json" in sys.argv:
        os.write(1, b'{\n  "error": "interrupted"\n}\n')
    os.write(2, b"error: interrupted\n")
    os._exit(INTERRUPTED)


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python prints and drops an exception that is raised in a callback, and every import ends in one."""
    if not issubclass(lost.exc_type, KeyboardInterrupt):
        sys.__unraisablehook__(lost)
        return
    import threading

    threading.Timer(0.01, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
