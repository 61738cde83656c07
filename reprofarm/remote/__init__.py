"""A Docker engine on another machine, reached through the `ssh` program."""
