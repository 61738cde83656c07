"""`shell`, with piped input and on a terminal."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios

import pytest

from reprofarm.hardware.discovery import discover
from reprofarm.hardware.health import taken_renders
from reprofarm.hardware.lease_file import open_lease_file
from tests.stand_in import make_host
from tests.temp_workspace import ROOT, Output, log_of, wait_until

INSPECT = "id; pwd; ls /dev/*kfd /dev/dri; cat /proc/net/route /lora/*; df /dev/shm; ulimit -c; echo $WORDS; cat salt"


def command(*words):
    return [sys.executable, ROOT / "tasks.py", "shell", *words]


def piped(lines, *words):
    done = subprocess.run(command(*words), input=lines, capture_output=True, text=True, timeout=300)
    return Output(done.returncode, done.stdout, done.stderr)


def leased(root):
    machine = discover(root)
    with open_lease_file(machine.root) as file:
        return taken_renders(file, machine)


class Terminal:
    def __init__(self, *words):
        self.master, self.slave = pty.openpty()
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("4H", 31, 111, 0, 0))
        self.process = subprocess.Popen(command(*words), stdin=self.slave, stdout=self.slave, stderr=self.slave)
        self.screen = b""

    def expect(self, text):
        def has_come():
            if select.select([self.master], [], [], 0)[0]:
                self.screen += os.read(self.master, 65536)
            return text.encode() in self.screen

        wait_until(has_come, 120)
        self.screen = self.screen.partition(text.encode())[2]

    def type(self, keys, then):
        os.write(self.master, keys.encode())
        self.expect(then)


@pytest.mark.docker
def test_a_shell_sees_what_a_run_sees_and_a_past_run_opens_as_it_was(workspace, tmp_path, engine):
    root = make_host(tmp_path / "host", "MI210", "MI308X")
    lora = workspace.write("lora/adapter", "weights").parent
    workspace.pool(runners={"lab": {"stand_in_root": str(root), "assets": {"lora": str(lora)}}})
    workspace.scenario(
        launch=INSPECT, hardware={"model": "MI308X"}, assets={"/lora": "pool:lora"}, env={"WORDS": "old"}
    )
    run = workspace.repro(env=["WORDS=it's $(text)"])
    workspace.scenario(launch="false", files={"salt": "edited since"})
    output = piped("launch; echo trouble >&2; exit 7", run.id)
    assert (output.code, output.out) == (7, log_of(run))
    assert [
        text for text in (INSPECT, "Stand-in device nodes", "renderD129", "trouble") if text not in output.err
    ] == []
    assert workspace.containers(engine) == []


@pytest.mark.docker
def test_on_a_terminal_the_launch_is_in_the_history_and_the_card_is_held_until_exit(workspace, tmp_path, engine):
    root = make_host(tmp_path / "host", "K100_AI")
    workspace.pool(runners={"lab": {"stand_in_root": str(root)}})
    workspace.scenario(launch="echo $((6 * 7))-$MODE; sleep 600", hardware={"vendor": "hygon"}, network="none")
    terminal = Terminal(workspace.name, "--env", "MODE=changed")
    prompt = "/tmp/scenario # "
    terminal.expect(prompt)
    assert leased(root) == {"/dev/dri/renderD128"}
    terminal.type("\x1b[A\r", "42-changed")
    terminal.type("\x03", prompt)
    terminal.type("stty size\r", "31 111")
    os.write(terminal.master, b"exit 0\r")
    assert terminal.process.wait(120) == 0
    assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO
    assert (leased(root), workspace.containers(engine), workspace.farm().results.ids()) == (set(), [], [])


@pytest.mark.docker
@pytest.mark.slow
def test_a_killed_farm_leaves_no_container(workspace, engine):
    terminal = Terminal(workspace.scenario())
    terminal.expect("/tmp/scenario # ")
    terminal.process.kill()
    wait_until(lambda: workspace.containers(engine) == [])
    assert terminal.process.wait() == -9


@pytest.mark.docker
@pytest.mark.slow
def test_a_past_run_whose_image_is_gone_is_built_from_its_own_lock(workspace, index, engine):
    index.add("helper", "1.0")
    index.add("tool", "1.0", requires=["helper"])
    workspace.scenario("import helper; print(helper.VERSION)", pins=["tool==1.0"])
    run = workspace.repro()
    workspace.remove_images(engine)
    index.add("helper", "2.0")
    (workspace.folder / "reported.lock").unlink()
    output = piped("launch", workspace.root / "results" / run.id, "--json")
    assert (output.json["exit_code"], "built again" in output.err, output.err.endswith("\n1.0\n")) == (0, True, True)
    engine.api.remove_image(output.json["image"])


def test_another_kind_of_runner_and_a_misspelt_name_get_a_clear_message(workspace):
    workspace.pool(runners={"here": {"engine": "process"}})
    other = piped("", workspace.scenario())
    misspelt = piped("", workspace.name[:-1])
    assert (other.code, "only on a Docker runner" in other.err) == (3, True)
    assert (misspelt.code, workspace.name in misspelt.err) == (2, True)
