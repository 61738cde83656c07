"""The `sweep` study: does a known switch, such as a variable or a flag of the server, make the run clean?"""
