"""Connects to SSH hosts with the `ssh` program, and explains its failures.

A farm process has one connection to each host. It is made on first use, and again after it drops.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reprofarm.errors import BadInput, FarmFault
from reprofarm.remote.client import PYTHON_ARGUMENTS, Connection, ConnectionLost, listen_at
from reprofarm.remote.protocol import GOODBYE, MARK
from reprofarm.value import Value
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

CONFIG_VARIABLE = "REPROFARM_SSH_CONFIG"
_SILENCE_SECONDS = 30  # after which the host ends the farm's containers and frees its cards
_ANSWER_SECONDS = 90
# A host that is down costs each attempt its time-out, and a matrix asks about it for every cell.
_RETRY_PAUSE_SECONDS = 5
_STDERR_TAIL_BYTES = 8000

_ADDRESS = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@\\-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9A-Fa-f:.]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<socket>/\S*)?"
)
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    # ssh gives up after about 20 s, which is before the helper does.
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    # These undo what ssh_config may set for an interactive login.
    "ControlPath=none",
    "ControlPersist=no",
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "LogLevel=INFO",
)
# The shell sends the last frame, because ssh stays open while a program from a login script holds the output.
_REMOTE_COMMAND = f"python3 {shlex.join(PYTHON_ARGUMENTS)}; echo; echo {MARK} {GOODBYE} 0 0"
# Runs ssh, and then removes the folder $0. ssh ends with its input, so this happens even if the farm is killed.
_RUN_THEN_REMOVE = '"$@"; code=$?; rm -rf -- "$0"; exit $code'

# A pattern in ssh's error output, the reason, and the hint. The first that matches is used.
_FAILURES = (
    (
        r"HOST IDENTIFICATION HAS CHANGED",
        "the host key of {host} is not the one in known_hosts",
        "find out why, then run `{ssh}` and do as it says",
    ),
    (
        r"Host key verification failed",
        "the host key of {host} is not known",
        "run `{ssh}` once, and check its fingerprint",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        "{host} accepts none of this user's keys",
        "`{ssh}` must work without a prompt, so install a key with ssh-copy-id, or unlock one with ssh-add",
    ),
    (
        r"Could not resolve hostname",
        "the name {name} is not known",
        "check `host` in pool.yaml, and ssh_config",
    ),
    (
        r"Connection refused",
        "no SSH server listens at {host}",
        "check the port, and that sshd runs",
    ),
    (
        r"timed out|No route to host|Network is unreachable",
        "{host} does not answer",
        "check that it is up, and in reach",
    ),
    (
        r"python3.*(not found|No such file)|(not found|Unknown command).*python3|SyntaxError|too old",
        "{host} has no `python3` of version 3.6 or later on its PATH",
        "install one",
    ),
    (
        r"open failed|prohibited",
        "the jump host does not forward the connection to {host}",
        "its sshd needs AllowTcpForwarding to be `yes` or `local`, and the key must not be restricted",
    ),
)


class SshAddress(Value, frozen=True):
    """A parsed `ssh://[USER@]HOST[:PORT][/SOCKET]`. What it leaves out comes from ssh_config."""

    host: str
    user: str | None = None
    port: int | None = None
    socket: str | None = None  # of the Docker engine on the host

    def __str__(self) -> str:
        return f"{self.user}@{self.host}" if self.user else self.host

    @property
    def arguments(self) -> list[str]:
        """The arguments that name this destination to `ssh`."""
        arguments = []
        if self.user:
            arguments += ["-l", self.user]
        if self.port:
            arguments += ["-p", str(self.port)]
        return [*arguments, "--", self.host]

    @property
    def command(self) -> str:
        """The command with which the user can try the connection by hand."""
        if self.port:
            return f"ssh -p {self.port} {self}"
        return f"ssh {self}"


def parse_address(text: str) -> SshAddress:
    """Parses an ssh:// address. The error does not repeat the text, which may hold a password."""
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < int(match["port"] or 22) < 65536:
        raise BadInput("expected ssh://[USER@]HOST[:PORT], with no password: signing in takes a key")
    return SshAddress(
        host=match["host"] or match["ipv6"],
        user=match["user"],
        port=int(match["port"]) if match["port"] else None,
        socket=(match["socket"] or "").rstrip("/") or None,
    )


