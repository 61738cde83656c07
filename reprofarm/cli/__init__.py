"""The command line. Each task parses its flags, calls a study or another job, and returns the answer to show."""
