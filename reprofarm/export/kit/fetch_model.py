"""Downloads a model into /model. Its arguments are the hub (hf or modelscope), the repository and the revision."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

FOLDER = Path("/model")
HF_HOME_PAGE = "@HF@"
OTHER_FORMATS = (".h5", ".msgpack", ".ot", ".onnx", ".mlmodel", ".tflite")
LOGINS = {
    "hf": ("HF_TOKEN", "Authorization", "Bearer "),
    "modelscope": ("MODELSCOPE_API_TOKEN", "Cookie", "m_session_id="),
}


def get(hub: str, url: str) -> Any:
    request, (variable, header, prefix) = Request(url), LOGINS[hub]
    if os.environ.get(variable):
        request.add_unredirected_header(header, prefix + os.environ[variable])
    return urlopen(request, timeout=120)


def hugging_face(repository: str, revision: str) -> dict[str, str]:
    site = (os.environ.get("HF_ENDPOINT") or HF_HOME_PAGE).rstrip("/")
    model = json.load(get("hf", f"{site}/api/models/{repository}/revision/{quote(revision, '')}"))
    names = [file["rfilename"] for file in model["siblings"]]
    return {name: f"{site}/{repository}/resolve/{model['sha']}/{quote(name)}" for name in names}


def model_scope(repository: str, revision: str) -> dict[str, str]:
    site = (os.environ.get("MODELSCOPE_DOMAIN") or "www.modelscope.cn").rstrip("/")
    url = f"{site if '://' in site else 'https://' + site}/api/v1/models/{repository}/repo"
    tree = json.load(get("modelscope", f"{url}/files?{urlencode({'Revision': revision, 'Recursive': 'True'})}"))
    names = [file["Path"] for file in tree["Data"]["Files"] if file["Type"] != "tree"]
    return {name: f"{url}?{urlencode({'Revision': revision, 'FilePath': name})}" for name in names}


def is_needless(name: str, names: set[str]) -> bool:
    """Many repositories hold the same weights in several formats."""
    is_another = name.endswith(OTHER_FORMATS) or name.startswith(("pytorch_model", "onnx/", "openvino/", "original/"))
    return is_another and not name.endswith(".safetensors") and any(each.endswith(".safetensors") for each in names)


def download(hub: str, url: str, path: Path) -> None:
    draft = path.with_name(f"{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    with get(hub, url) as response, draft.open("wb") as file:
        shutil.copyfileobj(response, file, 2**20)
        if response.length:
            raise OSError(f"the download of {path.name} broke off")
    draft.replace(path)


def main(hub: str, repository: str, revision: str) -> None:
    files = (hugging_face if hub == "hf" else model_scope)(repository, revision)
    for name, url in files.items():
        path = Path(os.path.normpath(FOLDER / name))
        if FOLDER in path.parents and not path.exists() and not is_needless(name, set(files)):
            print(f"Fetching {name} of {repository}", flush=True)
            download(hub, url, path)
    (FOLDER / ".complete").touch()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"{sys.argv[2]}: {error}")
