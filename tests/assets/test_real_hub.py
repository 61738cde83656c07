"""One fetch from the real Hugging Face hub: 270 MB."""

import json
import shutil
from pathlib import Path

import pytest

from reprofarm.environment.assets.mounts import fetch_assets
from reprofarm.environment.locks.lock import Lock, read_lock
from reprofarm.progress import Progress

ADDRESS = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.heavy
def test_a_real_model_is_fetched_whole_and_pinned(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("REPROFARM_MODELS", str(tmp_path / "models"))
    lock = tmp_path / "reported.lock"
    asset = fetch_assets([ADDRESS], lock, may_write_lock=True, progress=Progress())[ADDRESS]
    folder = Path(asset.path)
    assert read_lock(lock) == Lock(assets={ADDRESS: asset.revision})
    assert json.loads((folder / "config.json").read_text())["model_type"] == "llama"
    assert (folder / "model.safetensors").stat().st_size > 2 * 134e6  # two bytes a parameter
    assert not (folder / "onnx").exists()
    shutil.rmtree(folder)
