"""What can be known of SSH hosts without one. tests/pool has the rest."""

import fcntl
import socket

import pytest

from reprofarm.errors import BadInput
from reprofarm.hardware import lease_file
from reprofarm.remote.ssh import explain_failure, parse_address


@pytest.mark.parametrize(
    ("written", "arguments", "engine"),
    [
        ("ssh://dcu-1", ["--", "dcu-1"], None),
        ("ssh://lab@dcu-1:2222/", ["-l", "lab", "-p", "2222", "--", "dcu-1"], None),
        ("ssh://lab@example.org@[fd00::1]", ["-l", "lab@example.org", "--", "fd00::1"], None),
        ("ssh://dcu-1/run/user/1000/docker.sock", ["--", "dcu-1"], "/run/user/1000/docker.sock"),
    ],
)
def test_ssh_is_given_only_what_the_address_says(written, arguments, engine):
    address = parse_address(written)
    assert (address.arguments, address.socket) == (arguments, engine)


@pytest.mark.parametrize("written", ["ssh://lab:secret@dcu-1", "ssh://-v", "ssh://dcu-1:99999", "ssh://a;b", "ssh://@"])
def test_a_bad_address_is_refused_and_not_repeated(workspace, written):
    workspace.pool(runners={"far": {"host": written}})
    with pytest.raises(BadInput, match=r"ssh://\[USER@\]HOST") as refusal:
        workspace.farm().runners()
    assert "far" in str(refusal.value) and "secret" not in str(refusal.value)


def test_a_host_that_cannot_be_reached_is_listed_with_the_cause(workspace, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        workspace.pool(runners={"far": {"host": f"ssh://127.0.0.1:{closed.getsockname()[1]}"}})
        status = workspace.farm().runners()[0].status()
    assert status.state == "unreachable" and "install OpenSSH" in status.notes[0]


@pytest.mark.parametrize(
    ("stderr", "reason", "hint"),
    [
        ("REMOTE HOST IDENTIFICATION HAS CHANGED!\nHost key verification failed.", "is not the one in", "find out why"),
        ("ssh: Could not resolve hostname dcu-1", "the name dcu-1 is not known", "pool.yaml"),
        ("ssh: connect to host dcu-1 port 22: Connection timed out", "lab@dcu-1 does not answer", "it is up"),
        ("python3 is too old", "has no `python3` of version 3.6", "install one"),
        ("channel 0: open failed: administratively prohibited", "the jump host", "AllowTcpForwarding"),
        ("something new", "`ssh lab@dcu-1` failed (something new)", ""),
    ],
)
def test_a_failure_of_ssh_is_explained(stderr, reason, hint):
    fault = explain_failure(parse_address("ssh://lab@dcu-1"), stderr)
    assert reason in fault.reason and hint in (fault.hint or "")


def test_locks_work_where_fcntl_lacks_their_names_as_before_python_3_9(tmp_path, monkeypatch):
    with lease_file.open_lease_file(str(tmp_path)) as one, lease_file.open_lease_file(str(tmp_path)) as other:
        for name in ("F_OFD_SETLK", "F_OFD_GETLK"):
            monkeypatch.delattr(fcntl, name)
        assert (one.hold(5), other.hold(5), other.taken([4, 5])) == (True, False, [5])
