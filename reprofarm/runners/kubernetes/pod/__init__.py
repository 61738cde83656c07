"""The programs that run in a pod. They run on the image's Python, so they use only the standard library of 3.8."""

from functools import cache
from pathlib import Path


def pod_command(python: str, program: str, *arguments: str) -> list[str]:
    """Returns the command that runs one of this folder's modules. It holds the source, so the image needs no copy."""
    return [python, "-I", "-S", "-X", "utf8", "-c", _source(program), *arguments]


@cache
def _source(program: str) -> str:
    return (Path(__file__).parent / f"{program}.py").read_text("utf-8")
