"""The Docker runner, on this machine's engine or on that of an SSH host."""
