"""A run that lasts, and how to see from outside whether it still does. A lab's hosts show in this machine's /proc."""

from contextlib import suppress
from pathlib import Path

# It keeps talking, so that a runner notices a cancellation at once.
LINGER = """
    import glob, time
    print(" ".join(["holding", *sorted(glob.glob("/dev/dri/*"))]))  # in one write, so that it is never read in part
    while True:
        time.sleep(0.2)
        print(".")
"""


def lingering(workspace, **keys):
    """Writes a scenario whose process has the desk's name among its arguments."""
    return workspace.scenario(LINGER, launch=f"exec python main.py lingering-{workspace.salt}", **keys)


def lingerers(workspace):
    """The ids of its processes."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if f"lingering-{workspace.salt}".encode() in file.read_bytes().split(b"\0"):
                found.append(int(file.parent.name))
    return found


def holdings(workspace):
    """The render nodes of each such run under way."""
    return [line.split()[1:] for line in workspace.logs_under_way().splitlines() if line.startswith("holding")]
