"""Runs inside the container: preflight, launch, wait, probe, record. Python 3.8's standard library only.

The job arrives on standard input, and records leave on standard output, each line under a token that the
scenario never sees. When standard input closes, the farm is gone and the agent ends the run.
"""

WORKDIR = "/tmp/scenario"
TRACE_FOLDER = "/tmp/.reprofarm-trace"
SHIM_FOLDER = "/tmp/.reprofarm-bin"
