"""The program that confines one command. It starts once for each, so it imports only the standard library."""

CANNOT_CONFINE = 125  # its exit code, with the cause on standard error