class SshConnection(Connection):
    """A connection to the helper on an SSH host. Creating one waits until the host's Docker engine has answered."""

    def __init__(self, address: SshAddress) -> None:
        if not shutil.which("ssh"):
            raise FarmFault(
                f"{address} is reached with the `ssh` program, which is not on the PATH", hint="install OpenSSH"
            )
        self._address = address
        self._folder = _make_socket_folder()
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - it is read after ssh has ended
        self._ssh_ended = threading.Event()
        listener = listen_at(self._folder / "engine")
        command = _ssh_command(address)
        logger.debug("running %s", shlex.join(command))
        self._process = subprocess.Popen(
            ["sh", "-c", _RUN_THEN_REMOVE, str(self._folder), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            start_new_session=True,  # so that Ctrl-C leaves the connection up for removing containers
        )
        super().__init__(
            str(address),
            self._process,
            listener,
            engine_socket=address.socket,
            silence_seconds=_SILENCE_SECONDS,
            answer_seconds=_ANSWER_SECONDS,
        )
        threading.Thread(target=self._stop_ssh_when_ended, daemon=True).start()
        try:
            self._await_engine()
        except BaseException:
            self.close()
            self._ssh_ended.wait(_ANSWER_SECONDS)  # so that Ctrl-C leaves no ssh behind
            raise

    def call(self, target: str, method: str, *arguments: object) -> object:
        """Calls the helper as `Connection.call` does, and names the host in any error."""
        try:
            return super().call(target, method, *arguments)
        except ConnectionLost as error:
            last_line = _last_line(self._final_stderr())
            raise ConnectionLost(f"the SSH connection to {self._address} dropped{last_line}") from error
        except FarmFault as error:
            raise FarmFault(f"on {self._address}: {error.reason}", hint=error.hint) from error

    @contextmanager
    def explaining_faults(self) -> Iterator[None]:
        """Replaces a FarmFault in the block by ConnectionLost, if the connection has dropped.

        To the Docker client, a dropped connection looks as if a container or the engine had ended.
        """
        try:
            yield
        except FarmFault:
            self.host.missing([])  # any call raises ConnectionLost if the helper is gone
            raise

    def _await_engine(self) -> None:
        try:
            greeting = self.greeting.result(_ANSWER_SECONDS)
        except (ConnectionLost, TimeoutError) as error:
            self.close()
            raise explain_failure(self._address, self._final_stderr()) from error
        problem = self.why_engine_unusable()
        if problem is None:
            return
        if "Permission denied" in problem:
            raise FarmFault(
                f"{self._address} may not use the Docker engine there",
                hint="add the user to that machine's `docker` group",
            )
        raise FarmFault(
            f"no Docker engine answers on {self._address.host} at {greeting.engine_socket} ({problem})",
            hint="install or start it there",
        )

    def _stop_ssh_when_ended(self) -> None:
        self.ended.wait()
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            with suppress(OSError):  # it has just ended by itself
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
        code = self._process.returncode
        logger.debug("ssh to %s ended with code %d; its error output: %s", self._address, code, self._read_stderr())
        self._ssh_ended.set()

    def _final_stderr(self) -> str:
        """Returns ssh's error output, once it has ended. Call it only after the connection is closed."""
        self._ssh_ended.wait(_ANSWER_SECONDS)
        return self._read_stderr()

    def _read_stderr(self) -> str:
        size = os.fstat(self._stderr.fileno()).st_size
        start = max(0, size - _STDERR_TAIL_BYTES)
        return os.pread(self._stderr.fileno(), _STDERR_TAIL_BYTES, start).decode(errors="replace")


class _Connector:
    """Keeps the connection to one host. After a failed attempt, it repeats that failure for a while."""

    def __init__(self, address: SshAddress) -> None:
        self._address = address
        self._lock = threading.Lock()
        self._connection: SshConnection | None = None
        self._last_failure: FarmFault | None = None
        self._next_attempt = 0.0

    def connection(self) -> SshConnection:
        with self._lock:
            if self._connection is None or self._connection.ended.is_set():
                self._connection = self._connect()
            return self._connection

    def _connect(self) -> SshConnection:
        started = time.monotonic()
        if self._last_failure and started < self._next_attempt:
            raise FarmFault(self._last_failure.reason, hint=self._last_failure.hint) from self._last_failure
        try:
            return SshConnection(self._address)
        except FarmFault as fault:
            pause = _RETRY_PAUSE_SECONDS + 2 * (time.monotonic() - started)
            logger.debug("could not connect to %s, and will not try again for %.0f s: %s", self._address, pause, fault)
            self._last_failure = fault
            self._next_attempt = time.monotonic() + pause
            raise


_connectors: dict[tuple[str, str | None], _Connector] = {}


def connection_to(host: str) -> SshConnection:
    """Returns this process's connection to an ssh:// address, and connects if need be. Raises FarmFault."""
    key = (host, os.environ.get(CONFIG_VARIABLE))
    if key not in _connectors:
        _connectors.setdefault(key, _Connector(parse_address(host)))  # another thread may have been first
    return _connectors[key].connection()


def explain_failure(address: SshAddress, stderr: str) -> FarmFault:
    """Returns the error for a connection that could not be made, from what ssh printed."""
    names = {"host": address, "name": address.host, "ssh": address.command}
    for pattern, reason, hint in _FAILURES:
        if re.search(pattern, stderr):
            return FarmFault(reason.format(**names) + _last_line(stderr), hint=hint.format(**names))
    return FarmFault(f"`{address.command}` failed{_last_line(stderr)}")


def _last_line(stderr: str) -> str:
    """Returns the last line in brackets, to be appended to a message, or nothing if there is none."""
    lines = stderr.strip().splitlines()
    if not lines:
        return ""
    return f" ({lines[-1].strip()[:300]})"


def _ssh_command(address: SshAddress) -> list[str]:
    command = ["ssh"]
    if config_file := os.environ.get(CONFIG_VARIABLE):
        command += ["-F", os.path.expanduser(config_file)]
    for option in _OPTIONS:
        command += ["-o", option]
    return [*command, "-T", "-a", "-x", *address.arguments, _REMOTE_COMMAND]


def _make_socket_folder() -> Path:
    """Makes a private folder for a socket, whose path holds about a hundred bytes and becomes part of a URL."""
    is_suitable = re.fullmatch(r"[\w/.-]{1,50}", tempfile.gettempdir(), re.ASCII)
    return Path(tempfile.mkdtemp(prefix="reprofarm-ssh-", dir=None if is_suitable else "/tmp"))
