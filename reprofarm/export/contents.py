"""The files of an export."""

import io
import json
import os
import re
import shlex
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from reprofarm.agent import WORKDIR, isolated_interface
from reprofarm.environment.patches import parse_patches
from reprofarm.export.censor import Censor, placeholder
from reprofarm.export.data import Dossier
from reprofarm.export.folder import File
from reprofarm.export.needs import assets_of, docker_flags, vendor_of
from reprofarm.export.rendering import render
from reprofarm.export.requirements import requirement_files
from reprofarm.files import digest
from reprofarm.hardware.selection import describe
from reprofarm.redaction import is_secret
from reprofarm.scenario.folder import folder_archive, folder_entries, own_entries
from reprofarm.scenario.schema import Setup
from reprofarm.scenario.values import apt_alternatives

_PACKAGE, _KIT = Path(__file__).parents[1], Path(__file__).with_name("kit")
_PATCHING = ("apply_patch", "bytecode", "hunks", "patch_targets", "records")


class Contents:
    def __init__(self, dossier: Dossier, censor: Censor, left_out: list[Path]) -> None:
        """`left_out` holds the files of the scenario's folder that are the reporter's text."""
        self._dossier, self._setup, self._censor = dossier, dossier.built, censor
        self.withheld = [name for name, value in self._setup.env.items() if is_secret(name, value)]
        self.notes = [f"The value of {name} is left out; run.sh passes on the reader's own." for name in self.withheld]
        self._entries = [entry for entry in own_entries(dossier.scenario.folder) if entry not in left_out]
        if left_out:
            names = ", ".join(map(str, left_out))
            self.notes.append(f"The report's text is left out ({names}); --with-report adds it.")

    def files(self) -> dict[str, File]:
        dossier, folder = self._dossier, self._dossier.scenario.folder
        requirements = requirement_files(dossier.lock, self._setup.pins)
        facts = self._facts(requirements)
        return {
            "Dockerfile": File(render("Dockerfile.j2", **facts).encode()),
            "run.sh": File(render("run.sh.j2", **facts).encode(), "program"),
            "case.json": File(_as_json(self._cleaned("case.json", self._case()))),
            **{name: File(self._cleaned(name, text).encode()) for name, text in requirements.items()},
            **dict(self._copy(folder, self._entries, "files")),
            **dict(self._own_images()),
            **{f"tools/{name}": File(content) for name, content in self._tools()},
        }

    def _facts(self, requirements: dict[str, str]) -> dict[str, Any]:
        dossier, setup, root = self._dossier, self._setup, self._dossier.foundation.root
        words = filter(None, ("repro", dossier.scenario.name, setup.name, dossier.fix))
        return {
            "setup": setup,
            "tag": "-".join(re.findall("[a-z0-9]+", " ".join(words).lower()))[:100].rstrip("-"),
            "reference": root.reference,
            "equivalent": root.bootstrap and f"*/base:{digest(root.bootstrap)}",
            "own_images": len(dossier.foundation.own),
            "requirements": [name for name, text in requirements.items() if re.search(r"^[^#]", text, re.MULTILINE)],
            "apt": [apt_alternatives(need)[0] for need in setup.apt],
            "steps": self._cleaned("Dockerfile", list(setup.build)),
            "workdir": WORKDIR,
            "address": isolated_interface.ADDRESS,
            "hardware": setup.hardware and describe(setup.hardware),
            "flags": [shlex.join(flag) for flag in docker_flags(setup, vendor_of(dossier), self.withheld)],
            "assets": assets_of(dossier),
        }

    def _case(self) -> dict[str, Any]:
        setup, vendor = self._setup, vendor_of(self._dossier)
        case = {
            "launch": setup.launch,
            "env_script": vendor and vendor.env_script,
            "env": {name: value for name, value in setup.env.items() if name not in self.withheld},
            "env_unless_set": {name: placeholder(name, str(setup.env[name])) for name in self.withheld},
            "timeout": setup.run_seconds,
            **({"ready": setup.ready, "ready_timeout": setup.ready_seconds} if setup.ready else {}),
            "probes": setup.probes,
            "chat_defaults": setup.reference and {"temperature": 0},
            "replies": setup.replies and setup.replies.file,
            "failure": setup.expect.bug,
            "success": setup.expect.healthy,
        }
        return {key: value for key, value in msgspec.to_builtins(case).items() if value}

    def _cleaned(self, name: str, value: Any) -> Any:
        cleaned = self._censor.file(name, value) if isinstance(value, bytes) else self._censor.data(value)
        if cleaned != value if isinstance(value, bytes) else json.dumps(cleaned) != json.dumps(value):
            self.notes.append(f"A secret or a path of this machine was taken out of {name}; see that it still works.")
        return cleaned

    def _copy(self, folder: Path, entries: list[Path], prefix: str) -> Iterator[tuple[str, File]]:
        """As a run gets them."""
        with tarfile.open(fileobj=io.BytesIO(folder_archive(folder, entries, prefix))) as archive:
            for member in archive:
                if member.isdir():
                    yield member.name, File(b"", "folder")
                elif member.issym() and _stays_inside(member, prefix):
                    yield member.name, File(os.fsencode(member.linkname), "link")
                elif member.issym():
                    self.notes.append(f"{member.name} is left out, as it is a link that leads out of its folder.")
                elif content := archive.extractfile(member):
                    kind = "program" if member.mode & 0o100 else "file"
                    yield member.name, File(self._cleaned(member.name, content.read()), kind)

    def _own_images(self) -> Iterator[tuple[str, File]]:
        for number, image in enumerate(self._dossier.foundation.own, 1):
            entries = [each for each in folder_entries(image.folder) if str(each) not in ("image.yaml", "Dockerfile")]
            yield from self._copy(image.folder, entries, f"base-{number}")
            name = f"base-{number}/Dockerfile"
            yield name, File(self._cleaned(name, image.dockerfile).encode())

    def _tools(self) -> Iterator[tuple[str, bytes]]:
        yield from ((name, (_KIT / name).read_bytes()) for name in ("setup.sh", "drive.py"))
        if self._setup.ready:
            yield "probes.py", (_KIT / "probes.py").read_bytes()
            yield "completion.py", (_PACKAGE / "agent/completion.py").read_bytes()
        if self._setup.network_mode == "isolated":
            yield "dead_end_network.py", Path(isolated_interface.__file__).read_bytes()
        if any(asset.model for asset in assets_of(self._dossier)):
            yield "fetch_model.py", _model_fetcher()
        if self._setup.patches:
            yield from self._patching()

    def _patching(self) -> Iterator[tuple[str, bytes]]:
        """The code that patches for a run, so that a diff fits here exactly when it fits there."""
        yield "patch.json", _as_json(self._cleaned("tools/patch.json", parse_patches(_diffs(self._setup))))
        yield "patching/layer.py", (_KIT / "patch_answer.py").read_bytes()
        for name in _PATCHING:
            yield f"patching/{name}.py", (_PACKAGE / f"environment/scripts/{name}.py").read_bytes()


def _model_fetcher() -> bytes:
    """With the hub's public address, not this site's mirror."""
    from huggingface_hub.constants import HUGGINGFACE_CO_URL_HOME

    return (_KIT / "fetch_model.py").read_bytes().replace(b"@HF@", HUGGINGFACE_CO_URL_HOME.encode())


def _diffs(setup: Setup) -> list[str]:
    return [without_site_prefixes(patch) for patch in setup.patches]


def without_site_prefixes(patch: str) -> str:
    """A diff made between two installations names the folders that they were in."""
    return re.sub(r"(?m)^(---|\+\+\+) \S*/((?:site|dist)-packages/)", r"\1 \2", patch)


def _stays_inside(link: tarfile.TarInfo, prefix: str) -> bool:
    return os.path.normpath(PurePosixPath(link.name).parent / link.linkname).startswith(f"{prefix}/")


def _as_json(content: object) -> bytes:
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace")
