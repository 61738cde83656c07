"""The `tools/` folder of an export: the scripts of `kit/`, and the farm's own modules that they import.

An export uses the code that a run uses, so it reads a log, an answer and a patch exactly as the farm does.
That code is ours and holds no secret, so it is copied without the privacy filter, which could alter its patterns.
"""

import ast
from collections.abc import Iterator
from pathlib import Path

from reprofarm.agent import isolated_interface

_PACKAGE = Path(__file__).parents[1]
_KIT = Path(__file__).with_name("kit")
_SCRIPTS = _PACKAGE / "environment" / "scripts"
# An export names nothing of ours, so the copied package has another name.
_OWN_NAME = b"reprofarm"
_EXPORTED_NAME = b"repro"
_PACKAGE_DOCSTRING = b'''"""What drive.py uses to judge a run. It needs only the standard library.

logs/ finds the failures in a log and matches them. agent/ sends HTTP requests and reads the answers.
"""
'''


def run_tools() -> dict[str, bytes]:
    """Returns the files that every export needs in order to build, run and judge, by their names within `tools/`."""
    drive = _KIT / "drive.py"
    tools = {
        "setup.sh": (_KIT / "setup.sh").read_bytes(),
        "drive.py": _exported_source(drive),
        "repro/__init__.py": _PACKAGE_DOCSTRING,
    }
    modules = {*(_PACKAGE / "logs").glob("*.py"), *_imported_modules(drive)}
    for module in sorted(modules):
        tools[f"repro/{module.relative_to(_PACKAGE)}"] = _exported_source(module)
    return tools


def network_tools() -> dict[str, bytes]:
    """Returns the script that makes an isolated network."""
    return {"isolated_interface.py": _exported_source(Path(isolated_interface.__file__))}


def model_tools() -> dict[str, bytes]:
    """Returns the script that downloads a model. It has the hub's public address, and not this site's mirror."""
    from huggingface_hub.constants import HUGGINGFACE_CO_URL_HOME

    source = _exported_source(_KIT / "fetch_model.py")
    return {"fetch_model.py": source.replace(b"@HF@", HUGGINGFACE_CO_URL_HOME.encode())}


def patch_tools() -> dict[str, bytes]:
    """Returns the scripts that apply a patch."""
    apply_patch = _SCRIPTS / "apply_patch.py"
    modules = {apply_patch, *_imported_modules(apply_patch)}
    tools = {f"patching/{module.name}": _exported_source(module) for module in sorted(modules)}
    # The farm's `layer` sends the changed files back as an image layer. An export only has to report the outcome.
    tools["patching/layer.py"] = _exported_source(_KIT / "patch_answer.py")
    return tools


def _exported_source(module: Path) -> bytes:
    return module.read_bytes().replace(_OWN_NAME, _EXPORTED_NAME)


def _imported_modules(script: Path) -> set[Path]:
    """Returns the files of reprofarm that a script imports, directly or through one another."""
    found: set[Path] = set()
    unread = [script]
    while unread:
        new = set(_direct_imports(unread.pop())) - found
        found |= new
        unread += new
    return found


def _direct_imports(module: Path) -> Iterator[Path]:
    """Yields the files of reprofarm that a module's `from ... import ...` statements name."""
    for node in ast.walk(ast.parse(module.read_bytes())):
        if not isinstance(node, ast.ImportFrom):
            continue
        parts = node.module.split(".") if node.module else []
        if node.level:
            source = module.parents[node.level - 1].joinpath(*parts)
        elif parts[0] == "reprofarm":
            source = _PACKAGE.joinpath(*parts[1:])
        else:
            continue
        if not source.is_dir():
            yield source.with_suffix(".py")
            continue
        for alias in node.names:
            submodule = source / f"{alias.name}.py"
            yield submodule if submodule.exists() else source / "__init__.py"
