"""The ssh process of one connection: a ControlMaster whose session runs the far end."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from reprofarm.errors import FarmFault
from reprofarm.remote.address import Address

CONFIG_VARIABLE = "REPROFARM_SSH_CONFIG"
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    # It gives up after about 20 s, before the far end does.
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    # What ssh_config may ask of a login would get in the way.
    "ControlPersist=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "LogLevel=INFO",
)
GOODBYE = "reprofarm-goodbye"  # ssh outlives its session for as long as a forwarded connection is open
_START = f"python3 -I -S -c 'import sys; exec(sys.stdin.buffer.readline())'; echo; echo {GOODBYE}"
# The folder goes with ssh, which ends with its input, even when the farm is killed.
_THEN_REMOVE = '"$@"; rm -rf -- "$0"'


class Master:
    def __init__(self, address: Address) -> None:
        if not shutil.which("ssh"):
            raise FarmFault(f"{address} is reached with the `ssh` program, which is not on the PATH: install OpenSSH")
        self._address, self._folder = address, _socket_folder()
        self._control = ["-S", str(self._folder / "control")]
        config = ["-F", os.path.expanduser(file)] if (file := os.environ.get(CONFIG_VARIABLE)) else []
        options = [word for option in _OPTIONS for word in ("-o", option)]
        command = ["ssh", *config, *options, "-M", *self._control, "-T", "-a", "-x", *address.arguments, _START]
        self._errors = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - read after ssh has ended
        # In its own session, so that Ctrl-C leaves the connection for removing containers.
        self._process = subprocess.Popen(
            ["sh", "-c", _THEN_REMOVE, str(self._folder), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self.input, self.output = self._process.stdin, self._process.stdout

    def forward(self, remote_socket: str) -> str:
        """A socket here that leads to the one there. Unlike sessions, of which sshd allows ten, it has no limit."""
        local = str(self._folder / "engine")
        request = ["-O", "forward", "-L", f"{local}:{remote_socket}"]
        command = ["ssh", "-F", os.devnull, *self._control, *request, "--", self._address.host]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise FarmFault(f"ssh could not forward the socket of the engine on {self._address}: {done.stderr.strip()}")
        return local

    @property
    def said(self) -> str:
        size = os.fstat(self._errors.fileno()).st_size
        return os.pread(self._errors.fileno(), 8000, max(0, size - 8000)).decode(errors="replace")

    def end(self, grace_seconds: float = 0) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_seconds)
        if self._process.poll() is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)


def _socket_folder() -> Path:
    """A socket's path holds about a hundred bytes, and ssh gives a meaning to some characters."""
    is_fit = re.fullmatch(r"[\w/.-]{1,50}", tempfile.gettempdir(), re.ASCII)
    return Path(tempfile.mkdtemp(prefix="reprofarm-ssh-", dir=None if is_fit else "/tmp"))
