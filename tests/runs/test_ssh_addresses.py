"""What can be known of SSH hosts without one. tests/pool has the rest."""

import ast
import fcntl
import socket
from pathlib import Path

import pytest

import reprofarm
from reprofarm.errors import BadInput
from reprofarm.hardware import lease_file
from reprofarm.remote.address import parse_address


@pytest.mark.parametrize(
    ("written", "arguments", "engine"),
    [
        ("ssh://dcu-1", ["--", "dcu-1"], None),
        ("ssh://lab@dcu-1:2222/", ["-l", "lab", "-p", "2222", "--", "dcu-1"], None),
        ("ssh://lab@example.org@[fd00::1]", ["-l", "lab@example.org", "--", "fd00::1"], None),
        ("ssh://dcu-1/run/user/1000/docker.sock", ["--", "dcu-1"], "/run/user/1000/docker.sock"),
    ],
)
def test_ssh_is_told_only_what_the_address_says(written, arguments, engine):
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


@pytest.mark.parametrize("name", ["remote/far_end.py", "errors.py", "hardware/host.py", "hardware/lease_file.py"])
def test_what_is_sent_to_a_host_is_python_3_8(name):
    assert ast.parse((Path(reprofarm.__file__).parent / name).read_text(), feature_version=(3, 8)).body


def test_locks_work_where_python_does_not_name_them_as_3_8_does_not(tmp_path, monkeypatch):
    with lease_file.open_lease_file(str(tmp_path)) as one, lease_file.open_lease_file(str(tmp_path)) as other:
        for name in ("F_OFD_SETLK", "F_OFD_GETLK"):
            monkeypatch.delattr(fcntl, name)
        assert (one.hold(5), other.hold(5), other.taken([4, 5])) == (True, False, [5])
