"""The program that confines one command. It is started for each command, and imports only the standard library."""

CANNOT_CONFINE = 125  # its exit code, with the cause on standard error
