"""Programs that run in a build session, on the image's own Python. They use only the standard library of 3.8."""

from pathlib import Path


def script(name: str) -> str:
    """Returns the source of a program that imports none of the others, so that it can be run with `python -c`."""
    return (Path(__file__).parent / f"{name}.py").read_text()
