"""The package's tasks, plus those for working on it. Run them with ./invoke."""

import gc
import os
import sys

# Many images set PYTHONDONTWRITEBYTECODE, under which a checkout would be compiled again for every command.
sys.dont_write_bytecode = False
if __name__ == "__main__":
    from reprofarm.cli.start import exit_at_once_on_ctrl_c

    exit_at_once_on_ctrl_c()
    gc.disable()  # importing makes no garbage, and `main` turns it on again

import subprocess  # noqa: E402
from pathlib import Path  # noqa: E402

ROOT = Path(__file__).resolve().parent
LAUNCHER = str(ROOT / "invoke")

# Plain `invoke` may lack the locked dependencies, and has other exit codes, so it hands over to ./invoke.
if Path(sys.argv[0]).parts[-2:] == ("invoke", "__main__.py") or Path(sys.argv[0]).name in ("inv", "invoke"):
    os.execv(LAUNCHER, [LAUNCHER, *sys.argv[1:]])

from reprofarm.cli.collection import collection  # noqa: E402
from reprofarm.cli.command import Answer, command  # noqa: E402
from reprofarm.cli.program import main  # noqa: E402


def run_tools(*commands: list[str]) -> Answer:
    codes = [subprocess.call([sys.executable, "-m", *words], cwd=ROOT) for words in commands]
    return Answer({"passed": not any(codes)}, lambda: None, int(any(codes)))


@command(
    "test",
    select="Only the tests that match this pytest -k expression.",
    slow="Instead, the slow tests: long builds and searches, exports, engine restarts.",
    heavy="Instead, the tests that download real software.",
)
def test(*, select: str = "", slow: bool = False, heavy: bool = False) -> Answer:
    """Run the tests, against the real Docker engine."""
    marks = " or ".join(["slow"] * slow + ["heavy"] * heavy) or "not (slow or heavy or pool)"
    return run_tools(["pytest", "-q", "-k", select, "-m", marks, "-n", "0" if heavy else "3"])


@command("lint")
def lint() -> Answer:
    """Run ruff on all code, and strict mypy on the source."""
    return run_tools(["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"])


@command(
    "bench",
    only="One half: `runs` (repro, matrix and list) or `builds` (a changed pin and a bisection).",
    every_search="Bisect all three ranges of the litellm case, not only the first.",
)
def bench(*, only: str | None = None, every_search: bool = False) -> Answer:
    """Time the farm against bare Docker."""
    from bench.study import run_bench

    return run_bench(only, every_search=every_search)


namespace = collection()
for task in (test, lint, bench):
    namespace.add_task(task)

if __name__ == "__main__":
    main(namespace, binary="./invoke")
