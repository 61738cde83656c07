"""A temporary workspace to write scenarios in, and the ways to run them."""

import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import yaml
from docker.errors import APIError

from reprofarm import BadInput, Farm, Workspace, repro
from reprofarm.containers.container import await_background
from reprofarm.scenario.changes import change_from_flags

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"


class Output(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class TempWorkspace:
    def __init__(self, root):
        self.root, self.began = root, datetime.now(UTC)
        self.salt = os.urandom(4).hex()  # keeps this test's images and containers apart from any other's
        self.name = f"case-{self.salt}"
        (root / "scenarios").mkdir(parents=True)

    @property
    def folder(self):
        return self.root / "scenarios" / self.name

    def write(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        return file

    def scenario(self, script=None, *, bug=None, name=None, files=None, **keys):
        """Writes a scenario that runs `script` with Python, and returns its name."""
        name = name or self.name
        expect = {"bug": bug or {"exception": "ValueError"}, **keys.pop("expect", {})}
        content = {"title": "A test", "image": "python-3.11", "launch": "python main.py", "expect": expect, **keys}
        files = {"main.py": script or "", "salt": self.salt, **(files or {})}
        for file, text in {**files, "scenario.yaml": yaml.safe_dump(content, sort_keys=False, width=999)}.items():
            self.write(f"scenarios/{name}/{file}", text)
        return name

    def pool(self, **keys):
        self.write("pool.yaml", yaml.safe_dump(keys, sort_keys=False))

    def image(self, name, dockerfile, **files):
        for file, text in {"Dockerfile": dockerfile, "salt": self.salt, **files}.items():
            self.write(f"images/{name}/{file}", text)
        return name

    def farm(self):
        return Farm(Workspace(self.root))

    def repro(self, name=None, *, setup=None, runner=None, fix=None, repeat=1, **flags):
        """Through the Python API, which spares a test the start of a process."""
        choices = {"setup": setup, "runner": runner, "fix": fix, "repeat": repeat}
        return repro(self.farm(), name or self.name, change=change_from_flags(**flags), **choices)

    def result(self, summary):
        return self.farm().results.read(summary.id)

    def start(self, *words):
        command = [sys.executable, ROOT / "tasks.py", *map(str, words)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=self.root)

    def cli(self, *words):
        return finish(self.start(*words))

    def containers(self, engine):
        return engine.api.containers(all=True, filters={"label": f"reprofarm.scenario={self.name}"})

    def logs_under_way(self):
        return "\n".join(filter(None, map(Path.read_text, self.root.glob("results/.*.draft/log.txt"))))

    def remove_images(self, engine):
        """Those that only this test can have built, and its caches."""
        await_background()
        for volume in engine.api.volumes({"label": f"reprofarm.scenario={self.name}"})["Volumes"] or ():
            with suppress(APIError):
                engine.api.remove_volume(volume["Name"])
        store, environments = self.farm().results, []
        for run in reversed(store.ids()):
            with suppress(BadInput):
                environments.append(store.read(run).environment)
        for image in dict.fromkeys(each.image for each in environments if each and each.built):
            with suppress(APIError):
                # A layer may build on the image of another test or user, which is older than this workspace.
                while self._may_have_built(found := engine.inspect(image)):
                    engine.api.remove_image(image)
                    image = found["Config"]["Labels"]["reprofarm.parent"]

    def _may_have_built(self, image):
        is_layer = "reprofarm.parent" in (image["Config"]["Labels"] or {})
        return is_layer and datetime.fromisoformat(image["Created"]) >= self.began


def finish(process):
    out, err = process.communicate(timeout=600)
    return Output(process.returncode, out, err)


def log_of(summary):
    return Path(summary.log).read_text(errors="replace")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the awaited condition never held"
        time.sleep(0.05)
