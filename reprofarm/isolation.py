"""The settings that every isolated run gets, in a container or in the sandbox."""

HOSTNAME = "reprofarm"
# Threads count too: an eight-card server has a few thousand. A fork bomb must not reach the host's own limit.
MAX_PROCESSES = 4096
MAX_PROCESSES_PER_DEVICE = 2048
