"""A run that never ends, and ways to observe it from outside. A lab's hosts show in this machine's /proc."""

from contextlib import suppress
from pathlib import Path

# It keeps printing, so that a runner notices a cancellation at once.
ENDLESS_SCRIPT = """
    import glob, time
    print(" ".join(["holding", *sorted(glob.glob("/dev/dri/*"))]))  # in one write, so that it is never read in part
    while True:
        time.sleep(0.2)
        print(".")
"""


def write_endless_scenario(workspace, **keys):
    """Writes an endless scenario whose process has the workspace's salt among its arguments."""
    return workspace.scenario(ENDLESS_SCRIPT, launch=f"exec python main.py lingering-{workspace.salt}", **keys)


def endless_process_ids(workspace):
    """Returns the ids of that scenario's processes."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if f"lingering-{workspace.salt}".encode() in file.read_bytes().split(b"\0"):
                found.append(int(file.parent.name))
    return found


def held_render_nodes(workspace):
    """Returns the render nodes of each such run that is under way."""
    return [line.split()[1:] for line in workspace.logs_under_way().splitlines() if line.startswith("holding")]
