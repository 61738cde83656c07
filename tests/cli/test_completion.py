"""Shell completion: in the real shells, and for the scripts that people saved from version 0.2."""

import os
import pty
import select
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.temp_workspace import ROOT

SHELLS = {
    "bash": (["bash", "--norc", "--noprofile"], "source {}"),
    "zsh": (["zsh", "-f"], "autoload -U compinit; compinit -uD; source {}"),
    "fish": (["fish", "--no-config"], "source {}"),
}


@pytest.fixture
def scenarios(workspace):
    workspace.scenario(name="one", fixes={"upgrade": {"pins": ["a==2"]}})
    workspace.scenario(name="two")
    return workspace


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("ex", ["export"]),
        ("help ex", ["export"]),
        ("repro ", ["one", "two"]),
        ("repro --runner local t", ["two"]),
        ("repro one --re", ["--repeat"]),
        ("verify one --json --fix ", ["upgrade"]),
        ("repro one --setup = r", ["reported"]),
        ("repro absent --fix ", []),
        ("export one --out ", []),
        ("completion z", ["zsh"]),
    ],
)
def test_what_a_saved_script_is_offered(scenarios, line, wanted):
    output = scenarios.cli("--complete", *line.split(" "))
    assert output == (0, "".join(f"{word}\n" for word in wanted), "")


def type_into(command, lines, folder, env):
    """Types lines into an interactive shell on a terminal, each once the one before has written the file `done`."""
    terminal, other_end = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), other_end)
    shell = subprocess.Popen(["setsid", "--ctty", *command], cwd=folder, env=env, **streams)
    shown = b""
    try:
        for line in lines:
            os.write(terminal, f"{line}; touch done\n".encode())
            idle_turns = 0
            while not (folder / "done").exists():
                if select.select([terminal], [], [], 0.05)[0]:
                    shown += os.read(terminal, 65536)
                else:
                    idle_turns += 1
                    assert idle_turns < 2400, shown
            (folder / "done").unlink()
    finally:
        shell.kill()
        shell.wait()
        os.close(terminal)
        os.close(other_end)


def write_program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.slow
@pytest.mark.parametrize("program", ["./invoke", "reprofarm"])
@pytest.mark.parametrize("shell", SHELLS)
def test_a_tab_completes_in_a_real_shell_and_runs_no_other_folders_launcher(scenarios, tmp_path, shell, program):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    folder = scenarios.root
    scenarios.scenario(name="问题 7")
    scenarios.write("crash.log", "")
    # When it is run for real, each program only notes its arguments.
    note_arguments = "printf '%s|' \"$@\" >> typed; echo >> typed"
    start_installed = f"exec {shlex.quote(sys.executable)} -c 'from reprofarm.cli.start import main; main()' \"$@\""
    write_program(folder / "invoke", note_arguments)
    is_asked = '[ -n "$_ARGCOMPLETE" ] || [ "$1" = completion ]'
    write_program(tmp_path / "bin/reprofarm", f"if {is_asked}; then {start_installed}; fi\n{note_arguments}")
    env = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    env["TERM"] = "dumb"
    if program == "reprofarm":
        env["PYTHONPATH"] = str(ROOT)
    printer = ROOT / "invoke" if program == "./invoke" else tmp_path / "bin/reprofarm"
    (folder / "script").write_bytes(subprocess.check_output([printer, "completion", shell], env=env))

    command, load = SHELLS[shell]
    tabs = ["veri\to\t--fi\tu\t", "judge 问\t--log cra\t"]
    type_into(command, [load.format("./script"), *(f"{program} {keys}" for keys in tabs)], folder, env)
    assert (folder / "typed").read_text() == "verify|one|--fix|upgrade|\njudge|问题 7|--log|crash.log|\n"
