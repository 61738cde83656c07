"""The entry point of the installed `reprofarm` command."""

from reprofarm.cli.ctrl_c import exit_at_once_on_ctrl_c


def main() -> None:
    """Runs the installed `reprofarm` command."""
    exit_at_once_on_ctrl_c()
    from reprofarm.cli.program import main as run_program  # only now, since Ctrl-C may come while it loads

    run_program()
