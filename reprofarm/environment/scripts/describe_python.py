"""Prints, as JSON, where this Python lives and what it imports from."""

from __future__ import annotations

import glob
import json
import os
import platform
import site
import sys
import sysconfig
from urllib.parse import unquote, urlsplit


def editable_checkouts() -> list[str]:
    """Returns the folders of the editable installs, which may import through a hook and so not be on `sys.path`."""
    found = []
    for folder in filter(None, sys.path):
        for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "direct_url.json")):
            with open(record, encoding="utf-8") as file:
                origin = json.load(file)
            if origin.get("dir_info", {}).get("editable"):
                found.append(unquote(urlsplit(origin["url"]).path))
    return found


def installer_wheels() -> list[str]:
    """Returns the wheels of pip and setuptools that `python -m venv` would install, one for each package."""
    folders = [sysconfig.get_config_var("WHEEL_PKG_DIR"), f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled"]
    for folder in filter(None, folders):
        wheels = sorted(glob.glob(os.path.join(glob.escape(folder), "*.whl")))
        if wheels:
            by_package = {os.path.basename(wheel).partition("-")[0]: wheel for wheel in wheels}
            return list(by_package.values())
    return []


def user_base() -> str | None:
    """Returns the base of `pip install --user`, if this Python imports from there."""
    if site.ENABLE_USER_SITE and site.USER_SITE in sys.path:
        return site.USER_BASE
    return None


if __name__ == "__main__":
    description = {
        "executable": sys.executable,
        "base_executable": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
        "version": platform.python_version(),
        "prefixes": sorted({sys.prefix, sys.base_prefix, sys.base_exec_prefix}),
        "imports": [folder for folder in [*sys.path, *editable_checkouts()] if os.path.exists(folder)],
        "user_base": user_base(),
        "installer_wheels": installer_wheels(),
    }
    print("\n" + json.dumps(description))
