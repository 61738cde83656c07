"""Reaches another machine's Docker engine and GPUs, through a helper program that the farm starts there.

An SSH host and a Slurm node get the same helper. Only the command that starts it differs: `ssh` or `srun`.

    client.py     the farm's end of a connection
    ssh.py        starts the helper with `ssh` (runners/slurm/allocation.py starts it with `srun`)
    protocol.py   the messages, and the relaying of sockets; both ends use it
    boot.py       the first code to run on the other machine; it loads the rest
    server.py     the helper

Nothing is installed on the other machine: the source goes over the helper's standard input. So boot.py and the
modules in `client.SHIPPED_MODULES` use only the standard library of Python 3.6, which is what CentOS 7 has. That
version evaluates annotations, so those files put quotes around any such as "list[str]" or "int | None".
"""
